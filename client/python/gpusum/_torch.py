"""PyTorch's tensors, as a kind of array."""

from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.utils.dlpack import to_dlpack

from gpusum import _native
from gpusum._elements import BFLOAT16, NAMES, STORAGE, element_of
from gpusum._errors import WrongTypeError
from gpusum._kinds import NUMPY, GpuKind, GpuMemory, Values

PLAIN_CLASSES = frozenset([torch.Tensor, torch.nn.Parameter])


def _view(x: Any) -> _native.Array | None:
    if type(x) not in PLAIN_CLASSES:
        return None
    try:
        if x.is_cpu:
            # Through DLPack, another thread could free the memory by resizing the tensor.
            return None if x.requires_grad or x.dtype is torch.bfloat16 else NUMPY.view(x.numpy())
        if not x.is_cuda or x.is_neg() or x.is_conj():
            return None
        torch.cuda.current_stream(x.device).synchronize()
        return _native.view_capsule(to_dlpack(x.detach()))
    except (RuntimeError, TypeError, BufferError):  # `values` says why
        return None


class Torch(GpuKind):
    view = staticmethod(_view)

    def values(self, x: Any) -> tuple[Values, int]:
        """From here on PyTorch refuses to resize the tensor, as after any call of numpy()."""
        element = element_of(x.dtype)
        try:
            bits = x.detach().resolve_neg().view(torch.uint16) if element == BFLOAT16 else x
            return bits.numpy(force=True), element
        except (RuntimeError, TypeError) as error:
            raise WrongTypeError(f"the tensor has no values in ordinary memory: {error}") from None

    def written(self, x: Any, values: Values | None) -> Any:
        if values is not None and values.ctypes.data != x.data_ptr():
            x.detach().copy_(self.wrap(values, element_of(x.dtype), None))
            if x.is_cuda:  # a copy to a tensor with gaps ends in a kernel that is only queued
                torch.cuda.current_stream(x.device).synchronize()
        else:
            # So autograd notices if it had saved the old values.
            increment_version(x)
        return x

    def wrap(self, values: Values, element: int, like: Any) -> Any:
        tensor = torch.from_numpy(values)
        if element == BFLOAT16:
            tensor = tensor.view(torch.bfloat16)
        return tensor if like is None or like.is_cpu else tensor.to(like.device)

    def gpu_of(self, x: Any) -> int | None:
        return int(x.device.index) if x.is_cuda else None

    def current_gpu(self) -> int:
        return int(torch.cuda.current_device())

    def empty(self, shape: tuple[int, ...], element: int, gpu: int) -> Any:
        return torch.empty(shape, dtype=getattr(torch, NAMES[element]), device=f"cuda:{gpu}")

    def adopt(self, memory: GpuMemory, gpu: int) -> Any:
        return torch.as_tensor(memory, device=f"cuda:{gpu}")

    def reinterpret(self, raw: Any, element: int, shape: tuple[int, ...]) -> Any:
        if raw.storage_offset() % STORAGE[element].itemsize:
            raw = raw.clone()
        return raw.view(getattr(torch, NAMES[element])).reshape(shape)


TORCH = Torch()
