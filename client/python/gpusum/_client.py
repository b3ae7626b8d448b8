"""The client, and its sums."""

import json
import math
import operator
import os
import secrets
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from gpusum import _native
from gpusum._devices import find_gpu
from gpusum._elements import STORAGE, element_of, is_torch_dtype
from gpusum._errors import InvalidError
from gpusum._futures import Background, Future
from gpusum._group import Group
from gpusum._jobs import Overflow, check_independent, prepare, read_weights
from gpusum._kinds import NUMPY, GpuMemory, Memory, torch_kind
from gpusum._resource import Resource
from gpusum._total import Total

GroupOrTotal = TypeVar("GroupOrTotal", Group, Total)
File = str | os.PathLike[str]


class Client(Resource):
    """A connection to workers, from connect(). Any number of threads may use it at once.

    An array is a NumPy array, a PyTorch tensor, a CuPy array, or anything with a buffer or DLPack.
    A result is of the same kind as the first operand, and on the same device. Ctrl-C ends any call,
    and leaves its arrays safe to use.
    """

    def __init__(self, handle: _native.Handle) -> None:
        self._handle: _native.Handle | None = handle
        self._background = Background(handle)
        self._resources: weakref.WeakKeyDictionary[Resource, None] = weakref.WeakKeyDictionary()

    def add(self, a: Any, b: Any, out: Any = None) -> Any:
        """a + b, for arrays of one shape and type. `out` may be `a` or `b`."""
        return self.sum((a, b), out=out)

    def sum(
        self,
        arrays: Iterable[Any],
        weights: Iterable[float] | None = None,
        mean: bool = False,
        dtype: Any = None,
        overflow: Overflow = "error",
        out: Any = None,
    ) -> Any:
        """The sum of 1 to 1,024 arrays of one shape and type, rounded once; or of state dicts.

        Each is multiplied by its weight, and `mean` divides by the sum of the weights. `dtype` is
        the type of the result. An integer that does not fit raises RangeError, unless
        `overflow` is "wrap" or "saturate".
        """
        arrays = tuple(arrays)
        if arrays and isinstance(arrays[0], dict):
            if out is not None or overflow != "error":
                raise InvalidError("a sum of dicts takes neither out nor overflow")
            return self._sum_dicts(arrays, weights, mean, dtype)
        job, finish = prepare(arrays, weights, mean, dtype, overflow, out)
        _native.sum(self._handle, job)
        return finish()

    def submit(
        self,
        batch: Iterable[Iterable[Any]],
        weights: Iterable[float] | None = None,
        mean: bool = False,
        dtype: Any = None,
        overflow: Overflow = "error",
        out: Iterable[Any] | None = None,
    ) -> list[Future[Any]]:
        """Starts a sum() of each list of arrays in `batch`. It starts all of them, or none.

        `out` has an output for each. Until its future is done, do not write to a sum's operands
        or touch its output. The client keeps them alive.
        """
        sums = [tuple(arrays) for arrays in batch]
        outputs = [None] * len(sums) if out is None else list(out)
        if len(outputs) != len(sums):
            raise InvalidError(f"there are {len(outputs)} outputs for {len(sums)} sums")
        weights = None if weights is None else read_weights(weights)
        jobs = [
            prepare(arrays, weights, mean, dtype, overflow, output, in_background=True)
            for arrays, output in zip(sums, outputs, strict=True)
        ]
        if out is not None:
            check_independent([job for job, _ in jobs])
        return self._background.submit(jobs, lambda holders: _native.submit(self._handle, holders))

    def withdraw(self) -> None:
        """Gives up the submitted sums and pushes, and returns once their arrays are safe to use.

        The futures of those that had not finished raise WithdrawnError.
        """
        self._background.withdraw()

    def empty(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: Any, device: Any = "cpu"
    ) -> Any:
        """An array in a block that a worker on this host shares, so that sums do not copy it.

        It is a tensor if `dtype` is PyTorch's. With a `device` such as "cuda:0" the block is on
        that GPU, and any other `dtype` gives a CuPy array. The block is freed with the last view of
        it, which may outlive the client.
        """
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        element = element_of(dtype)
        size = math.prod(lengths) * STORAGE[element].itemsize
        if min(lengths, default=0) < 0 or size >= 1 << 63:
            raise InvalidError(f"no array has the shape {lengths}")
        kind = torch_kind() if is_torch_dtype(dtype) else NUMPY
        if place := find_gpu(device, kind):
            kind, gpu = place
            memory = GpuMemory(*_native.alloc(self._handle, size, gpu), max(size, 1))
            return kind.reinterpret(kind.adopt(memory, gpu)[:size], element, lengths)
        block, address = _native.alloc(self._handle, size, -1)
        return kind.wrap(np.asarray(Memory(block, address, element, lengths)), element, None)

    def group(self, name: str, rank: int, size: int) -> Group:
        """Joins a group as `rank`, from 0 to `size` - 1, and returns once every rank has."""
        return self._track(Group(_native.join(self._handle, name, rank, size), name, rank, size))

    def create_total(self, name: str) -> Total:
        """Creates an empty total. It raises DuplicateError if there is one of that name."""
        return self._track(Total(self, _native.open_total(self._handle, name, True), name))

    def total(self, name: str) -> Total:
        """A total that exists. It raises MissingError if there is none of that name."""
        return self._track(Total(self, _native.open_total(self._handle, name, False), name))

    def drop_total(self, name: str) -> None:
        """Deletes a total for all its users, even one that is lost."""
        _native.drop_total(self._handle, name)

    def info(self) -> dict[str, Any]:
        """One worker's devices, settings and counters."""
        return dict(json.loads(_native.info(self._handle)))

    def close(self) -> None:
        """Waits for what was submitted, and closes the client with its groups and totals.

        Calls that still wait in other threads raise WithdrawnError.
        """
        self._close(withdraws=False)

    def __exit__(self, *raised: object) -> None:
        """After Ctrl-C, or the cancelling of an asyncio task, it withdraws what was submitted."""
        self._close(withdraws=not isinstance(raised[1], Exception | SystemExit | None))

    def _close(self, withdraws: bool) -> None:
        try:
            self._background.close(withdraws)
        finally:
            handle, self._handle = self._handle, None
            if handle:
                _native.end_calls(handle)
            for reference in self._resources.keyrefs():
                if resource := reference():
                    resource.close()

    def _track(self, resource: GroupOrTotal) -> GroupOrTotal:
        """Has close() close it too."""
        self._resources[resource] = None
        return resource

    def _sum_dicts(
        self,
        dicts: Sequence[Mapping[str, Any]],
        weights: Iterable[float] | None,
        mean: bool,
        dtype: Any,
    ) -> Any:
        """It uses a total, because only there does a worker follow the rules for models."""
        factors = [1.0] * len(dicts) if weights is None else read_weights(weights)
        if len(factors) != len(dicts):
            raise InvalidError(f"give one weight for each of the {len(dicts)} operands")
        total = self.create_total(f"python-sum-{secrets.token_hex(16)}")
        try:
            for tensors, weight in zip(dicts, factors, strict=True):
                total.push(tensors, weight=weight)
            return total.pull(mean, dtype)
        finally:
            total.drop()


def connect(
    endpoints: str | Iterable[str] | None = None,
    *,
    timeout: float | None = None,
    key_file: File | None = None,
    worker_key_file: File | None = None,
    lanes: int | None = None,
    chunk_size: int | None = None,
) -> Client:
    """Connects to tcp:// or ipc:// endpoints, and returns once a worker has answered.

    With none, it takes $GPUSUM_ENDPOINT, or else tcp://127.0.0.1:5757. `timeout` is the seconds
    without progress after which a job fails, 10 by default. The two key files turn encryption on.
    `lanes` is the most connections to each endpoint, and `chunk_size` the most bytes of each
    operand in a message.
    """
    if not isinstance(endpoints, str | None):
        endpoints = ",".join(endpoints)
    key, worker_key = (
        None if file is None else os.fspath(file) for file in (key_file, worker_key_file)
    )
    return Client(
        _native.open_client(endpoints, timeout or 0, key, worker_key, lanes or 0, chunk_size or 0)
    )
