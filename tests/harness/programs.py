"""The programs under test: those in $GPUSUM_BUILD, or else in build/."""

import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUSUM_BUILD", ROOT / "build")).resolve()
BIN = BUILD / "bin"
LIBRARY = BUILD / "lib" / "libgpusum.so"


def run(program, *args, timeout=120, **options):
    """Runs a built program to its end, and returns the CompletedProcess with its text."""
    command = [BIN / program, *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )


def wait_for(condition, what, timeout=30):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value
