"""Times `gpu-sum add` on cached files beside the scripts that people would write instead.

Our time is the whole process's. A script's leaves out Python's start and its imports, and so does
its memory. Each run writes a new file, times are medians, and every contender's result is checked.
The files go in $TMPDIR, which needs room for five of them.
"""

import importlib.util
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import DTypeLike, NDArray

from programs import (
    BIN,
    DEFAULT_PORT,
    HERE,
    LOCAL,
    TCP,
    Route,
    WorkerProcess,
    bytes_added,
    default_port_closed,
    run,
    start_worker,
)
from report import KIB, MIB, Cell, Failure, Figure, Plan, Results, Table, at_least, size_text

Array = NDArray[Any]
TENSOR_BYTES = 16 * MIB
FRAMES = 10_000
RUNS = 3

NO_WORKER = "gpu-sum, no worker"
DEFAULT_ENDPOINT = "gpu-sum, a worker on the default endpoint"
SOCKET = "gpu-sum, TCP socket"


@dataclass(frozen=True)
class Case:
    title: str
    inputs: list[Path]
    options: list[str]
    script: str  # in file_contenders.py
    is_right: Callable[[Path], bool]


def blocks(number: int, size: int, dtype: DTypeLike) -> list[Array]:
    """Random numbers with 8 bits each, so that every way of summing them gives the same bits."""
    rng, count = np.random.default_rng(0), min(size, TENSOR_BYTES) // np.dtype(dtype).itemsize
    return [(rng.integers(-128, 128, count) / 128).astype(dtype) for _ in range(number)]


