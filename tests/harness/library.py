"""libgpusum through ctypes. Calls release the GIL, so Python's threads really overlap in it."""

import ctypes as c
import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness.judge import TYPES
from harness.programs import LIBRARY
from harness.wire import OVERFLOWS, PATIENCE, type_number


class Error(c.Structure):
    _fields_ = (("status", c.c_int), ("element", c.c_uint64), ("message", c.c_char * 496))


Interrupted = c.CFUNCTYPE(c.c_bool, c.c_void_p)


class Options(c.Structure):
    _fields_ = (
        ("size", c.c_size_t),
        ("timeout", c.c_double),
        ("key_file", c.c_char_p),
        ("worker_key_file", c.c_char_p),
        ("lanes", c.c_uint),
        ("chunk_size", c.c_size_t),
        ("interrupted", Interrupted),
        ("context", c.c_void_p),
    )


class Job(c.Structure):
    _fields_ = (
        ("tag", c.c_uint64),
        ("type", c.c_int),
        ("out_type", c.c_int),
        ("count", c.c_size_t),
        ("out", c.c_void_p),
        ("a", c.c_void_p),
        ("b", c.c_void_p),
        ("operands", c.POINTER(c.c_void_p)),
        ("operand_count", c.c_size_t),
        ("weights", c.POINTER(c.c_double)),
        ("mean", c.c_bool),
        ("overflow", c.c_int),
        ("types", c.POINTER(c.c_int)),
        ("gpu", c.c_void_p),
    )


class Completion(c.Structure):
    _fields_ = (("tag", c.c_uint64), ("error", Error))


class Tensor(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("type", c.c_int),
        ("form", c.c_int),
        ("rank", c.c_uint),
        ("shape", c.POINTER(c.c_uint64)),
        ("data", c.c_void_p),
        ("offset", c.c_uint64),
        ("bytes", c.c_uint64),
    )


READER = c.CFUNCTYPE(
    c.c_int, c.c_void_p, c.c_size_t, c.c_uint64, c.c_void_p, c.c_size_t, c.POINTER(Error)
)


class Push(c.Structure):
    _fields_ = (
        ("tag", c.c_uint64),
        ("tensors", c.POINTER(Tensor)),
        ("tensor_count", c.c_size_t),
        ("who", c.c_char_p),
        ("weight", c.POINTER(c.c_double)),
        ("metadata", c.c_char_p),
        ("read", READER),
        ("context", c.c_void_p),
        ("gpu", c.c_void_p),
        ("reserved", c.c_uint64 * 1),
    )


class Pull(c.Structure):
    _fields_ = (
        ("mean", c.c_bool),
        ("deferred", c.c_bool),
        ("out_type", c.c_int),
        ("wait", c.c_uint64),
        ("deadline", c.c_double),
        ("reserved", c.c_uint64 * 2),
    )


class Snapshot(c.Structure):
    _fields_ = (
        ("pushes", c.c_uint64),
        ("weight", c.c_double),
        ("contributors", c.POINTER(c.c_char_p)),
        ("contributor_count", c.c_size_t),
        ("tensors", c.POINTER(Tensor)),
        ("tensor_count", c.c_size_t),
        ("metadata", c.c_char_p),
        ("size", c.c_uint64),
    )


POINTER, SIZE = c.c_void_p, c.c_size_t
# Each function's result, then its arguments.
FUNCTIONS = {
    "gpusum_connect": (c.c_int, POINTER, c.c_char_p, POINTER, POINTER),
    "gpusum_close": (None, POINTER),
    "gpusum_add": (c.c_int, POINTER, c.c_int, POINTER, POINTER, POINTER, SIZE, POINTER),
    "gpusum_sum": (c.c_int, POINTER, POINTER, POINTER),
    "gpusum_submit": (c.c_int, POINTER, POINTER, SIZE, POINTER),
    "gpusum_wait": (c.c_int, POINTER, POINTER, SIZE, POINTER, c.c_int, POINTER),
    "gpusum_withdraw": (c.c_int, POINTER, POINTER),
    "gpusum_fd": (c.c_int, POINTER),
    "gpusum_alloc": (c.c_int, POINTER, SIZE, POINTER, POINTER),
    "gpusum_alloc_gpu": (c.c_int, POINTER, c.c_int, SIZE, POINTER, POINTER),
    "gpusum_free": (c.c_int, POINTER, POINTER, POINTER),
    "gpusum_group_join": (c.c_int, POINTER, c.c_char_p, c.c_uint, c.c_uint, POINTER, POINTER),
    "gpusum_all_reduce": (c.c_int, POINTER, POINTER, POINTER),
    "gpusum_group_leave": (None, POINTER),
    "gpusum_total_create": (c.c_int, POINTER, c.c_char_p, POINTER, POINTER),
    "gpusum_total_open": (c.c_int, POINTER, c.c_char_p, POINTER, POINTER),
    "gpusum_total_push": (c.c_int, POINTER, POINTER, POINTER),
    "gpusum_total_submit": (c.c_int, POINTER, POINTER, SIZE, POINTER),
    "gpusum_total_pull": (c.c_int, POINTER, POINTER, POINTER, POINTER),
    "gpusum_snapshot_read": (c.c_int, POINTER, c.c_uint64, POINTER, SIZE, POINTER),
    "gpusum_snapshot_read_gpu": (c.c_int, POINTER, c.c_uint64, POINTER, SIZE, POINTER, POINTER),
    "gpusum_snapshot_free": (None, POINTER),
    "gpusum_total_drop": (c.c_int, POINTER, c.c_char_p, POINTER),
    "gpusum_total_close": (None, POINTER),
    "gpusum_info": (c.c_int, POINTER, POINTER, POINTER),
    "gpusum_status_name": (c.c_char_p, c.c_int),
}


