"""Other ways for processes to sum their float32 arrays: collective_peers.py PEER PROCESSES WORK...

A work is `all:BYTES` if every process gets the sum, and `one:BYTES` if one does. For each it
prints a line of JSON with the median time of a round. A round starts at a barrier, and lasts as
long as its slowest process. Every result is checked.
"""

import json
import mmap
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
SECONDS, LEAST_ROUNDS, MOST_ROUNDS = 0.3, 3, 500
STRIPE = 1 << 18  # elements that the script adds under one lock


class Process:
    """One of those that take part. They meet in a file, with a cache line for each."""

    def __init__(self, folder: Path, rank: int, size: int) -> None:
        self.folder, self.rank, self.size = folder, rank, size
        self.lines = np.memmap(folder / "lines", np.int64, "r+").data

    def barrier(self) -> None:
        self.lines[8 * self.rank] += 1
        while min(self.lines[::8]) < self.lines[8 * self.rank]:
            os.sched_yield()

    def slowest(self, nanoseconds: int) -> float:
        self.lines[8 * self.rank + 1] = nanoseconds
        self.barrier()
        longest: int = max(self.lines[1::8])
        self.barrier()
        return longest / 1e9


@dataclass
class Peer:
    """`add` takes this process's operand, an array that starts as a copy of it, and whether all get
    the sum. `result` gives the sum afterwards, if that is not left in the second array."""

    name: str
    add: Callable[[Array, Array, bool], object]
    result: Callable[[Array], Array] | None = None


def make_lines(folder: Path, size: int) -> None:
    np.zeros(8 * size, np.int64).tofile(folder / "lines")


def is_timed_enough(times: list[float]) -> bool:
    """The first round is only a warm-up."""
    return len(times) > LEAST_ROUNDS and (sum(times[1:]) >= SECONDS or len(times) >= MOST_ROUNDS)


def time_work(process: Process, peer: Peer, work: str) -> None:
    to_all, count = work.startswith("all:"), int(work.split(":")[1]) // 4
    pattern = np.resize(np.arange(1, 1000, dtype=np.float32), count)  # exact in any order
    operand, out = pattern * (process.rank + 1), np.empty_like(pattern)
    times: list[float] = []
    while not is_timed_enough(times):
        np.copyto(out, operand)
        process.barrier()
        start = time.perf_counter_ns()
        peer.add(operand, out, to_all)
        times.append(process.slowest(time.perf_counter_ns() - start))
    if to_all or process.rank == 0:
        got = peer.result(out) if peer.result and not to_all else out
        if not np.array_equal(got, pattern * sum(range(process.size + 1))):
            raise RuntimeError(f"{peer.name} gave a wrong sum")
    process.barrier()
    if process.rank == 0:
        row = {"name": peer.name, "work": work, "seconds": statistics.median(times[1:])}
        print(json.dumps(row), flush=True)


def mpi(folder: Path, works: list[str]) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD

    def add(operand: Array, out: Array, to_all: bool) -> None:
        (world.Allreduce if to_all else world.Reduce)(operand, out)

    process = Process(folder, world.rank, world.size)
    for work in works:
        time_work(process, Peer(MPI.get_vendor()[0], add), work)


def gloo(process: Process) -> Peer:
    import torch
    from torch import distributed

    store = f"file://{process.folder}/store"
    distributed.init_process_group("gloo", store, rank=process.rank, world_size=process.size)

    def add(operand: Array, out: Array, to_all: bool) -> None:
        tensor = torch.from_numpy(out)
        distributed.all_reduce(tensor) if to_all else distributed.reduce(tensor, 0)

    return Peer("gloo", add)


SERVER: dict[str, Any] = {"pushes": 0, "lock": multiprocessing.Lock()}


def server_add(tensor: Any, size: int) -> None:
    with SERVER["lock"]:
        SERVER["sum"] = SERVER["sum"].add_(tensor) if SERVER["pushes"] % size else tensor
        SERVER["pushes"] += 1


