"""All-reduces and pushes among processes, beside MPI, gloo, a parameter server and a script."""

import functools
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from programs import (
    BIN,
    HERE,
    LOCAL,
    SHARED_BLOCKS,
    TCP,
    Route,
    Row,
    WorkerProcess,
    bench,
    has_gpu,
    repeating,
    run,
    start_worker,
    worker_info,
)
from report import KIB, MIB, Figure, Plan, Results, Table, Targets, size_text
from shared_memory import bench_shared, link_meter

# What each needs.
PEERS = {"mpi": "mpi4py", "gloo": "torch", "rpc": "torch", "script": "numpy"}
LIBRARIES = "mpi", "gloo"
Times = dict[str, dict[str, tuple[str, Figure]]]  # by work and peer: its name, and its time


def is_installed(peer: str) -> bool:
    launches = peer != "mpi" or shutil.which("mpiexec")
    return bool(launches and importlib.util.find_spec(PEERS[peer]))


def sizes_of(plan: Plan) -> list[int]:
    return [4 * KIB, MIB, plan.large // 4, plan.large]


@functools.cache
def peer_times(plan: Plan) -> Times:
    """For both sections, so that each peer starts once."""
    to_one = f"one:{plan.large}"
    works = [*(f"all:{size}" for size in sizes_of(plan)), to_one]
    times: Times = {work: {} for work in works}
    for peer in filter(is_installed, PEERS):
        words = peer, plan.processes, *([to_one] if peer == "rpc" else works)
        for line in run(sys.executable, HERE / "collective_peers.py", *words).stdout.splitlines():
            row = json.loads(line)
            times[row["work"]][peer] = row["name"], Figure(row["seconds"] * 1e6, "µs")
    return times


def compare(
    targets: Targets,
    work: str,
    ours: Row,
    theirs: dict[str, tuple[str, Figure]],
    *peers: str,
    by: float,
) -> None:
    """With the best of these peers, unless one is missing."""
    if all(peer in theirs for peer in peers):
        name, time = min((theirs[peer] for peer in peers), key=lambda found: found[1].value)
        targets.at_least(work, ours.p50, name, time, by)
    else:
        targets.rows.append([work, ours.p50, " or ".join(peers), "not installed", "", "skipped"])


def peer_table(title: str, times: Times, works: dict[str, str]) -> Table:
    names = {peer: name for work in works.values() for peer, (name, _) in times[work].items()}
    table = Table(title, ["Work", *names.values()])
    for text, work in works.items():
        table.rows.append([text, *(times[work][peer][1] for peer in names)])
    return table


def groups(plan: Plan) -> Results:
    """All-reduce of float32, beside MPI, gloo and a script; then other ranks and types."""
    times, (small, medium, quarter, large) = peer_times(plan), sizes_of(plan)
    works = {size_text(size): f"all:{size}" for size in sizes_of(plan)}
    yield peer_table(f"The peers' all-reduce, {plan.processes} processes", times, works)
    targets = Targets(f"Targets of all-reduce, {plan.processes} processes")

    def reduce(worker: WorkerProcess, route: Route, size: int, **options: object) -> Row:
        return bench(
            worker, route, size, plan.seconds / 2, **{"all_reduce": plan.processes} | options
        )

    def add(row: Row, how: str, *peers: str, by: float) -> None:
        work = f"{size_text(row.size)}, {how}"
        compare(targets, work, row, times[f"all:{row.size}"], *peers, by=by)

    others = Table("Other all-reduces in ordinary memory", ["Work", "Time", "Rate"])
    with start_worker() as worker:
        for size, ratio in (large, 2.5), (quarter, 2):
            add(reduce(worker, LOCAL, size), "ordinary memory", *LIBRARIES, by=ratio)
        for size, ratio in (medium, 1), (small, 0.67):
            add(reduce(worker, LOCAL, size), "ordinary memory", "mpi", by=ratio)
        add(reduce(worker, TCP, large), "socket", "gloo", by=1)
        shared = bench_shared(worker, large, plan.seconds / 2, all_reduce=plan.processes)
        add(shared.row, "shared blocks", *LIBRARIES, by=4)
        cores = Figure(shared.worker_cores)
        targets.at_most("The worker's busy cores for that", cores, "the goal", Figure(2))
        for ranks, dtype in (2, "f32"), (plan.most_processes, "f32"), (plan.processes, "bf16"):
            for size in small, large // 16:
                row = reduce(worker, LOCAL, size, all_reduce=ranks, dtype=dtype)
                others.rows.append(
                    [f"{ranks} ranks, {size_text(size)} of {dtype}", row.p50, row.rate]
                )
    if has_gpu():
        with start_worker(devices=["cuda:0", "cpu"]) as worker:
            add(
                reduce(worker, SHARED_BLOCKS, large), "shared blocks, GPU and CPU", *LIBRARIES, by=6
            )
    yield targets
    yield others
    if has_gpu():
        with link_meter(large) as measure_link:
            both_ways = Figure(measure_link()["both_ways"], "GB/s")
        yield f"In shared blocks that is {shared.row.rate}. The link carries {both_ways} both ways."


def peak_memory(model: Path, contributors: int) -> Figure:
    """Of a new worker, to which they all push at once: on the device, and its own on the host."""
    peak = 0

    def sample() -> None:
        nonlocal peak
        info = worker_info(worker)
        on_gpu = info["totals"]["memory"]["used"] * has_gpu()
        peak = max(peak, on_gpu + info["resident_memory"]["used"])

    with start_worker() as worker:
        total = [str(BIN / "gpu-sum"), "total", f"--endpoint={worker.tcp}", "--timeout=120"]
        run(*total, "create", "round")
        with repeating(sample, 0.1):
            commands = (
                [*total, "push", "round", str(model), f"--as={i}"] for i in range(contributors)
            )
            if any([pusher.wait() for pusher in list(map(subprocess.Popen, commands))]):
                raise RuntimeError("a push failed")
        mean = model.with_name("mean.npy")
        run(*total, "pull", "round", "--mean", "-o", mean, f"--wait={contributors}", "--deadline=1")
        if not np.array_equal(np.load(mean), np.load(model)):
            raise RuntimeError("the mean is wrong")
    return Figure(peak / MIB, "MiB")


def totals(plan: Plan) -> Results:
    """Pushes beside gloo's reduce and a parameter server; frames; many contributors."""
    times, large, seconds = peer_times(plan), plan.large, plan.seconds / 2
    theirs, work = times[f"one:{large}"], f"{plan.processes} pushes of {size_text(large)}"
    yield peer_table("The peers, when one process gets the sum", times, {work: f"one:{large}"})
    targets, others = Targets("Targets of totals"), Table("One pusher", ["Work", "Time", "Rate"])
    with start_worker() as worker:
        ordinary, socket, shared = (
            bench(worker, route, large, seconds, push=plan.processes)
            for route in (LOCAL, TCP, SHARED_BLOCKS)
        )
        compare(targets, f"{work}, ordinary memory", ordinary, theirs, "gloo", by=2.5)
        compare(targets, f"{work}, socket", socket, theirs, "rpc", by=5)
        stream = {"push": 1, "dtype": "u16", "batch": plan.batch // 100}
        frames = bench(worker, SHARED_BLOCKS, 2 * MIB, seconds, **stream)
        targets.reaches("2 MiB u16 frames from a shared block", frames.sums, 15_000)
        for size, dtype in (
            (4 * KIB, "f32"),
            (MIB, "f32"),
            (large // 4, "f32"),
            (large // 4, "bf16"),
        ):
            row = bench(worker, LOCAL, size, seconds / 2, push=1, dtype=dtype)
            others.rows.append([f"{size_text(size)} of {dtype}", row.p50, row.rate])
    if has_gpu():
        with link_meter(large) as measure_link:
            h2d = Figure(measure_link()["h2d"], "GB/s")
        targets.at_least(f"{work}, shared blocks", shared.rate, "pinned H2D", h2d, 0.9)
    yield targets
    yield others

    with tempfile.TemporaryDirectory() as folder:
        model, size = Path(folder) / "model.npy", large * 100 // 256
        np.save(model, np.random.default_rng(1).standard_normal(size // 4, np.float32))
        few = plan.contributors // 20
        base, peak = (peak_memory(model, count) for count in (few, plan.contributors))
    targets = Targets(f"The worker's peak memory, with a model of {size_text(size)}")
    limit = Figure(1.1 * base.value, base.unit)
    targets.at_most(f"{plan.contributors:,} contributors", peak, f"that for {few}, and 10%", limit)
    yield targets
