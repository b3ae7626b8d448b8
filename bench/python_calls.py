"""The Python package beside C, a state dict beside a flat array, and training beside gloo.

Both sides of a comparison work on the same arrays in one process, and take turns.
"""

import ctypes
import functools
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from programs import (
    BUILD,
    HERE,
    PYTHON_PATH,
    free_port,
    has_gpu,
    python_environment,
    run,
    start_worker,
)
from report import KIB, MIB, CannotRun, Figure, Plan, Results, Table, Targets, size_text, verdict

if not PYTHON_PATH.exists():
    raise CannotRun("the build has no Python package")
sys.path.insert(0, str(PYTHON_PATH))

import gpusum

TURNS, RANKS, TENSORS = 15, 4, 1000
HAS_TORCH = bool(importlib.util.find_spec("torch"))
NO_SAVING = {"save": False}

Loop = Callable[[int], object]  # makes that many calls


class CClient:
    """A client of libgpusum, whose loops are in c_loops.c."""

    def __init__(self, endpoint: str) -> None:
        self.library = ctypes.CDLL(str(BUILD / "lib/libc_loops.so"))
        self.handle = ctypes.c_void_p()
        self.call("gpusum_connect", ctypes.byref(self.handle), endpoint.encode(), None, None)

    def call(self, function: str, *args: object) -> None:
        if status := getattr(self.library, function)(*args):
            raise RuntimeError(f"{function} failed with status {status}")

    def open(self, function: str, name: str, *args: int) -> ctypes.c_void_p:
        opened = ctypes.c_void_p()
        self.call(function, self.handle, name.encode(), *args, ctypes.byref(opened), None)
        return opened

    def loop(self, function: str, handle: ctypes.c_void_p, *arrays: Any) -> Loop:
        addresses = (ctypes.c_void_p * 3)(*(array.ctypes.data for array in arrays))
        count = ctypes.c_size_t(arrays[0].size)
        return functools.partial(self.call, function, handle, addresses, count)

    def close(self) -> None:
        self.library.gpusum_close(self.handle)


def python_loop(function: Callable[..., object], *args: object) -> Loop:
    def loop(times: int) -> None:
        for _ in range(times):
            function(*args)

    return loop


def take_turns(loops: Sequence[Loop], size: int, plan: Plan) -> list[Figure]:
    """The median time of a call in each loop. Every rank must make as many calls, so that number
    comes from a guess at the speed."""
    times = max(1, int(plan.seconds / 80 / (10e-6 + size / 10e9)))
    found: list[list[float]] = [[] for _ in loops]
    for _ in range(1 + TURNS):
        for loop, seconds in zip(loops, found, strict=True):
            loop(1)  # so that its lanes are awake, and those of the last loop fall asleep
            start = time.perf_counter()
            loop(times)
            seconds.append((time.perf_counter() - start) / times)
    return [Figure(1e6 * statistics.median(seconds[1:]), "µs") for seconds in found]


def check(right: Any, what: str) -> None:
    if not np.all(right):
        raise RuntimeError(f"{what} gave a wrong result")


def in_each_kind(*arrays: Any) -> list[Sequence[Any]]:
    """As NumPy's arrays, and as PyTorch's tensors in the same memory."""
    if not HAS_TORCH:
        return [arrays]
    import torch

    return [arrays, [torch.from_numpy(array) for array in arrays]]