def server_sum() -> Any:
    return SERVER["sum"]


def parameter_server(process: Process) -> Peer:
    """The process after the last is the server. It only takes pushes."""
    import torch
    from torch.distributed import rpc

    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{process.folder}/store")
    server, size = str(process.size), process.size
    rpc.init_rpc(
        str(process.rank), rank=process.rank, world_size=size + 1, rpc_backend_options=options
    )
    if process.rank == size:
        torch.set_num_threads(size)
        time.sleep(3600)
    return Peer(
        "RPC parameter server",
        lambda operand, *_: rpc.rpc_sync(server, server_add, (torch.from_numpy(operand), size)),
        lambda _: rpc.rpc_sync(server, server_sum).numpy(),
    )


def script(most_bytes: int) -> Callable[[Process], Peer]:
    """NumPy on shared memory, in float32, with no checks. Each process starts at another stripe."""
    sums = np.frombuffer(mmap.mmap(-1, most_bytes), np.float32)
    stripes = -(-sums.size // STRIPE)
    visits = np.frombuffer(mmap.mmap(-1, 8 * stripes), np.int64)
    locks = [multiprocessing.Lock() for _ in range(stripes)]

    def start(process: Process) -> Peer:
        def add(operand: Array, out: Array, to_all: bool) -> None:
            length = min(STRIPE, max(operand.size // process.size, 1 << 15))
            used = -(-operand.size // length)
            for turn in range(used):
                stripe = (turn + process.rank * used // process.size) % used
                part = slice(stripe * length, min((stripe + 1) * length, operand.size))
                with locks[stripe % stripes]:
                    if visits[stripe] % process.size:
                        sums[part] += operand[part]
                    else:
                        sums[part] = operand[part]
                    visits[stripe] += 1
            if to_all:
                process.barrier()
                out[:] = sums[: out.size]

        return Peer("A NumPy script", add, lambda out: sums[: out.size])

    return start


def fork_all(folder: Path, main: Callable[[Process], None], size: int, servers: int = 0) -> None:
    """Exits once the first `size` processes have."""

    def run(rank: int) -> None:
        main(Process(folder, rank, size))
        os._exit(0)

    context = multiprocessing.get_context("fork")
    count = size + servers
    children = [context.Process(target=run, args=[rank], daemon=True) for rank in range(count)]
    for child in children:
        child.start()
    while any(child.exitcode is None for child in children[:size]):
        if any(child.exitcode for child in children):
            sys.exit("a process failed")
        time.sleep(0.05)
    sys.exit(any(child.exitcode for child in children))


def time_peer(folder: Path, start: Callable[[Process], Peer], size: int, works: list[str]) -> None:
    def take_part(process: Process) -> None:
        peer = start(process)
        for work in works:
            time_work(process, peer, work)

    fork_all(folder, take_part, size, servers=start is parameter_server)


def main() -> None:
    name, size, works = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
    if name == "mpi-process":
        return mpi(Path(os.environ["PEER_FOLDER"]), works)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TP_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    os.environ.update(OMP_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder:
        make_lines(Path(folder), size)
        if name == "mpi":
            allowed = {f"OMPI_ALLOW_RUN_AS_ROOT{end}": "1" for end in ("", "_CONFIRM")}
            command = ["mpiexec", "-n", str(size), sys.executable, __file__, "mpi-process"]
            environment = os.environ | allowed | {"PEER_FOLDER": folder}
            sys.exit(os.spawnvpe(os.P_WAIT, "mpiexec", [*command, *sys.argv[2:]], environment))
        if name == "script":
            most = max(int(work.split(":")[1]) for work in works)
            time_peer(Path(folder), script(max(most, 4 * STRIPE * 2 * size)), size, works)
        import torch.distributed  # noqa: F401  (once, before the forks)

        time_peer(Path(folder), gloo if name == "gloo" else parameter_server, size, works)


if __name__ == "__main__":
    main()
