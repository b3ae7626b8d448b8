"""Sums over TCP on loopback, beside the peers."""

import contextlib
import os
from collections.abc import Iterator

import peers
from peer_services import NUMPY_SERVICE, PEERS
from peers import Timings
from programs import Row, bench, bench_rows, start_worker
from report import KIB, MIB, CannotRun, Cell, Figure, Plan, Results, Table, Targets, size_text

SMALL, MEDIUM = 4 * KIB, MIB
CLIENTS = 16


def measure_ours(endpoint: str, plan: Plan) -> dict[str, Row]:
    """By the name of the work: the three sizes, the batch, and the many clients."""
    rows = bench_rows(endpoint, [SMALL, MEDIUM, plan.large], plan.seconds)
    return {f"{size_text(row.size)} pair": row for row in rows} | {
        f"Batch of {plan.batch:,} pairs of 4 KiB": bench(
            endpoint, SMALL, plan.seconds, batch=plan.batch
        ),
        f"{CLIENTS} clients, a 4 KiB pair each": bench(
            endpoint, SMALL, plan.seconds, clients=CLIENTS
        ),
    }


def our_table(ours: dict[str, Row]) -> Table:
    return Table(
        "gpu-sum over TCP, float32",
        ["Work", "Rate", "Sums", "p50", "p99", "Added by"],
        [[work, r.rate, r.sums, r.p50, r.p99, r.added_by] for work, r in ours.items()],
    )


def peer_table(large: int, ours: list[Row], local: list[Row], found: dict[str, Timings]) -> Table:
    def own_row(name: str, rows: list[Row]) -> list[Cell]:
        return [name, rows[0].p50, rows[1].p50, rows[2].rate, "", ""]

    def peer_row(name: str, t: Timings) -> list[Cell]:
        whole: Cell = t.rate(large) if large in t.plain else "too large"
        striped: list[Cell] = [t.striped_rate(large), t.striped[1]] if t.striped else ["", ""]
        return [name, t.latency(SMALL), t.latency(MEDIUM), whole, *striped]

    return Table(
        "Beside the peers, one float32 pair at a time",
        ["", "4 KiB", "1 MiB", size_text(large), "Striped by hand", "Best striping"],
        [
            own_row("gpu-sum", ours),
            *(peer_row(name, timings) for name, timings in found.items()),
            own_row("No service: our CPU add on one thread", local),
        ],
    )


def target_table(ours: dict[str, Row], found: dict[str, Timings]) -> Table:
    small, medium, large, batch, clients = ours.items()
    services = {name: timings for name, timings in found.items() if PEERS[name].server}
    on_gpu = [name for name in services if PEERS[name].needs_gpu]
    targets = Targets("Targets over TCP")

    work, row = large
    if services:
        best = max(services, key=lambda name: services[name].rate(row.size).value)
        targets.at_least(work, row.rate, f"{best} as it comes", services[best].rate(row.size), 8)
        best = max(services, key=lambda name: services[name].striped_rate(row.size).value)
        striped = services[best].striped_rate(row.size)
        for ratio in 1.6, 2:
            targets.at_least(work, row.rate, f"{best}, striped", striped, ratio)
    for work, row in medium, small:
        latencies = {name: timings.latency(row.size) for name, timings in services.items()}
        if on_gpu:
            _, best = min((latencies[name].value, name) for name in on_gpu)
            targets.at_least(work, row.p50, best, latencies[best], 2)
        if NUMPY_SERVICE in services:
            targets.at_least(work, row.p50, NUMPY_SERVICE, latencies[NUMPY_SERVICE], 1)
    for (work, row), goal in (batch, 1_000_000), (clients, 100_000):
        targets.at_least(work, row.sums, "the goal", Figure(goal, "sums/s"), 1)
    return targets


def alone(plan: Plan) -> Results:
    """Our figures over TCP, without the wait for the peers."""
    with start_worker() as worker:
        yield our_table(measure_ours(worker.tcp, plan))


def beside_peers(plan: Plan) -> Results:
    """Our figures over TCP, the peers' and a local add's."""
    sizes = [SMALL, MEDIUM, plan.large]
    with start_worker() as worker:
        ours = measure_ours(worker.tcp, plan)
        yield our_table(ours)
        found = yield from peers.measure(PEERS, worker, sizes, plan.seconds / 4, stripe=True)
    local = bench_rows(None, sizes, plan.seconds / 4)
    yield peer_table(plan.large, list(ours.values()), local, found)
    yield target_table(ours, found)


@contextlib.contextmanager
def confined_to(count: int) -> Iterator[None]:
    """As taskset does, for every program started meanwhile."""
    cores = os.sched_getaffinity(0)
    if len(cores) < count:
        raise CannotRun(f"this host has fewer than {count} cores")
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def two_cores(plan: Plan) -> Results:
    """Client and worker on the same two cores, with no GPU."""
    with confined_to(2), start_worker(devices=["cpu"]) as worker:
        tcp = bench(worker.tcp, plan.large, plan.seconds).rate
        shared = bench(worker.ipc, plan.large, plan.seconds, shared=True).rate
        found = yield from peers.measure(
            [NUMPY_SERVICE], worker, [plan.large], plan.seconds, stripe=False
        )
    work = f"{size_text(plan.large)} pair"
    targets = Targets("Targets on two cores with no GPU")
    for name, timings in found.items():
        targets.at_least(f"{work}, TCP", tcp, f"{name} as it comes", timings.rate(plan.large), 2)
    targets.at_least(f"{work}, shared memory", shared, "our own TCP", tcp, 3)
    yield targets
