"""Runs the programs in $GPUSUM_BUILD/bin, or else in build/bin: workers, and `gpu-sum bench`."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))  # for the harness

from harness import programs
from harness.process import WorkerProcess, free_port, has_gpu
from harness.programs import BIN, BUILD, PYTHON_PATH, path_with_package, wait_for
from harness.usage import cpu_seconds
from report import CannotRun, Figure

# What the other modules here take from the tests' harness.
__all__ = [
    "BIN",
    "BUILD",
    "PYTHON_PATH",
    "WorkerProcess",
    "cpu_seconds",
    "free_port",
    "has_gpu",
    "wait_for",
]

HERE = Path(__file__).resolve().parent
PATIENCE = 180  # seconds, for any one program
DEFAULT_PORT = 5757


def run(
    program: str | Path, *args: object, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end. A failure raises, with what the program said."""
    done = programs.run(program, *args, timeout=PATIENCE, env=env)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} exited with {done.returncode}: {done.stderr}")
    return done


def python_environment() -> dict[str, str]:
    """For a program that imports the build's package, and runs gloo on loopback."""
    return os.environ | {"PYTHONPATH": path_with_package(), "GLOO_SOCKET_IFNAME": "lo"}


def need_gpu() -> None:
    if not has_gpu():
        raise CannotRun("this host has no GPU")


@contextlib.contextmanager
def start_worker(
    *args: str | Path, port: int | None = None, **settings: object
) -> Iterator[WorkerProcess]:
    """A gpu-sumd on loopback, with these arguments and with default settings apart from these."""
    worker = WorkerProcess(args=args, port=port)
    worker.configure(**settings)
    with worker:
        try:
            yield worker
        except RuntimeError as error:
            raise RuntimeError(f"{error}\nThe worker's log:\n{worker.log}") from error
        worker.stop()  # which fails if it has exited with an error meanwhile


def worker_info(worker: WorkerProcess) -> dict[str, Any]:
    done = run("gpu-sum", "info", "--json", f"--endpoint={worker.tcp}")
    return dict(json.loads(done.stdout))


def bytes_added(worker: WorkerProcess) -> int:
    return sum(device["bytes"] for device in worker_info(worker)["devices"])


@contextlib.contextmanager
def default_port_closed() -> Iterator[None]:
    """Holds the default port without listening on it, so that a client finds no worker there.
    Fails if another program has the port, since that may be somebody's worker."""
    with socket.socket() as holder:
        # With the option, what is left of an earlier worker's connections is no obstacle.
        # Without it, no server can take the port from us.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind(("127.0.0.1", DEFAULT_PORT))
        except OSError as error:
            raise RuntimeError(
                f"another program has the default port, {DEFAULT_PORT} ({error.strerror}). "
                "Stop it first: the benchmarks use only workers that they have started"
            ) from None
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        yield


@dataclass(frozen=True)
class Route:
    """How a client's arrays reach a worker."""

    name: str
    transport: str  # as `gpu-sum bench` must report it
    over_ipc: bool = False  # which of the worker's endpoints the client is given
    in_blocks: bool = False  # the arrays are from gpusum_alloc

    def endpoint(self, worker: WorkerProcess) -> str:
        return worker.ipc if self.over_ipc else worker.tcp

    def environment(self) -> dict[str, str]:
        """For the client. The user's own settings could send it elsewhere, so they are left out."""
        kept = {key: value for key, value in os.environ.items() if not key.startswith("GPUSUM_")}
        return kept | ({"GPUSUM_SOCKET_ONLY": "1"} if self.transport == "socket" else {})


TCP = Route("TCP socket", "socket")
IPC = Route("ipc socket", "socket", over_ipc=True)
LOCAL = Route("Local transport", "shared_memory")
SHARED_BLOCKS = Route("Shared blocks", "shared_memory", over_ipc=True, in_blocks=True)


@dataclass(frozen=True)
class Row:
    """A verified row of `gpu-sum bench --json`."""

    dtype: str
    size: int
    rate: Figure
    sums: Figure
    p50: Figure
    p99: Figure
    start: float  # of the timed run, on time.monotonic()'s clock
    end: float
    cpu_seconds: float
    device_bytes: dict[str, int]

    @classmethod
    def parse(cls, line: str, route: Route | None) -> "Row":
        """Refuses a row that did not take `route`, which is None for a sum without a worker."""
        row = json.loads(line)
        if route and (used := row.get("transport")) != route.transport:
            raise RuntimeError(f"{route.name}: the transport was {used}, not {route.transport}")
        return cls(
            row["dtype"],
            row["size"],
            Figure(row["gb_per_s"], "GB/s"),
            Figure(row["sums_per_s"], "sums/s"),
            Figure(row["p50_us"], "µs"),
            Figure(row["p99_us"], "µs"),
            row["start"],
            row["end"],
            row["cpu_seconds"],
            {device["name"]: device["bytes"] for device in row["devices"]},
        )

    @property
    def added_by(self) -> str:
        total = sum(self.device_bytes.values())
        return ", ".join(f"{name} {part / total:.0%}" for name, part in self.device_bytes.items())


def bench_command(sizes: Sequence[int], seconds: float, **options: object) -> list[str]:
    """The words of `gpu-sum bench`. Keywords are its options."""
    options |= {"json": True, "size": ",".join(map(str, sizes)), "seconds": seconds}
    return [str(BIN / "gpu-sum"), "bench"] + [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not False
    ]


def bench_rows(
    worker: WorkerProcess, route: Route, sizes: Sequence[int], seconds: float, **options: object
) -> list[Row]:
    options |= {"endpoint": route.endpoint(worker), "shared": route.in_blocks}
    output = run(*bench_command(sizes, seconds, **options), env=route.environment()).stdout
    return [Row.parse(line, route) for line in output.splitlines()]


def bench(worker: WorkerProcess, route: Route, size: int, seconds: float, **options: object) -> Row:
    (row,) = bench_rows(worker, route, [size], seconds, **options)
    return row


@contextlib.contextmanager
def repeating(action: Callable[[], None], interval: float) -> Iterator[None]:
    """Calls `action` in the background: at the start, every `interval` seconds, and at the end."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(interval):
            action()
        action()

    action()
    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        task.result()