def spread(block: Array, size: int) -> Iterator[Array]:
    """Enough copies to fill `size`, each turned by another amount: quicker than random numbers."""
    return (np.roll(block, turn) for turn in range(size // block.nbytes))


def arrays(folder: Path, size: int, order: str = "C") -> Case:
    def matrix(block: Array) -> Array:
        flat = np.concatenate(list(spread(block, size)))
        return flat.reshape(-1, min(16384, flat.size // 16))

    a, b = blocks(2, size, np.float32)
    inputs = [folder / "a.npy", folder / "b.npy"]
    np.save(inputs[0], matrix(a))
    np.save(inputs[1], matrix(b) if order == "C" else np.asfortranarray(matrix(b)))

    def is_right(out: Path) -> bool:
        result = np.load(out, mmap_mode="r").reshape(-1, a.size)
        return all(np.array_equal(*pair) for pair in zip(result, spread(a + b, size), strict=True))

    title = f"Two {size_text(size)} f32 .npy" + (", C and Fortran" if order == "F" else "")
    return Case(title, inputs, [], "NumPy", is_right)


def checkpoints(folder: Path, size: int, name: str, dtype: DTypeLike) -> Case:
    def model(block: Array) -> dict[str, Array]:
        return {f"layer.{i}": x.reshape(-1, 1024) for i, x in enumerate(spread(block, size))}

    parts = blocks(4, size, dtype)
    inputs = [folder / f"{number}.safetensors" for number in range(len(parts))]
    for path, part in zip(inputs, parts, strict=True):
        safetensors.numpy.save_file(model(part), path)
    reference = model(np.mean(parts, 0, np.float64).astype(dtype))

    def is_right(out: Path) -> bool:
        with safetensors.safe_open(out, "np") as result:
            return sorted(result.keys()) == sorted(reference) and all(
                np.array_equal(result.get_tensor(key).view(np.uint8), tensor.view(np.uint8))
                for key, tensor in reference.items()
            )

    title = f"Mean of four {size_text(size)} {name} checkpoints"
    return Case(title, inputs, ["--mean"], "PyTorch", is_right)


def stack(folder: Path, size: int, dtype: DTypeLike) -> Case:
    """The numbers are small integers, so that every way of summing them gives the same bits."""
    side = 1 << round(math.log2(size / FRAMES / np.dtype(dtype).itemsize) / 2)
    some = np.random.default_rng(0).integers(0, 1000, (100, side, side)).astype(dtype)
    path = folder / "frames.npy"
    np.save(path, np.tile(some, (FRAMES // len(some), 1, 1)))
    total = some.sum(0, np.int64) * (FRAMES // len(some))

    def is_right(out: Path) -> bool:
        return np.array_equal(np.load(out), total)

    title = f"A stack of {FRAMES:,} {some.dtype} frames of {side} x {side}"
    options = ["--stack"] + ["--out-dtype=u32"] * (some.dtype == np.uint16)
    return Case(title, [path], options, "NumPy on a memory map", is_right)


@dataclass(frozen=True)
class Cost:
    time: Figure
    memory: Figure  # the peak


def measure(case: Case, contender: str, *words: object, env: dict[str, str] | None = None) -> Cost:
    out = case.inputs[0].with_stem("out")
    script = HERE / "file_contenders.py"
    report = json.loads(run(sys.executable, script, contender, RUNS, out, *words, env=env).stdout)
    if not case.is_right(out):
        raise RuntimeError("the result is wrong")
    out.unlink()
    seconds = statistics.median(report["seconds"])
    return Cost(Figure(seconds * 1000, "ms"), Figure(report["memory"] / MIB, "MiB"))


def command(case: Case, route: Route, *options: str) -> Cost:
    words = BIN / "gpu-sum", "add", *case.inputs, *case.options, *options
    return measure(case, "command", *words, env=route.environment())


def with_no_worker(case: Case) -> Cost:
    with default_port_closed():
        return command(case, LOCAL)


def through(worker: WorkerProcess, case: Case, route: Route, *options: str) -> Cost:
    """The command can also sum by itself, so this checks that the worker did."""
    before, cost = bytes_added(worker), command(case, route, *options)
    if bytes_added(worker) == before:
        raise RuntimeError("the worker added nothing")
    return cost


def compare(case: Case, targets: dict[str, float]) -> Results:
    """`targets` are speed-ups over the script, by contender."""
    costs: dict[str, Cost] = {}

    def attempt(name: str, measurement: Callable[[], Cost]) -> Results:
        try:
            costs[name] = measurement()
        except RuntimeError as error:
            yield Failure(f"{case.title}: {name} failed: {error}")

    if case.script == "PyTorch" and not importlib.util.find_spec("torch"):
        yield "Skipped PyTorch: the Python package torch is not installed."
    else:
        yield from attempt(case.script, lambda: measure(case, case.script, *case.inputs))
    yield from attempt(NO_WORKER, lambda: with_no_worker(case))
    with start_worker(port=DEFAULT_PORT) as worker:
        yield from attempt(DEFAULT_ENDPOINT, lambda: through(worker, case, LOCAL))
        yield from attempt(SOCKET, lambda: through(worker, case, TCP, f"--endpoint={worker.tcp}"))

    script = costs.get(case.script)
    table = Table(case.title, ["Program", "Time", "Peak memory", "Speed-up", "Target"])
    for name, cost in costs.items():
        speed_up: Cell = ""
        target = ""
        if script and cost is not script:
            speed_up = Figure(script.time.value / cost.time.value, "x")
            target = at_least(speed_up.value, targets[name]) if name in targets else ""
        table.rows.append([name, cost.time, cost.memory, speed_up, target])
    yield table


def compare_all(*cases: tuple[Callable[[Path], Case], dict[str, float]]) -> Results:
    """Makes each case's files only when its turn comes."""
    with default_port_closed():
        pass  # fails at once if the port is taken
    for make, targets in cases:
        with tempfile.TemporaryDirectory(prefix="gpusum-") as folder:
            yield from compare(make(Path(folder)), targets)


def main_cases(plan: Plan) -> Results:
    mean = partial(checkpoints, size=plan.shared, name="f32", dtype=np.float32)
    sizes = sorted({min(16 * MIB, plan.shared), plan.shared // 8, plan.shared})
    return compare_all(
        (mean, {NO_WORKER: 2.5, DEFAULT_ENDPOINT: 2.5}),
        *((partial(arrays, size=size), {NO_WORKER: 1.0}) for size in sizes),
    )


def other_cases(plan: Plan) -> Results:
    return compare_all(
        (partial(checkpoints, size=plan.shared, name="bf16", dtype=ml_dtypes.bfloat16), {}),
        (partial(arrays, size=plan.shared // 4, order="F"), {}),
        (partial(arrays, size=4 * KIB), {}),
    )


def stack_cases(plan: Plan) -> Results:
    kinds = (plan.shared, np.uint16), (plan.largest, np.uint16), (2 * plan.shared, np.float32)
    return compare_all(
        *((partial(stack, size=size, dtype=dtype), {NO_WORKER: 2.0}) for size, dtype in kinds)
    )
