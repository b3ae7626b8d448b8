"""Sums of NumPy arrays and PyTorch tensors, within and across processes, on gpu-sum workers.

with gpusum.worker() as worker, gpusum.connect(worker.endpoint) as client:
    total = client.add(a, b)
"""

from gpusum._client import Client, connect
from gpusum._errors import (
    DeniedError,
    DuplicateError,
    Error,
    InvalidError,
    LimitError,
    LostError,
    MissingError,
    ProtocolError,
    RangeError,
    ResourceError,
    TimedOutError,
    WithdrawnError,
    WrongTypeError,
)
from gpusum._futures import Future
from gpusum._group import Group
from gpusum._native import VERSION
from gpusum._total import Snapshot, Total
from gpusum._worker import Worker, worker

__version__ = VERSION

__all__ = [
    "Client",
    "DeniedError",
    "DuplicateError",
    "Error",
    "Future",
    "Group",
    "InvalidError",
    "LimitError",
    "LostError",
    "MissingError",
    "ProtocolError",
    "RangeError",
    "ResourceError",
    "Snapshot",
    "TimedOutError",
    "Total",
    "WithdrawnError",
    "Worker",
    "WrongTypeError",
    "connect",
    "worker",
]
