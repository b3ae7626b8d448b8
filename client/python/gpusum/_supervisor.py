"""A program that runs a private worker, and clears up after it even if its owner is killed.

Its arguments are the owner's process id, gpu-sumd, the text of a config, and further endpoints. It
prints the worker's endpoint and process id once that is ready. It stops the worker on SIGTERM, or
when the owner is no longer its parent.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

TICK = 0.05  # seconds between looks at the owner and the worker
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Has the kernel stop the worker if this program is killed, even by SIGKILL."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def supervise(owner: int, command: list[str], endpoint: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind("")  # the worker tells this that it is ready, as it would tell systemd
        environment = os.environ | {"NOTIFY_SOCKET": "@" + notices.getsockname()[1:].decode()}
        worker = subprocess.Popen(
            command, stdout=sys.stderr, env=environment, preexec_fn=end_with_parent
        )
        try:
            while worker.poll() is None and os.getppid() == owner:
                if select.select([notices], [], [], 0)[0] and b"READY=1" in notices.recv(256):
                    print(json.dumps([endpoint, worker.pid]), flush=True)
                if signal.sigtimedwait(STOP_SIGNALS, TICK):
                    break
        finally:
            worker.terminate()
            worker.send_signal(signal.SIGCONT)
            worker.wait()


def main(owner: str, program: str, settings: str, *others: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    with tempfile.TemporaryDirectory(prefix="gpusum-") as folder:
        config, endpoint = Path(folder, "worker.conf"), f"ipc://{folder}/worker.sock"
        config.write_text(settings, encoding="utf-8")
        os.environ.setdefault("CUDA_CACHE_PATH", folder)  # or NVIDIA's driver makes ~/.nv
        listen = [f"--listen={each}" for each in (endpoint, *others)]
        supervise(int(owner), [program, f"--config={config}", *listen], endpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
