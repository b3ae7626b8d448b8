"""CuPy's arrays, as a kind of array."""

from typing import Any

import cupy
import numpy as np

from gpusum import _native
from gpusum._elements import STORAGE, element_of
from gpusum._kinds import NUMPY, GpuKind, GpuMemory, Values

NO_STREAM = -1  # to DLPack: there is nothing to wait for


def _view(x: Any) -> _native.Array | None:
    cupy.cuda.get_current_stream(x.device.id).synchronize()
    try:
        return _native.view_capsule(x.__dlpack__(stream=NO_STREAM))
    except (RuntimeError, BufferError, ValueError):  # `values` says why
        return None


def _dtype(element: int) -> Any:
    return NUMPY.wrap(np.empty(0, STORAGE[element]), element, None).dtype


class CuPy(GpuKind):
    has_host_arrays = False
    view = staticmethod(_view)

    def values(self, x: Any) -> tuple[Values, int]:
        with x.device:
            return x.get(), element_of(x.dtype)

    def written(self, x: Any, values: Values | None) -> Any:
        if values is not None:
            with x.device:
                x[...] = cupy.asarray(values)
                cupy.cuda.get_current_stream().synchronize()
        return x

    def wrap(self, values: Values, element: int, like: Any) -> Any:
        result = self.empty(values.shape, element, like.device.id)
        return self.written(result, values.view(_dtype(element)))

    def gpu_of(self, x: Any) -> int | None:
        return int(x.device.id)

    def current_gpu(self) -> int:
        return int(cupy.cuda.Device().id)

    def empty(self, shape: tuple[int, ...], element: int, gpu: int) -> Any:
        with cupy.cuda.Device(gpu):
            return cupy.empty(shape, _dtype(element))

    def adopt(self, memory: GpuMemory, gpu: int) -> Any:
        with cupy.cuda.Device(gpu):
            return cupy.asarray(memory)

    def reinterpret(self, raw: Any, element: int, shape: tuple[int, ...]) -> Any:
        with raw.device:
            if raw.data.ptr % STORAGE[element].itemsize:
                raw = raw.copy()
            return cupy.ndarray(shape, _dtype(element), raw.data)


CUPY = CuPy()
