"""As much of CuPy as the Python package uses, on the stand-in driver, for arrays in C order.

Writing to an array is only queued on the current stream, so whoever reads it has to wait for that.
"""

import ctypes as c
import math
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

driver = c.CDLL("libcuda.so.1")
context, STREAM = c.c_void_p(), c.c_void_p(0x100)
driver.cuDevicePrimaryCtxRetain(c.byref(context), 0)
driver.cuCtxPushCurrent_v2(context)

new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
kept = []  # what queued copies read, and what capsules point to


class DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device", c.c_int32 * 2),
        ("rank", c.c_int32),
        ("element", c.c_uint8 * 4),
        ("shape", c.POINTER(c.c_int64)),
        ("unused", c.c_uint64 * 4),
    )


class Device(nullcontext):
    id = 0


def synchronize():
    assert driver.cuStreamSynchronize(STREAM) == 0


def copy(to, source, size):
    assert driver.cuMemcpyAsync(c.c_void_p(to), c.c_void_p(source), c.c_size_t(size), STREAM) == 0


cuda = SimpleNamespace(
    Device=Device, get_current_stream=lambda *_: SimpleNamespace(synchronize=synchronize)
)


class ndarray:
    device = Device()

    def __init__(self, shape, dtype, data):
        self.shape, self.dtype, self.data = shape, np.dtype(dtype), data

    def __getitem__(self, part):
        """Of an array of bytes."""
        start, stop, _ = part.indices(*self.shape)
        data = SimpleNamespace(ptr=self.data.ptr + start, owner=self)
        return ndarray((stop - start,), self.dtype, data)

    def __setitem__(self, _, other):
        kept.append(other)
        address = other.data.ptr if isinstance(other, ndarray) else other.ctypes.data
        copy(self.data.ptr, address, math.prod(self.shape) * self.dtype.itemsize)

    def get(self):
        values = np.empty(self.shape, self.dtype)
        copy(values.ctypes.data, self.data.ptr, values.nbytes)
        synchronize()
        return values

    def __dlpack__(self, stream):
        element = "iuf".index(self.dtype.kind), 8 * self.dtype.itemsize, 1
        shape = (c.c_int64 * len(self.shape))(*self.shape)
        kept.append(DLTensor(self.data.ptr, (2, 0), len(shape), element, shape))
        return new_capsule(c.addressof(kept[-1]), b"dltensor", None)


def empty(shape, dtype):
    address, size = c.c_void_p(), math.prod(shape) * np.dtype(dtype).itemsize
    assert driver.cuMemAlloc_v2(c.byref(address), c.c_size_t(max(size, 1))) == 0
    return ndarray(shape, dtype, SimpleNamespace(ptr=address.value))


def asarray(x):
    if interface := getattr(x, "__cuda_array_interface__", None):
        data = SimpleNamespace(ptr=interface["data"][0], owner=x)
        return ndarray(interface["shape"], interface["typestr"], data)
    array = empty(x.shape, x.dtype)
    array[...] = x
    return array
