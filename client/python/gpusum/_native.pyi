"""libgpusum, for this package alone. The source is in ../native/.

A function that takes a handle raises if it is given None, which stands for one that is closed.
An element is an index into ELEMENTS.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, final

from gpusum._errors import Error

VERSION: str
PROGRAMS: str  # the folder of gpu-sumd, from that of this package
ELEMENTS: tuple[str, ...]
OVERFLOWS: dict[str, int]

@final
class Handle: ...

@final
class Array:
    element: int
    shape: tuple[int, ...]
    bounds: tuple[int, int]  # the addresses of its start and its end
    on_gpu: bool  # whoever makes such an Array has waited for the GPU's work on it

Shape: TypeAlias = tuple[int, ...]
# The operands, the output, the weights, whether it is a mean, and the overflow mode.
Job: TypeAlias = tuple[tuple[Array, ...], Array, Array | None, bool, int]
# The names, which a lone array lacks, the arrays, the contributor, and the weight.
Push: TypeAlias = tuple[tuple[str, ...], tuple[Array, ...], str | None, float]
# A Job or a Push, and then anything. It is kept until `collect` gives it back.
Holder: TypeAlias = tuple[Any, ...]
# The name, the address, the element and the shape.
Tensor: TypeAlias = tuple[str | None, int, int, Shape]

# These two give None if the library cannot take the memory as it is.
def view_buffer(buffer: object, /) -> Array | None: ...
def view_capsule(capsule: object, /) -> Array | None: ...
def view_as(buffer: object, element: int, /) -> Array: ...
def describe_capsule(capsule: object, /) -> tuple[int, int, Shape, Shape | None, bool]:
    """The address, the element, the shape, the strides in bytes, and whether it is writable."""

def open_client(
    endpoints: str | None,
    timeout: float,
    key_file: str | None,
    worker_key_file: str | None,
    lanes: int,
    chunk_size: int,
    /,
) -> Handle: ...
def end_calls(client: Handle | None, /) -> None:
    """From now on, blocking calls on the client withdraw their jobs when they have to wait."""

def info(client: Handle | None, /) -> bytes: ...
def alloc(client: Handle | None, size: int, gpu: int, /) -> tuple[Handle, int]:
    """A block and its address. A GPU of -1 is the host."""

def sum(client: Handle | None, job: Job, /) -> None: ...
def submit(client: Handle | None, holders: tuple[Holder, ...], /) -> None: ...
def collect(client: Handle | None, /) -> tuple[tuple[Holder, Error | None], ...]:
    """Waits for some of the submitted jobs to end. It is empty once all have been collected."""

def withdraw(client: Handle | None, /) -> None: ...
def join(client: Handle | None, name: str, rank: int, size: int, /) -> Handle: ...
def all_reduce(group: Handle | None, array: Array, mean: bool, overflow: int, /) -> None: ...
def open_total(client: Handle | None, name: str, creates: bool, /) -> Handle: ...
def drop_total(client: Handle | None, name: str, /) -> None: ...
def push(total: Handle | None, push: Push, /) -> None: ...
def submit_push(total: Handle | None, holder: Holder, /) -> None: ...
def pull(
    total: Handle | None,
    mean: bool,
    element: int,
    wait: int,
    deadline: float,
    allocate: Callable[[int], Array] | None,
    /,
) -> tuple[Handle | None, tuple[Tensor, ...], int, float, tuple[str, ...]]:
    """A snapshot, its tensors, its pushes, its weight and its contributors. An element of -1 is
    the one that was pushed. With `allocate`, the data goes to the Array that it gives for a size:
    there is then no snapshot, and the tensors have offsets in place of addresses."""
