"""Arrays that are on the GPU already. gpu_arrays.py ENDPOINT PROCESSES BYTES... does the timing,
and prints a line of JSON for each figure.

The same processes all-reduce the same CUDA tensors through gpu-sum and through gloo. A round starts
at a barrier, and lasts until the slowest process's GPU has the sum. Every result is checked.
"""

import importlib.util
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from collective_peers import Process, fork_all, is_timed_enough, make_lines
from programs import PYTHON_PATH, need_gpu, python_environment, run, start_worker
from report import KIB, MIB, CannotRun, Figure, Plan, Results, Targets, size_text

PAIRS = 200


def targets(plan: Plan) -> Results:
    need_gpu()
    if not PYTHON_PATH.exists() or not importlib.util.find_spec("torch"):
        raise CannotRun("it needs the Python package and PyTorch")
    sizes = [size for size in (4 * KIB, 64 * KIB, MIB, 4 * MIB, 16 * MIB) if size < plan.large]
    sizes.append(plan.large)
    env = python_environment()
    with start_worker() as worker:
        done = run(sys.executable, __file__, worker.ipc, plan.processes, *sizes, env=env)
    rows = map(json.loads, done.stdout.splitlines())
    seconds = {(row["name"], row["bytes"]): row["seconds"] for row in rows}

    table = Targets(f"CUDA tensors of float32, and {plan.processes} processes on one GPU")
    for size in sizes:
        ours, gloo = (Figure(seconds[name, size] * 1e6, "µs") for name in ("gpu-sum", "gloo"))
        goal = 30 if size == plan.large else 1
        table.at_least(f"All-reduce of {size_text(size)}", ours, "gloo", gloo, goal)
    rate = Figure(3 * plan.large / seconds["pair", plan.large] / 1e9, "GB/s")
    table.reaches(f"A pair of {size_text(plan.large)} in GPU blocks", rate, 1500)
    yield table


def report(name: str, size: int, times: list[float]) -> None:
    row = {"name": name, "bytes": size, "seconds": statistics.median(times[1:])}
    print(json.dumps(row), flush=True)


def pattern_of(size: int) -> Any:
    """Its sums are exact in any order."""
    import torch

    return (torch.arange(size // 4, device="cuda") % 999).float()


def time_all_reduce(process: Process, name: str, reduce: Callable[[Any], Any], size: int) -> None:
    import torch

    pattern = pattern_of(size)
    tensor = torch.empty_like(pattern)
    times: list[float] = []
    while not is_timed_enough(times):
        torch.mul(pattern, process.rank + 1, out=tensor)
        torch.cuda.synchronize()
        process.barrier()
        start = time.perf_counter_ns()
        reduce(tensor)
        torch.cuda.synchronize()
        times.append(process.slowest(time.perf_counter_ns() - start))
    if not torch.equal(tensor, pattern * sum(range(process.size + 1))):
        raise RuntimeError(f"{name} gave a wrong sum")
    if process.rank == 0:
        report(name, size, times)


def time_pair(client: Any, size: int) -> None:
    import torch

    a, b, out = (client.empty(size // 4, torch.float32, "cuda") for _ in range(3))
    torch.mul(a.copy_(pattern_of(size)), 2, out=b)
    times = []
    for _ in range(PAIRS):
        start = time.perf_counter()
        client.add(a, b, out)
        times.append(time.perf_counter() - start)
    if not torch.equal(out, 3 * a):
        raise RuntimeError("the pair has a wrong sum")
    report("pair", size, times)


def main() -> None:
    from torch import distributed  # once, before the forks

    import gpusum

    endpoint, processes, sizes = sys.argv[1], int(sys.argv[2]), list(map(int, sys.argv[3:]))

    def take_part(process: Process) -> None:
        store = f"file://{process.folder}/store"
        distributed.init_process_group("gloo", store, rank=process.rank, world_size=process.size)
        client = gpusum.connect(endpoint, timeout=60)
        group = client.group("bench", process.rank, process.size)
        for size in sizes:
            time_all_reduce(process, "gpu-sum", group.all_reduce, size)
            time_all_reduce(process, "gloo", distributed.all_reduce, size)
        process.barrier()
        if process.rank == 0:
            time_pair(client, sizes[-1])
        distributed.barrier()  # a process that ends meanwhile would hold up the GPU

    with tempfile.TemporaryDirectory() as folder:
        make_lines(Path(folder), processes)
        fork_all(Path(folder), take_part, processes)


if __name__ == "__main__":
    main()
