"""A private worker."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpusum import _native
from gpusum._errors import ResourceError
from gpusum._resource import Resource

HERE = Path(__file__).parent


def _config_text(settings: Mapping[str, Any]) -> str:
    """In libconfig's syntax, whose values are written as JSON's are."""

    def text(value: Any) -> str:
        if isinstance(value, Mapping):
            return f"{{\n{_config_text(value)}}}"
        return json.dumps(value, ensure_ascii=False, default=os.path.abspath)

    return "".join(f"{key} = {text(value)};\n" for key, value in settings.items())


class Worker(Resource):
    """A running gpu-sumd, from worker(). Any process of this user can connect to its `endpoint`."""

    endpoint: str
    pid: int

    def __init__(self, settings: Mapping[str, Any]) -> None:
        settings = {**settings, "totals": {"save": False, **settings.get("totals", {})}}
        program = HERE / _native.PROGRAMS / "gpu-sumd"
        command = [sys.executable, "-I", "-S", str(HERE / "_supervisor.py"), str(os.getpid())]
        command += [str(program), _config_text(settings), *settings.get("listen", [])]

        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it can be read after the worker's end)
        weakref.finalize(self, self._log.close)
        self._owner = os.getpid()
        # In a session of its own, Ctrl-C at the terminal does not reach it.
        self._supervisor = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,
        )
        atexit.register(self.close)
        assert self._supervisor.stdout
        try:
            with self._supervisor.stdout as announcement:
                line = announcement.readline()
            if not line:
                raise ResourceError(f"the worker did not start: {self.log.strip()}")
        except BaseException:
            self.close()
            raise
        self.endpoint, self.pid = json.loads(line)

    @property
    def log(self) -> str:
        """What the worker has logged so far."""
        file = self._log.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def close(self) -> None:
        """Stops the worker, which first answers the requests that it has admitted."""
        atexit.unregister(self.close)
        if self._owner == os.getpid():  # a forked child leaves its parent's worker alone
            self._supervisor.terminate()
        self._supervisor.wait()


def worker(**settings: Any) -> Worker:
    """Starts a private worker: on the GPUs if there are any, or else on the CPU.

    It ends when it is closed or this process ends, however that comes, and leaves no files. Its
    totals end with it. The keywords are the settings of a config file, as in
    worker(devices=["cpu"], limits={"memory": "4GiB"}). `listen` is a list of further endpoints.
    A file is given as a Path, or by its full name.
    """
    return Worker(settings)
