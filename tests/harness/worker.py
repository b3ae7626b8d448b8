"""Real gpu-sumd processes on loopback."""

import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from harness.programs import BIN, run, wait_for


@functools.cache
def has_gpu():
    return "cuda:0" in run("gpu-sumd", "--list-devices").stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def to_config(settings):
    """Nested dicts as libconfig text."""
    return "".join(
        f"{key} = {{\n{to_config(value)}}};\n"
        if isinstance(value, dict)
        else f"{key} = {json.dumps(value)};\n"
        for key, value in settings.items()
    )


class Worker:
    """A worker with a TCP and an ipc endpoint.

    `device` is "cpu", "standin" (the CUDA host code on the stand-in runtime) or "gpu". The last two
    send everything through the streams. Other keywords are config settings.
    """

    def __init__(self, device="cpu", env=None, args=(), **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="gpusum-"))  # short enough for a socket path
        self.port = free_port()
        self.ipc_path = self.folder / "worker.sock"
        self.tcp, self.ipc = f"tcp://127.0.0.1:{self.port}", f"ipc://{self.ipc_path}"
        self.config, self.log_path = self.folder / "worker.conf", self.folder / "worker.log"
        self.device, self.env, self.args, self.process = device, env or {}, args, None
        self.configure(**settings)

    def configure(self, **settings):
        """Rewrites the config file."""
        on_cpu = self.device == "cpu"
        base = {"listen": [self.tcp, self.ipc], "devices": ["cpu" if on_cpu else "cuda:0"]}
        pipeline = ({} if on_cpu else {"cpu_below": "0B"}) | settings.get("pipeline", {})
        self.config.write_text(to_config(base | settings | {"pipeline": pipeline}))

    def start(self):
        program = BIN / ("gpu-sumd-standin" if self.device == "standin" else "gpu-sumd")
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [program, "--config", self.config, *self.args],
                stderr=log,
                env=os.environ | self.env,
            )
        wait_for(lambda: " ready\n" in self.log or not self.alive, "the worker to start", 60)
        assert self.alive, self.log
        return self

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Ends the worker with SIGTERM. A sanitizer's report makes the exit code non-zero."""
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        try:
            if self.alive:
                self.stop()
        finally:
            if self.alive:
                self.kill()
            shutil.rmtree(self.folder)
