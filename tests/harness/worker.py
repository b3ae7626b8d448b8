"""Real gpu-sumd processes on loopback."""

import collections
import functools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from harness.programs import BIN, run, wait_for
from harness.sanitizer import assert_no_report
from harness.wire import Wire

_reservations = collections.deque()


@functools.cache
def has_gpu():
    return "cuda:0" in run("gpu-sumd", "--list-devices").stdout


def free_port():
    """A port that only a server with SO_REUSEADDR can take. It stays bound here for a while, so
    that no other process is given it before its server starts, or during a restart."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reservations.append(holder)
    if len(_reservations) > 32:
        _reservations.popleft().close()
    return holder.getsockname()[1]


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
    send everything through the streams. `launcher` is a command that execs the worker's. Other
    keywords are config settings.
    """

    def __init__(self, device="cpu", env=None, args=(), launcher=(), **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="gpusum-"))  # short enough for a socket path
        self.port = free_port()
        self.ipc_path = self.folder / "worker.sock"
        self.tcp, self.ipc = f"tcp://127.0.0.1:{self.port}", f"ipc://{self.ipc_path}"
        self.config, self.log_path = self.folder / "worker.conf", self.folder / "worker.log"
        self.device, self.env, self.args, self.process = device, env or {}, args, None
        self.launcher = launcher
        self.configure(**settings)

    def configure(self, **settings):
        """Rewrites the config file."""
        on_cpu = self.device == "cpu"
        base = {"listen": [self.tcp, self.ipc], "devices": ["cpu" if on_cpu else "cuda:0"]}
        pipeline = ({} if on_cpu else {"cpu_below": "0B"}) | settings.get("pipeline", {})
        self.config.write_text(to_config(base | settings | {"pipeline": pipeline}))

    def spawn(self):
        program = BIN / ("gpu-sumd-standin" if self.device == "standin" else "gpu-sumd")
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*self.launcher, program, "--config", self.config, *self.args],
                stderr=log,
                env=os.environ | self.env,
            )
        wait_for(lambda: " ready\n" in self.log or not self.alive, "the worker to start", 60)

    def start(self):
        self.spawn()
        assert self.alive, self.log
        return self

    def refusal(self):
        """For a worker that must refuse to start: tries, clears up, and returns the log."""
        try:
            self.spawn()
            assert self.process.poll() == 1, self.log
            assert_no_report(self.log)
            return self.log
        finally:
            self.clear_up()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    @property
    def pid(self):
        return self.process.pid

    def info(self):
        with Wire(self.ipc) as wire:
            return wire.info()

    def bytes_added(self):
        """By each device's name."""
        return {device["name"]: device["bytes"] for device in self.info()["devices"]}

    def await_work(self, beyond=0):
        """Waits until the devices have added more than `beyond` bytes since the start."""
        wait_for(lambda: sum(self.bytes_added().values()) > beyond, "the worker to get work")

    def reload(self):
        """Sends SIGHUP, and returns whether the worker took the config file."""
        start = len(self.log)
        self.signal(signal.SIGHUP)
        verdict = re.compile("reloaded|keeping the old settings")
        return wait_for(lambda: verdict.search(self.log, start), "the reload")[0] == "reloaded"

    def signal(self, number):
        self.process.send_signal(number)

    def pause(self):
        """Returns once every thread has stopped."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        assert_no_report(self.log)

    def stop(self):
        """Ends the worker with SIGTERM. A sanitizer's report makes the exit code non-zero."""
        self.resume()
        self.signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def clear_up(self):
        if self.alive:
            self.kill()
        shutil.rmtree(self.folder)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.clear_up()
            raise

    def __exit__(self, *_):
        try:
            if self.alive:
                self.stop()
            crashed = self.process.returncode < 0 and self.process.returncode != -signal.SIGKILL
            assert not crashed, self.log
            assert_no_report(self.log)
        finally:
            self.clear_up()
