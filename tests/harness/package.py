"""The Python package that the build has made, for the tests and the programs that they start."""

import os
import subprocess
import sys
import textwrap

import pytest

from harness.programs import PYTHON_PATH, path_with_package
from harness.sanitizer import RUNTIMES

__all__ = ["gpusum", "python", "start_python"]

if RUNTIMES:
    pytest.skip("the Python package is not tested under sanitizers", allow_module_level=True)
if sys.version_info < (3, 11) or not PYTHON_PATH.exists():
    pytest.skip("the Python package needs Python 3.11 and its headers", allow_module_level=True)

sys.path.insert(0, str(PYTHON_PATH))
os.environ["PYTHONPATH"] = path_with_package()

import gpusum


def start_python(script, *args, **options):
    """Starts an interpreter that has imported gpusum, NumPy, os and sys, and that fills freed
    memory with nonsense."""
    source = "import os, sys, gpusum, numpy as np\n" + textwrap.dedent(script)
    command = [sys.executable, "-u", "-X", "dev", "-c", source, *map(str, args)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes, **options)


def python(script, *args, **options):
    """Runs a script that must succeed and warn of nothing, and gives what it printed."""
    process = start_python(script, *args, **options)
    output, errors = process.communicate(timeout=120)
    assert (process.returncode, errors) == (0, "")
    return output
