"""Real gpu-sumd processes on loopback, and what tests do to them."""

import os
import re
import signal

from harness.process import WorkerProcess, free_port, has_gpu
from harness.programs import BUILD, wait_for
from harness.sanitizer import assert_no_report
from harness.wire import Wire

__all__ = ["Worker", "free_port", "has_gpu", "with_standin_driver"]


def with_standin_driver():
    """The environment for a client whose GPU is the stand-in's."""
    folders = filter(None, [f"{BUILD}/lib/standin", os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {"LD_LIBRARY_PATH": ":".join(folders)}


class Worker(WorkerProcess):
    """A worker on one device, whose log must hold no sanitizer's report when it ends.

    `device` is "cpu", "standin" (the CUDA host code on the stand-in runtime) or "gpu". The last two
    send everything through the streams. `launcher` is a command that execs the worker's. Other
    keywords are config settings.
    """

    def __init__(self, device="cpu", env=None, args=(), launcher=(), **settings):
        program = "gpu-sumd-standin" if device == "standin" else "gpu-sumd"
        super().__init__(program, args, env, launcher)
        self.device = device
        self.configure(**settings)

    def configure(self, **settings):
        on_cpu = self.device == "cpu"
        base = {"devices": ["cpu" if on_cpu else "cuda:0"]}
        pipeline = ({} if on_cpu else {"cpu_below": "0B"}) | settings.get("pipeline", {})
        super().configure(**base | settings | {"pipeline": pipeline})

    def refusal(self):
        """For a worker that must refuse to start: tries, clears up, and returns the log."""
        try:
            self.spawn()
            assert self.process.poll() == 1, self.log
            assert_no_report(self.log)
            return self.log
        finally:
            self.clear_up()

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

    def pause(self):
        """Returns once every thread has stopped."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        super().kill()
        assert_no_report(self.log)

    def finish(self):
        super().finish()
        assert_no_report(self.log)
