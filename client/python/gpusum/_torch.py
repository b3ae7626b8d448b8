"""PyTorch's tensors, as a kind of array. Those on a GPU are copied through the host's memory."""

from typing import Any

import torch
from torch.autograd.graph import increment_version
from torch.utils.dlpack import to_dlpack

from gpusum import _native
from gpusum._elements import BFLOAT16, element_of
from gpusum._errors import WrongTypeError
from gpusum._kinds import Kind, Values

PLAIN_CLASSES = frozenset([torch.Tensor, torch.nn.Parameter])


def _view(x: Any) -> _native.Array | None:
    if type(x) not in PLAIN_CLASSES or x.is_neg() or x.is_conj():
        return None
    try:
        return _native.view_capsule(to_dlpack(x))
    except (RuntimeError, BufferError):  # `values` says why
        return None


class Torch(Kind):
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
        else:
            # So autograd notices if it had saved the old values.
            increment_version(x)
        return x

    def wrap(self, values: Values, element: int, like: Any) -> Any:
        tensor = torch.from_numpy(values)
        if element == BFLOAT16:
            tensor = tensor.view(torch.bfloat16)
        return tensor if like is None or like.is_cpu else tensor.to(like.device)


TORCH = Torch()
