"""A caller's arrays as the library needs them: in C order, and in this host's byte order.

An array in any other layout is copied. With `in_background`, the job goes on after the call, so its
memory is reached through NumPy: a library such as PyTorch then refuses to move it meanwhile. In
either case, an array on a GPU is copied to the host's memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusum import _native
from gpusum._elements import STORAGE
from gpusum._errors import InvalidError
from gpusum._kinds import KINDS, GpuKind, Values

# Where the library writes, and what to call afterwards for the caller's result.
Output = tuple[_native.Array, Callable[[], Any]]


def _in_library_layout(values: Values) -> Values:
    if values.flags.c_contiguous and values.dtype.isnative:
        return values
    return values.astype(values.dtype.newbyteorder("="), order="C")


def _overlaps_itself(values: Values) -> bool:
    """True unless each axis steps over all the axes with smaller strides."""
    extent = values.itemsize
    for stride, length in sorted(zip(map(abs, values.strides), values.shape, strict=True)):
        if length > 1 and stride < extent:
            return values.size > 0
        extent += stride * (length - 1)
    return False


def operand(x: Any, in_background: bool = False) -> _native.Array:
    kind = KINDS[type(x)]
    if not in_background and (view := kind.view(x)):
        return view
    values, element = kind.values(x)
    return _native.view_as(_in_library_layout(values), element)


def output(x: Any, in_background: bool = False) -> Output:
    """The Array starts with the values of `x`. The library refuses one that is read-only."""
    kind = KINDS[type(x)]
    if not in_background and (view := kind.view(x)):
        return view, lambda: kind.written(x, None)

    values, element = kind.values(x)
    if _overlaps_itself(values):
        raise InvalidError("the output overlaps itself: several of its elements share memory")
    plain = _in_library_layout(values)
    if not values.flags.writeable:
        plain.flags.writeable = False

    def finish() -> Any:
        if plain is not values:
            values[...] = plain
        return kind.written(x, values)

    return _native.view_as(plain, element), finish


def new_output(like: Any, view: _native.Array, element: int) -> Output:
    """Of the kind and shape of the operand `like`, and in the same place as its `view`."""
    kind = KINDS[type(like)]
    if view.on_gpu and isinstance(kind, GpuKind):
        return output(kind.empty(view.shape, element, kind.gpu_of(like) or 0))
    values = np.empty(view.shape, STORAGE[element])
    return _native.view_as(values, element), lambda: kind.wrap(values, element, like)
