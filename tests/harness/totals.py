"""Totals through libgpusum, and through a plain socket as docs/protocol.md describes them."""

import ctypes as c
import json
import os
import struct
from typing import NamedTuple

import numpy as np

from harness.judge import TYPES
from harness.library import POINTER, READER, Pull, Push, Snapshot, Tensor, call, library
from harness.wire import MEAN, TYPE_NUMBERS, header, type_number

REAL, COMPLEX, BOOL = range(3)
CREATE, FIND, DROP, PUSH, BEGIN, WRITE, COMMIT, PULL, READ, END = range(6, 16)
TABLE, FACTS = struct.Struct("<128s128s5Qd4I8Q"), struct.Struct("<3Qd4Q")


def kind_of(dtype):
    """Its type's number, and its form."""
    if dtype.kind == "c":
        return type_number(np.empty(0, dtype).real.dtype), COMPLEX
    return (TYPE_NUMBERS["u8"], BOOL) if dtype.kind == "b" else (type_number(dtype), REAL)


def dtype_of(tensor):
    scalar = np.dtype(list(TYPES.values())[tensor.type - 1])
    if tensor.form == COMPLEX:
        return np.dtype(f"c{2 * scalar.itemsize}")
    return np.dtype(bool) if tensor.form == BOOL else scalar


def named(data):
    return data if isinstance(data, dict) else {None: data}


def push(data, who=None, weight=None, metadata=None, read=None, tag=0):
    """A Push of an array or a dict of them, which keeps its arrays alive."""
    tensors = [
        Tensor(
            name if name is None else os.fsencode(name),
            *kind_of(array.dtype),
            array.ndim,
            (c.c_uint64 * array.ndim)(*array.shape),
            None if read else array.ctypes.data,
        )
        for name, array in named(data).items()
    ]
    made = Push(tag, (Tensor * len(tensors))(*tensors), len(tensors))
    made.arrays, made.who = data, who if who is None else os.fsencode(who)
    if weight is not None:
        made.weight = c.pointer(c.c_double(weight))
    if metadata is not None:
        made.metadata = json.dumps(metadata).encode()
    if read:
        made.read = READER(read)
    return made


class Pulled(NamedTuple):
    data: object
    pushes: int
    weight: float
    who: list
    metadata: dict | None


def unpack(snapshot, data):
    arrays = {
        t.name if t.name is None else t.name.decode(): data[t.offset :][: t.bytes]
        .view(dtype_of(t))
        .reshape(t.shape[: t.rank])
        for t in snapshot.tensors[: snapshot.tensor_count]
    }
    who = [name.decode() for name in snapshot.contributors[: snapshot.contributor_count]]
    metadata = snapshot.metadata and json.loads(snapshot.metadata)
    return Pulled(arrays.get(None, arrays), snapshot.pushes, snapshot.weight, who, metadata)


class Deferred:
    """A snapshot whose data is still with the worker."""

    def __init__(self, handle):
        self.handle = handle

    def read(self, offset=0, into=None):
        size = self.handle.contents.size - offset
        into = np.empty(size, np.uint8) if into is None else into
        call("snapshot_read", self.handle, offset, into.ctypes.data, into.size)
        return into

    def __enter__(self):
        return self

    def __exit__(self, *_):
        library().gpusum_snapshot_free(self.handle)


class Total:
    """A gpusum_total. Its client frees it."""

    def __init__(self, client, name, how="open"):
        self.client, self.name, self.handle = client, name, POINTER()
        call(f"total_{how}", client.handle, os.fsencode(name), c.byref(self.handle))

    def push(self, data, **how):
        call("total_push", self.handle, c.byref(push(data, **how)))

    def submit(self, pushes):
        self.client.submitted += pushes
        call("total_submit", self.handle, (Push * len(pushes))(*pushes), len(pushes))

    def take(self, out_type=None, **how):
        handle = c.POINTER(Snapshot)()
        options = Pull(out_type=TYPE_NUMBERS[out_type] if out_type else 0, **how)
        call("total_pull", self.handle, c.byref(options), c.byref(handle))
        return Deferred(handle)

    def pull(self, **how):
        with self.take(**how) as taken:
            snapshot = taken.handle.contents
            start = min(t.data for t in snapshot.tensors[: snapshot.tensor_count])
            return unpack(snapshot, np.frombuffer(c.string_at(start, snapshot.size), np.uint8))

    def close(self):
        library().gpusum_total_close(self.handle)


def create(client, name=None):
    return Total(client, name or os.urandom(6).hex(), "create")


def drop(client, name):
    call("total_drop", client.handle, os.fsencode(name))


class Facts(NamedTuple):
    worker: int
    total: int
    pushes: int
    weight: float
    counted: int
    data_size: int
    layout_size: int
    names_size: int

    @classmethod
    def of(cls, reply):
        assert reply.status == "ok", reply
        return cls(*FACTS.unpack(reply.body))


def table(name, who=b"", total=0, sender=1, sequence=0, offset=0, pushes=0, weight=1, **more):
    shape = more.pop("shape", ())
    rest = {"wait_ms": 10_000, "age_ms": 0, "again": 0, "rank": len(shape)} | more
    numbers = total, sender, sequence, offset, pushes, weight, *rest.values()
    return TABLE.pack(name.encode(), who, *numbers, *shape, *[0] * (8 - len(shape)))


def frames(operation, name, operand=None, count=0, mean=False, out_type=None, **fields):
    """A request. `operand` is the array of a push, or the bytes of a begin or a write."""
    head = {"flags": MEAN * mean, "out_type": TYPE_NUMBERS[out_type] if out_type else 0}
    if operation == PUSH:
        head |= {"operands": 1, "count": operand.size, "type": type_number(operand.dtype)}
        fields, operand = {"shape": operand.shape} | fields, operand.tobytes()
    elif operation in (BEGIN, WRITE):
        head |= {"operands": 1, "count": len(operand), "type": TYPE_NUMBERS["u8"]}
    elif operation == READ:
        head |= {"count": count, "type": TYPE_NUMBERS["u8"]}
    last = [] if operand is None else [operand]
    return [header(operation=operation, **head), table(name, **fields), *last]


def padded(text):
    return text + bytes(-len(text) % 8)


def layout(data, metadata=b""):
    encoded = struct.pack("<II", len(named(data)), len(metadata))
    for name, array in named(data).items():
        text = b"" if name is None else name.encode() + b"\0"
        record = *kind_of(array.dtype), array.ndim, len(text), *array.shape
        encoded += struct.pack(f"<BBHI{array.ndim}Q", *record) + padded(text)
    return encoded + padded(metadata)
