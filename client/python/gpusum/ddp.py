"""A communication hook for PyTorch's DistributedDataParallel, in place of its own all-reduce.

group = client.group(name, rank, size)
model.register_comm_hook(gpusum.ddp.State(group), gpusum.ddp.all_reduce_hook)
"""

from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed

from gpusum._group import Group

__all__ = ["State", "all_reduce_hook"]


class State:
    """The hook's group, and a thread that averages the buckets in turn while backward() goes on."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self._thread = ThreadPoolExecutor(1, "gpusum-ddp")

    def _start(self, gradients: torch.Tensor) -> torch.futures.Future[torch.Tensor]:
        computed = None
        if gradients.is_cuda:
            computed = torch.cuda.current_stream(gradients.device).record_event()
        done: torch.futures.Future[torch.Tensor] = torch.futures.Future()

        def average() -> None:
            try:
                if computed:
                    self._average_on_gpu(gradients, computed)
                else:
                    self.group.all_reduce(gradients, mean=True)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(gradients)

        self._thread.submit(average)
        # Only Python code can read an exception from `done`. This passes it on to PyTorch's C++.
        return done.then(lambda future: future.wait())

    def _average_on_gpu(self, gradients: torch.Tensor, computed: torch.cuda.Event) -> None:
        """On a stream of its own, so as not to wait for the rest of backward()."""
        stream = torch.cuda.Stream(gradients.device)
        stream.wait_event(computed)
        with torch.cuda.stream(stream):
            self.group.all_reduce(gradients, mean=True)


def all_reduce_hook(
    state: State, bucket: torch.distributed.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Gives every rank the mean of the ranks' gradients. A failure is raised by backward()."""
    return state._start(bucket.buffer())
