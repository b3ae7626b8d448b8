"""Element types. Within the package each is an index into NAMES."""

import functools
from typing import Any

import numpy as np

from gpusum import _native
from gpusum._errors import WrongTypeError

NAMES = _native.ELEMENTS
BFLOAT16, BYTE = NAMES.index("bfloat16"), NAMES.index("uint8")

# The NumPy type that holds each. NumPy has no bfloat16 of its own.
STORAGE = tuple(np.dtype(name.replace("bfloat16", "uint16")) for name in NAMES)


def is_torch_dtype(dtype: object) -> bool:
    return type(dtype).__module__ == "torch"


@functools.lru_cache(maxsize=256)
def element_of(dtype: Any) -> int:
    """Takes a PyTorch dtype, anything that numpy.dtype does, and "bfloat16"."""
    if is_torch_dtype(dtype) or (isinstance(dtype, str) and dtype in NAMES):
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            name = repr(dtype)
    if name not in NAMES:
        raise WrongTypeError(f"the element type {name} is none of {', '.join(NAMES)}")
    return NAMES.index(name)