def time_pair(c: CClient, client: gpusum.Client, size: int, plan: Plan) -> list[Figure]:
    arrays = [np.full(size // 4, value, np.float32) for value in (1, 2, 0)]
    loops = [python_loop(client.add, *each) for each in in_each_kind(*arrays)]
    loops[0](1)
    check(arrays[2] == 3, "add")
    return take_turns([c.loop("loop_add", c.handle, *arrays), *loops], size, plan)


def time_push(c: CClient, client: gpusum.Client, size: int, plan: Plan) -> list[Figure]:
    x, total = np.full(size // 4, 3, np.float32), client.create_total("push")
    loops = [c.loop("loop_push", c.open("gpusum_total_open", total.name), x)]
    loops += [python_loop(total.push, *each) for each in in_each_kind(x)]
    figures = take_turns(loops, size, plan)
    check(total.pull(mean=True, kind="numpy") == 3, "push")
    total.drop()
    return figures


def time_rank(endpoint: str, sizes: list[int], plan: Plan, rank: int) -> list[list[Figure]]:
    in_each_kind()  # PyTorch is slow to import, so that comes before joining
    c, figures = CClient(endpoint), []
    with gpusum.connect(endpoint, timeout=120) as client:
        group = client.group("python", rank, RANKS)
        c_group = c.open("gpusum_group_join", "c", rank, RANKS)
        for size in sizes:
            x = np.full(size // 4, rank, np.float32)
            loops = [python_loop(group.all_reduce, each, True) for (each,) in in_each_kind(x)]
            figures.append(take_turns([c.loop("loop_all_reduce", c_group, x), *loops], size, plan))
            check(x == (RANKS - 1) / 2, "all_reduce")
    c.close()
    return figures


def row(work: str, size: int, figures: list[Figure]) -> list[Any]:
    c, *kinds = figures
    cells: list[Any] = [f"{work}, {size_text(size)}", c]
    for ours in kinds:
        extra = ours.value - c.value
        if size < MIB:
            cells += [ours, verdict(f"{extra:+.1f} µs, at most 3", extra <= 3)]
        else:
            cells += [ours, verdict(f"{extra / c.value:+.1%}, at most 5%", extra <= c.value / 20)]
    return cells


def beside_c(plan: Plan) -> Results:
    sizes = [4 * KIB, MIB, plan.large // 4]
    columns = ["Work", "C", "NumPy", "Over C", *(["PyTorch", "Over C"] * HAS_TORCH)]
    table = Table("A call from Python beside one from C", columns)
    with start_worker(totals=NO_SAVING) as worker:
        c = CClient(worker.tcp)
        with gpusum.connect(worker.tcp) as client:
            for work, measure in ("Pair", time_pair), ("Push", time_push):
                table.rows += [row(work, size, measure(c, client, size, plan)) for size in sizes]
        c.close()
        with ProcessPoolExecutor(RANKS, get_context("spawn")) as pool:
            first, *_ = pool.map(
                functools.partial(time_rank, worker.tcp, sizes, plan), range(RANKS)
            )
    table.rows += map(functools.partial(row, f"All-reduce of {RANKS}"), sizes, first)
    yield table


def state_dict(plan: Plan) -> Results:
    targets = Targets(f"A push of {TENSORS:,} tensors beside one of a flat array")
    with start_worker(totals=NO_SAVING) as worker, gpusum.connect(worker.tcp) as client:
        for size in plan.large, plan.shared:
            flat = np.full((TENSORS, size // 4 // TENSORS), 3, np.float32)
            values = [flat] + [
                {f"encoder.layers.{index}.weight": x for index, x in enumerate(tensors)}
                for tensors in in_each_kind(*flat)
            ]
            totals = [client.create_total(f"total-{index}") for index in range(len(values))]
            loops = [python_loop(total.push, x) for total, x in zip(totals, values, strict=True)]
            reference, *figures = take_turns(loops, size, plan)
            for kind, ours, total in zip(["NumPy", "PyTorch"], figures, totals[1:], strict=False):
                check([x.min() == x.max() == 3 for x in total.pull(mean=True).values()], "push")
                targets.at_least(f"{size_text(size)}, {kind}", ours, "flat", reference, 1 / 1.2)
            for total in totals:
                total.drop()
    yield targets


def training(plan: Plan) -> Results:
    if not HAS_TORCH:
        raise CannotRun("PyTorch is not installed")
    device, width = "cuda" if has_gpu() else "cpu", int((plan.large / 64) ** 0.5)
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    example = [
        HERE.parent / "client/examples/train_ddp.py",
        f"--device={device}",
        f"--width={width}",
    ]
    report = json.loads(run(sys.executable, *torchrun, *example, env=python_environment()).stdout)
    steps = [Figure(report[name]["step_ms"], "ms") for name in ("gpusum", "gloo")]
    yield Table(
        f"A step of DistributedDataParallel, {RANKS} ranks on {device}",
        ["Parameters", "gpu-sum", "gloo", "Largest difference of the trained models"],
        [[Figure(report["parameters"]), *steps, Figure(report["largest_difference"])]],
    )
