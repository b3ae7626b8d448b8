"""Starting and stopping gpu-sumd. bench/ uses this too, so it imports no third-party package."""

import collections
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.programs import BIN, run, wait_for

RESERVED_PORTS = 128
_reservations: collections.deque[socket.socket] = collections.deque()


@functools.cache
def has_gpu() -> bool:
    return "cuda:0" in run("gpu-sumd", "--list-devices").stdout


def free_port() -> int:
    """A port that only a server with SO_REUSEADDR can take. It stays bound here for a while, so
    that no other process is given it before its server starts, or during a restart."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reservations.append(holder)
    if len(_reservations) > RESERVED_PORTS:
        _reservations.popleft().close()
    return int(holder.getsockname()[1])


def to_config(settings: Mapping[str, object]) -> str:
    """Nested dicts as libconfig text."""
    return "".join(
        f"{key} = {{\n{to_config(value)}}};\n"
        if isinstance(value, dict)
        else f"{key} = {json.dumps(value)};\n"
        for key, value in settings.items()
    )


class WorkerProcess:
    """A worker with a TCP endpoint on loopback, an ipc endpoint, and a folder for its files.

    `launcher` is a command that execs the worker's. A `with` block starts the worker, and ends
    with an orderly stop.
    """

    process: subprocess.Popen[bytes]

    def __init__(
        self,
        program: str = "gpu-sumd",
        args: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        launcher: Sequence[str] = (),
        port: int | None = None,
    ) -> None:
        self.program, self.args, self.env, self.launcher = program, args, env or {}, launcher
        self.folder = Path(tempfile.mkdtemp(prefix="gpusum-"))  # short enough for a socket path
        self.port = port or free_port()
        self.ipc_path = self.folder / "worker.sock"
        self.tcp, self.ipc = f"tcp://127.0.0.1:{self.port}", f"ipc://{self.ipc_path}"
        self.config, self.log_path = self.folder / "worker.conf", self.folder / "worker.log"

    def configure(self, **settings: object) -> None:
        """Rewrites the config file."""
        self.config.write_text(to_config({"listen": [self.tcp, self.ipc], **settings}))

    def spawn(self) -> None:
        """Returns once the worker is ready, or has exited."""
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*self.launcher, BIN / self.program, "--config", self.config, *self.args],
                stderr=log,
                env={**os.environ, "STATE_DIRECTORY": str(self.folder), **self.env},
            )
        wait_for(lambda: " ready\n" in self.log or not self.alive, "the worker to start", 60)

    def start(self) -> "WorkerProcess":
        self.spawn()
        assert self.alive, self.log
        return self

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self) -> bool:
        return hasattr(self, "process") and self.process.poll() is None

    @property
    def pid(self) -> int:
        return self.process.pid

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        """Ends the worker with SIGTERM, even if it is paused. It must exit with 0."""
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        code = self.process.wait(60)
        assert code == 0, f"the worker exited with {code}:\n{self.log}"

    def finish(self) -> None:
        """Stops the worker if it still runs, and checks that it has not crashed."""
        if self.alive:
            self.stop()
        crashed = self.process.returncode < 0 and self.process.returncode != -signal.SIGKILL
        assert not crashed, self.log

    def clear_up(self) -> None:
        if self.alive:
            self.kill()
        shutil.rmtree(self.folder)

    def __enter__(self) -> "WorkerProcess":
        try:
            return self.start()
        except BaseException:
            self.clear_up()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self.finish()
        finally:
            self.clear_up()
