"""The kinds of array: how to reach the memory of each, and how to give a result of that kind."""

import abc
import array
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusum import _native
from gpusum._elements import BFLOAT16, STORAGE, element_of
from gpusum._errors import WrongTypeError

Values = NDArray[Any]


class Memory:
    """Memory at an address, in a form that numpy.asarray takes. Each view keeps `owner` alive."""

    def __init__(
        self,
        owner: object,
        address: int,
        element: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        writable: bool = True,
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address or int(0 in shape), not writable),  # an empty array may have none
            "typestr": STORAGE[element].str,
            "shape": shape,
            "strides": strides,
        }


class GpuMemory:
    """The same for bytes on a GPU, in a form that PyTorch and CuPy take."""

    def __init__(self, owner: object, address: int, size: int) -> None:
        self.owner = owner
        self.__cuda_array_interface__ = {
            "version": 2,
            "data": (address, False),
            "typestr": "|u1",
            "shape": (size,),
        }


class Kind:
    """The kind of NumPy's scalars, and the base class of the other kinds."""

    has_host_arrays = True

    # The quick way to the memory of an array. If it gives None, `values` is used instead.
    view: Callable[[Any], _native.Array | None] = staticmethod(lambda _: None)

    def values(self, x: Any) -> tuple[Values, int]:
        """A NumPy array of `x` in any layout, and its element type."""
        values = np.asarray(x)
        if isinstance(x, np.generic):  # writing to this copy would not change the scalar
            values.flags.writeable = False
        return values, element_of(values.dtype)

    def gpu_of(self, x: Any) -> int | None:
        """The number of the GPU that `x` is on, if any."""
        return None

    def written(self, x: Any, values: Values | None) -> Any:
        """Finishes the output `x` and gives it. The sum is in `values`, or if None in its view."""
        return x

    def wrap(self, values: Values, element: int, like: Any) -> Any:
        """A result of this kind. `like` is an operand, or None."""
        if element != BFLOAT16:
            return values
        try:
            import ml_dtypes
        except ImportError:
            raise WrongTypeError("a NumPy array of bfloat16 needs the package ml_dtypes") from None
        return values.view(ml_dtypes.bfloat16)


class NumPy(Kind):
    view = staticmethod(_native.view_buffer)


class Buffer(Kind):
    """Anything with the buffer protocol."""

    def values(self, x: Any) -> tuple[Values, int]:
        try:
            buffer = memoryview(x)
        except TypeError:
            raise WrongTypeError(
                f"{type(x).__name__!r} is not an array: it has neither a buffer nor DLPack"
            ) from None
        return super().values(np.asarray(buffer))

    def wrap(self, values: Values, element: int, like: Any) -> Any:
        if isinstance(like, array.array) and values.dtype.char in array.typecodes:
            return array.array(values.dtype.char, values.tobytes())
        if isinstance(like, memoryview) and element != BFLOAT16:
            return values.data
        return super().wrap(values, element, like)


class DLPack(Buffer):
    """Anything with DLPack. Results are of the operand's library if it follows the array API."""

    def values(self, x: Any) -> tuple[Values, int]:
        try:
            capsule = x.__dlpack__(max_version=(1, 0))
        except TypeError:  # the first version of DLPack has no max_version
            capsule = x.__dlpack__()
        address, element, shape, strides, writable = _native.describe_capsule(capsule)
        return np.asarray(Memory(capsule, address, element, shape, strides, writable)), element

    def wrap(self, values: Values, element: int, like: Any) -> Any:
        result = super().wrap(values, element, like)
        has_library = hasattr(like, "__array_namespace__")
        return like.__array_namespace__().asarray(result) if has_library else result


class GpuKind(Kind, abc.ABC):
    """Its arrays can be on a GPU. There `view` first waits for the caller's current stream, and
    `values` gives a copy."""

    @abc.abstractmethod
    def current_gpu(self) -> int: ...

    @abc.abstractmethod
    def empty(self, shape: tuple[int, ...], element: int, gpu: int) -> Any: ...

    @abc.abstractmethod
    def adopt(self, memory: GpuMemory, gpu: int) -> Any:
        """An array of bytes that keeps the memory alive."""

    @abc.abstractmethod
    def reinterpret(self, raw: Any, element: int, shape: tuple[int, ...]) -> Any:
        """An array of bytes as one of elements. It is a copy only if they are not aligned."""


NUMPY: Kind = NumPy()


def torch_kind() -> GpuKind:
    from gpusum._torch import TORCH

    return TORCH


def cupy_kind() -> GpuKind:
    try:
        from gpusum._cupy import CUPY
    except ImportError as error:
        raise WrongTypeError(
            f"an array on a GPU is PyTorch's, which a PyTorch dtype asks for, or CuPy's: {error}"
        ) from None
    return CUPY


class KindsByClass(dict[type, Kind]):
    """It remembers only the classes of NumPy, PyTorch and CuPy: others may be made without end."""

    def __missing__(self, cls: type) -> Kind:
        if issubclass(cls, np.generic):  # some have a buffer of plain bytes, which would mislead
            return self.setdefault(cls, Kind())
        if issubclass(cls, np.ndarray):
            if hasattr(cls, "mask"):
                raise WrongTypeError("a masked array would lose its mask; use its filled() values")
            return self.setdefault(cls, NUMPY)
        torch = sys.modules.get("torch")  # nobody has a tensor before importing it
        if torch and issubclass(cls, torch.Tensor):
            return self.setdefault(cls, torch_kind())
        cupy = sys.modules.get("cupy")
        if cupy and issubclass(cls, cupy.ndarray):
            return self.setdefault(cls, cupy_kind())
        return DLPack() if hasattr(cls, "__dlpack__") else Buffer()


KINDS = KindsByClass()
