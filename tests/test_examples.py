"""The programs in client/examples."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import zmq

from harness.programs import ROOT, run

ADD_PY = ROOT / "client/examples/add.py"
add = runpy.run_path(str(ADD_PY))["add"]


@pytest.fixture
def socket(worker):
    with zmq.Context() as context, context.socket(zmq.REQ) as connected:
        connected.rcvtimeo, connected.linger = 60_000, 0
        connected.connect(worker.tcp)
        yield connected


def test_the_c_example_gets_its_batch(worker):
    done = run("batch", env=os.environ | {"GPUSUM_ENDPOINT": worker.tcp})
    assert done.returncode == 0, done.stderr
    assert "all correct" in done.stdout


def test_the_c_example_reports_an_error():
    done = run("batch", env=os.environ | {"GPUSUM_ENDPOINT": "nonsense"})
    assert done.returncode == 1
    assert "nonsense" in done.stderr


def test_the_python_example_runs(worker):
    env = os.environ | {"GPUSUM_ENDPOINT": worker.ipc}
    output = subprocess.check_output([sys.executable, ADD_PY], env=env, text=True, timeout=60)
    assert output == "[0.5 1.5 2.5 3.5 4.5]\n"


@pytest.mark.parametrize("shape", [(0,), (3, 5), (4096, 4096)], ids=["empty", "matrix", "64MiB"])
def test_the_python_example_adds(socket, shape):
    a, b = np.random.default_rng(1).random((2, *shape), np.float32)
    assert np.array_equal(add(socket, a, b), a + b)


def test_the_python_example_passes_on_the_workers_message(socket):
    too_large = np.zeros((16 << 20) + 1, np.float32)
    with pytest.raises(RuntimeError, match=r"64 ?MiB|67108864"):
        add(socket, too_large, too_large)
