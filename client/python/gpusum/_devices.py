"""The `device` argument, which says where a new array is to be."""

import re
from typing import Any

from gpusum._errors import InvalidError
from gpusum._kinds import GpuKind, Kind, cupy_kind


def find_gpu(device: Any, kind: Kind) -> tuple[GpuKind, int] | None:
    """The kind of array and the number of its GPU; or None for the host. On a GPU, CuPy's arrays
    take the place of NumPy's."""
    match = re.fullmatch(r"cpu|cuda|(?:cuda:)?(\d{1,4})", str(device))
    if not match:
        raise InvalidError(f'a device is "cpu", "cuda", "cuda:N" or a number, not {device!r}')
    if match[0] == "cpu":
        return None
    gpu_kind = kind if isinstance(kind, GpuKind) else cupy_kind()
    return gpu_kind, int(match[1]) if match[1] else gpu_kind.current_gpu()