@functools.cache
def library():
    loaded = c.CDLL(LIBRARY)
    for name, (result, *arguments) in FUNCTIONS.items():
        getattr(loaded, name).restype, getattr(loaded, name).argtypes = result, arguments
    return loaded


class Failure(Exception):
    """A gpusum_error. As text it is "status: message", for pytest.raises to match."""

    def __init__(self, error):
        self.status = library().gpusum_status_name(error.status).decode()
        self.element, self.message = error.element, error.message.decode(errors="replace")
        super().__init__(f"{self.status}: {self.message}")


def call(name, *arguments):
    """Calls gpusum_NAME with an error as the last argument, and raises it if it is one."""
    error = Error(status=-1, message=b"not written")
    status = getattr(library(), f"gpusum_{name}")(*arguments, c.byref(error))
    assert status == error.status and bool(status) == bool(error.message)
    if status:
        raise Failure(error)


def job(arrays, out=None, weights=None, mean=False, out_type=None, overflow="error", tag=0):
    """A Job that keeps its arrays alive, as `arrays` and `result`."""
    if out is None:
        out = np.zeros(arrays[0].size, TYPES[out_type] if out_type else np.result_type(*arrays))
    made = Job(tag=tag, type=type_number(arrays[0].dtype), count=out.size, out=out.ctypes.data)
    made.arrays, made.result = arrays, out
    made.mean, made.overflow = mean, OVERFLOWS.index(overflow)
    made.out_type = type_number(TYPES[out_type]) if out_type else 0
    pointers = [array.ctypes.data for array in arrays]
    if len(arrays) <= 2:
        made.a, made.b = [*pointers, None][:2]
    else:
        made.operands, made.operand_count = (POINTER * len(arrays))(*pointers), len(arrays)
    if len({array.dtype for array in arrays}) > 1:
        made.type = 0
        made.types = (c.c_int * len(arrays))(*(type_number(array.dtype) for array in arrays))
    if weights is not None:
        made.weights = (c.c_double * len(weights))(*weights)
    return made


class Group:
    """One rank's gpusum_group. Its client frees it, unless it leaves before."""

    def __init__(self, client, name, rank, size):
        self.client, self.handle = client, POINTER()
        call("group_join", client.handle, name.encode(), rank, size, c.byref(self.handle))

    def all_reduce(self, array, out=None, **how):
        made = job([array], out, **how)
        call("all_reduce", self.handle, c.byref(made))
        return made.result

    def leave(self):
        library().gpusum_group_leave(self.handle)


class Client:
    """A gpusum_client. `options` are the fields of gpusum_options."""

    def __init__(self, endpoints, **options):
        for name in options.keys() & {"key_file", "worker_key_file"}:
            options[name] = os.fsencode(options[name])
        fields = Options(**{"size": c.sizeof(Options), "timeout": PATIENCE} | options)
        self.handle, self.threads, self.submitted = POINTER(), ThreadPoolExecutor(16), []
        call("connect", c.byref(self.handle), endpoints and endpoints.encode(), c.byref(fields))

    def add(self, a, b, out=None):
        out = np.zeros_like(a) if out is None else out
        pointers = (array.ctypes.data for array in (a, b, out))
        call("add", self.handle, type_number(a.dtype), *pointers, a.size)
        return out

    def start_add(self, *arrays):
        """add() on another thread, as a Future."""
        return self.threads.submit(self.add, *arrays)

    def run(self, made):
        call("sum", self.handle, c.byref(made))
        return made.result

    def sum(self, arrays, **how):
        return self.run(job(arrays, **how))

    def submit(self, jobs):
        self.submitted += jobs
        call("submit", self.handle, (Job * len(jobs))(*jobs), len(jobs))

    def wait(self, capacity=1024, timeout_ms=-1):
        """One gpusum_wait, as a list of (tag, Failure or None)."""
        done, count = (Completion * capacity)(), SIZE()
        call("wait", self.handle, done, capacity, c.byref(count), timeout_ms)
        return [(d.tag, Failure(d.error) if d.error.status else None) for d in done[: count.value]]

    def collect(self):
        """Waits for every submitted job, and returns {tag: Failure or None}."""
        outcomes = {}
        while some := self.wait():
            for tag, outcome in some:
                assert tag not in outcomes, f"job {tag} completed twice"
                outcomes[tag] = outcome
        return outcomes

    def fileno(self):
        return library().gpusum_fd(self.handle)

    def alloc(self, size):
        """A block as an array of bytes, which must not outlive the block."""
        pointer = POINTER()
        call("alloc", self.handle, size, c.byref(pointer))
        return np.frombuffer((c.c_uint8 * size).from_address(pointer.value), np.uint8)

    def share(self, array):
        """A copy of `array` in a block of its own."""
        copy = self.alloc(array.nbytes).view(array.dtype)
        copy[:] = array
        return copy

    def free(self, block):
        call("free", self.handle, block.ctypes.data)

    def info(self):
        text = c.c_char_p()
        call("info", self.handle, c.byref(text))
        parsed = json.loads(text.value)
        c.CDLL(None).free(text)
        return parsed

    def close(self):
        self.threads.shutdown()
        library().gpusum_close(self.handle)
        self.handle = POINTER()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
