"""The built programs: those in $GPUSUM_BUILD, or else in build/."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPUSUM_BUILD", ROOT / "build")).resolve()
BIN = BUILD / "bin"
LIBRARY = BUILD / "lib" / "libgpusum.so"
PYTHON_PATH = BUILD / "lib" / "python"  # holds the package, if the build has made it

Value = TypeVar("Value")


def path_with_package() -> str:
    """A PYTHONPATH on which the build's package comes first."""
    return f"{PYTHON_PATH}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")


def run(
    program: str | Path, *args: object, timeout: float = 120, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Runs a built program, or one with a full path, to its end. The result has its text."""
    command = [str(word) for word in (BIN / program, *args)]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=timeout, **options
    )


def wait_for(condition: Callable[[], Value], what: str, timeout: float = 30) -> Value:
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value
