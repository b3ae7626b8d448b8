"""Runs the programs in $GPUSUM_BUILD/bin, or else in build/bin: workers, and `gpu-sum bench`."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from report import CannotRun, Figure

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("GPUSUM_BUILD", HERE.parent / "build")).resolve()
BIN = BUILD / "bin"
PATIENCE = 180  # seconds, for any one program

_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port that is free now, and that no earlier call gave."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def run(*command: object) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end. A failure raises, with what the program said."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}: {done.stderr}")
    return done


@functools.cache
def has_gpu() -> bool:
    listing = subprocess.run([BIN / "gpu-sumd", "--list-devices"], capture_output=True, text=True)
    return "cuda:0" in listing.stdout


def need_gpu() -> None:
    if not has_gpu():
        raise CannotRun("this host has no GPU")


@dataclass(frozen=True)
class Worker:
    pid: int
    port: int
    tcp: str
    ipc: str

    def cpu_seconds(self) -> float:
        """What all of its threads have used so far."""
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _config_text(settings: dict[str, Any]) -> str:
    return "".join(
        f"{key} = {{ {_config_text(value)}}};\n"
        if isinstance(value, dict)
        else f"{key} = {json.dumps(value)};\n"
        for key, value in settings.items()
    )


@contextlib.contextmanager
def start_worker(*args: object, **settings: object) -> Iterator[Worker]:
    """A gpu-sumd on loopback, with these arguments and with default settings apart from these."""
    with tempfile.TemporaryDirectory(prefix="gpusum-") as folder:
        config, log = Path(folder, "worker.conf"), Path(folder, "worker.log")
        port = free_port()
        tcp, ipc = f"tcp://127.0.0.1:{port}", f"ipc://{folder}/worker.sock"
        config.write_text(_config_text({"listen": [tcp, ipc], **settings}))
        with log.open("w") as stderr:
            command = [str(word) for word in (BIN / "gpu-sumd", "--config", config, *args)]
            process = subprocess.Popen(command, stderr=stderr)
        try:
            deadline = time.monotonic() + PATIENCE
            while " ready\n" not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the worker did not start: {log.read_text()}")
                time.sleep(0.01)
            yield Worker(process.pid, port, tcp, ipc)
            process.terminate()
            if process.wait(PATIENCE):
                raise RuntimeError(f"the worker exited with {process.returncode}")
        except Exception as error:
            raise RuntimeError(f"{error}\nThe worker's log:\n{log.read_text()}") from error
        finally:
            process.kill()
            process.wait()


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
    def parse(cls, line: str) -> "Row":
        row = json.loads(line)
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


def bench_rows(
    endpoint: str | None, sizes: Sequence[int], seconds: float, **options: object
) -> list[Row]:
    """Runs `gpu-sum bench`, with --local if there is no endpoint. Keywords are its options."""
    args = [f"--endpoint={endpoint}" if endpoint else "--local", f"--seconds={seconds}"]
    args.append("--size=" + ",".join(map(str, sizes)))
    for name, value in options.items():
        if value is not False:
            args.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    output = run(BIN / "gpu-sum", "bench", "--json", *args).stdout
    return [Row.parse(line) for line in output.splitlines()]


def bench(endpoint: str | None, size: int, seconds: float, **options: object) -> Row:
    (row,) = bench_rows(endpoint, [size], seconds, **options)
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
