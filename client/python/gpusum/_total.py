"""Totals: named sums in a worker, to which many processes add."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gpusum import _native
from gpusum._arrays import operand
from gpusum._devices import find_gpu
from gpusum._elements import BYTE, NAMES, STORAGE, element_of, is_torch_dtype
from gpusum._errors import Error, InvalidError, WrongTypeError
from gpusum._futures import Future
from gpusum._kinds import KINDS, NUMPY, GpuKind, Kind, Memory, torch_kind
from gpusum._resource import Resource

if TYPE_CHECKING:
    from gpusum._client import Client

KindName = Literal["numpy", "torch"]


@dataclass(frozen=True)
class Snapshot:
    """A total as it was at one moment."""

    value: Any  # an array, or a dict of them
    pushes: int
    weight: float  # of all the pushes
    contributors: tuple[str, ...]  # those that gave a name, in order of arrival


class _GpuAllocation:
    """One allocation on a GPU for all the tensors of a snapshot."""

    def __init__(self, kind: GpuKind, gpu: int) -> None:
        self._kind, self._gpu = kind, gpu

    def allocate(self, size: int) -> _native.Array:
        self._bytes = self._kind.empty((size,), BYTE, self._gpu)
        return operand(self._bytes)

    def array(self, offset: int, element: int, shape: tuple[int, ...]) -> Any:
        end = offset + math.prod(shape) * STORAGE[element].itemsize
        return self._kind.reinterpret(self._bytes[offset:end], element, shape)


class Total(Resource):
    """A handle of a total, from Client.create_total() or Client.total().

    Closing it leaves the total in the worker. Only drop() deletes that.
    """

    def __init__(self, client: "Client", handle: _native.Handle, name: str) -> None:
        self._client = client
        self._handle: _native.Handle | None = handle
        self._kind, self._device = NUMPY, "cpu"  # of the last push
        self.name = name

    def push(self, value: Any, who: str | None = None, weight: float = 1) -> None:
        """Adds an array, or a dict of named arrays such as a state dict, times `weight`.

        It counts wholly and once, or not at all. A second push with the same `who` raises
        DuplicateError.
        """
        _native.push(self._handle, self._prepare(value, who, weight, in_background=False))

    def submit(self, value: Any, who: str | None = None, weight: float = 1) -> Future[None]:
        """Starts a push in the background. Do not write to its arrays until the future is done."""
        push = self._prepare(value, who, weight, in_background=True)
        (future,) = self._client._background.submit(
            [(push, lambda: None)], lambda holders: _native.submit_push(self._handle, *holders)
        )
        return future

    def pull(
        self,
        mean: bool = False,
        dtype: Any = None,
        wait: int = 0,
        deadline: float | None = None,
        kind: KindName | None = None,
        device: Any = None,
    ) -> Any:
        """The sum so far, or its weighted mean: an array, or a dict of them.

        It first waits until there are `wait` pushes, and raises TimedOutError if that takes more
        than `deadline` seconds. The arrays are PyTorch's if `kind` says so, or else if `dtype` or
        this handle's last push was PyTorch's. They are on `device`, such as "cpu" or "cuda:0". With
        none, an array is where that push was, and a dict is on the host. On a GPU, CuPy's arrays
        take the place of NumPy's.
        """
        return self.snapshot(mean, dtype, wait, deadline, kind, device).value

    def snapshot(
        self,
        mean: bool = False,
        dtype: Any = None,
        wait: int = 0,
        deadline: float | None = None,
        kind: KindName | None = None,
        device: Any = None,
    ) -> Snapshot:
        """As pull(), and it also tells which pushes the value holds."""
        if wait < 0 or (deadline is not None and not deadline >= 0):
            raise InvalidError("wait and deadline must not be negative")
        result_kind = self._result_kind(kind, dtype)
        if device is None:
            device = "cpu" if kind == "numpy" else self._device
        place = find_gpu(device, result_kind)
        wanted = -1 if dtype is None else element_of(dtype)
        seconds = 0 if deadline is None else max(deadline, 1e-9)  # to the library, 0 is no limit
        allocation = _GpuAllocation(*place) if place else None
        owner, tensors, pushes, weight, contributors = _native.pull(
            self._handle, mean, wanted, wait, seconds, allocation.allocate if allocation else None
        )
        for name, _, element, _ in tensors[:1]:
            if name is None and wanted not in (-1, element):
                raise WrongTypeError(f"this total cannot be pulled as {NAMES[wanted]}")
        wrap = (result_kind if result_kind.has_host_arrays else NUMPY).wrap
        arrays = {
            name: allocation.array(at, element, shape)
            if allocation
            else wrap(np.asarray(Memory(owner, at, element, shape)), element, None)
            for name, at, element, shape in tensors
        }
        return Snapshot(arrays.get(None, arrays), pushes, weight, contributors)

    def drop(self) -> None:
        """Deletes the total of this name for all its users."""
        self._client.drop_total(self.name)

    def close(self) -> None:
        """Frees the handle. Pushes that were submitted go on."""
        self._handle = None

    def _prepare(
        self, value: Any, who: str | None, weight: float, in_background: bool
    ) -> "_native.Push":
        if isinstance(value, Mapping):
            names, arrays = tuple(value), _named_operands(value, in_background)
            first = next(iter(value.values()), None)
        else:
            names, arrays, first = (), (operand(value, in_background),), value
        self._kind = KINDS[type(first)]
        gpu = None if names else self._kind.gpu_of(first)
        self._device = "cpu" if gpu is None else f"cuda:{gpu}"
        return names, arrays, who, weight

    def _result_kind(self, name: str | None, dtype: Any) -> Kind:
        if name not in (None, "numpy", "torch"):
            raise InvalidError(f'kind is "numpy" or "torch", not {name!r}')
        if name == "torch" or (not name and is_torch_dtype(dtype)):
            return torch_kind()
        return NUMPY if name else self._kind


def _named_operands(tensors: Mapping[str, Any], in_background: bool) -> tuple[_native.Array, ...]:
    arrays = []
    try:
        for tensor in tensors.values():
            arrays.append(operand(tensor, in_background))
    except Error as error:
        raise type(error)(f"tensor {list(tensors)[len(arrays)]!r}: {error}") from None
    return tuple(arrays)
