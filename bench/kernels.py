"""Times the pair kernel alone on a GPU, beside torch.add and the textbook launches.

All of them add the same buffers and are timed alike, in turns. Every result is compared with
PyTorch's, bit for bit.
"""

import ctypes
import statistics
import sys
from collections.abc import Callable
from functools import partial

import torch

from programs import BUILD
from report import GIB, Cell, Figure, Table

BYTES = GIB  # of each operand
ROWS = 16384
ROUNDS, LAUNCHES = 7, 4
TARGET = 98  # percent of torch.add

# PyTorch cannot add the wider unsigned types. It adds the same bits as signed ones instead.
TYPES = {
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "u16": torch.int16,
    "i32": torch.int32,
    "u32": torch.int32,
    "i64": torch.int64,
    "u64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
OURS = {"gpu-sum": 0, "gpu-sum, saturating": 2}  # by gpusum_overflow
TEXTBOOK = ["2D grid, 2D blocks", "2D grid, 1D blocks", "1D grid, 1D blocks"]

Launch = Callable[[], object]


class Matrices(ctypes.Structure):
    """As struct matrices in kernel_bench.cu."""

    _fields_ = (
        ("type", ctypes.c_char_p),
        ("a", ctypes.c_void_p),
        ("b", ctypes.c_void_p),
        ("out", ctypes.c_void_p),
        ("rows", ctypes.c_uint),
        ("columns", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
    )


def call(library: ctypes.CDLL, name: str, matrices: Matrices, *arguments: object) -> None:
    function = getattr(library, name)
    function.restype = ctypes.c_char_p
    if error := function(ctypes.byref(matrices), *arguments):
        sys.exit(f"{name} failed: {error.decode()}")


def rate(launch: Launch) -> float:
    """GB/s. The first launch keeps the GPU busy while the host enqueues the timed ones."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    launch()
    start.record()
    for _ in range(LAUNCHES):
        launch()
    end.record()
    end.synchronize()
    return 3 * BYTES * LAUNCHES / float(start.elapsed_time(end)) / 1e6


def measure(library: ctypes.CDLL, name: str, memory: torch.Tensor) -> dict[str, float]:
    """The median rate of each contender on one type."""
    a, b, out = memory.view(TYPES[name])
    bad = torch.zeros(2, dtype=torch.int64, device=memory.device)
    pointers = a.data_ptr(), b.data_ptr(), out.data_ptr()
    stream = torch.cuda.current_stream().cuda_stream
    matrices = Matrices(name.encode(), *pointers, ROWS, len(a) // ROWS, stream)

    launches: dict[str, Launch] = {"torch.add": partial(torch.add, a, b, out=out)}
    for title, overflow in OURS.items():
        arguments = overflow, ctypes.c_void_p(bad.data_ptr())
        launches[title] = partial(call, library, "add_ours", matrices, *arguments)
    for way, title in enumerate(TEXTBOOK):
        launches[title] = partial(call, library, "add_textbook", matrices, way)

    expected = torch.add(a, b).view(torch.uint8)
    for title, launch in launches.items():
        memory[2].fill_(0xFF)
        launch()
        if not torch.equal(memory[2], expected) or bad.any():
            sys.exit(f"{title} gave a wrong sum of {name}")

    rounds = [{title: rate(launch) for title, launch in launches.items()} for _ in range(ROUNDS)]
    return {title: statistics.median(rates[title] for rates in rounds) for title in launches}


def main() -> None:
    path = BUILD / "lib" / "libkernel_bench.so"
    if not path.exists():
        sys.exit(f"{path} is missing: this build has no CUDA")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    library = ctypes.CDLL(str(path))

    # Two operands and the result. With bytes under 64, no integer overflows and no float is NaN.
    torch.manual_seed(0)
    memory = torch.randint(64, (3, BYTES), dtype=torch.uint8, device="cuda")

    titles = ["torch.add", *OURS, *TEXTBOOK]
    table = Table(
        f"The kernel alone on {torch.cuda.get_device_name()}: GB/s for a pair of 1 GiB",
        ["Type", *titles, "gpu-sum against torch.add"],
    )
    for name in TYPES:
        rates = measure(library, name, memory)
        percent = 100 * rates["gpu-sum"] / rates["torch.add"]
        verdict = f"{percent:.1f}%" + ("" if percent >= TARGET else f" **(under {TARGET}%)**")
        row: list[Cell] = [name, *(Figure(rates[title]) for title in titles), verdict]
        table.rows.append(row)
    print(table)
    print("PyTorch does not add u16, u32 or u64: its figures there are for the signed type.")


if __name__ == "__main__":
    main()
