"""All-reduce."""

from typing import TypeVar

from gpusum import _native
from gpusum._arrays import output
from gpusum._jobs import Overflow, overflow_mode
from gpusum._resource import Resource

AnyArray = TypeVar("AnyArray")


class Group(Resource):
    """This process's place among the ranks of an all-reduce. Client.group() gives one."""

    def __init__(self, handle: _native.Handle, name: str, rank: int, size: int) -> None:
        self._handle: _native.Handle | None = handle
        self.name, self.rank, self.size = name, rank, size

    def all_reduce(self, x: AnyArray, mean: bool = False, overflow: Overflow = "error") -> AnyArray:
        """Replaces `x` with the sum, or the mean, of every rank's `x`, and returns it.

        Every rank makes the same calls in the same order. After any failure but a bad argument,
        `x` holds a mixture of old values and sums, and all ranks must join anew.
        """
        array, finish = output(x)
        _native.all_reduce(self._handle, array, mean, overflow_mode(overflow))
        finish()
        return x

    def close(self) -> None:
        """Leaves the group, and waits for no other rank."""
        self._handle = None
