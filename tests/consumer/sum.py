"""Uses an installed Python package, with nothing beside it but NumPy."""

import importlib.resources
import subprocess

import numpy as np

import gpusum

assert (importlib.resources.files(gpusum) / "py.typed").is_file()
version = subprocess.check_output(["gpu-sumd", "--version"], text=True)
assert version == f"gpu-sumd {gpusum.__version__}\n"

with gpusum.worker() as worker, gpusum.connect(worker.endpoint) as client:
    a = np.arange(1 << 20, dtype=np.float32)
    assert np.array_equal(client.add(a, a[::-1]), a + a[::-1])
    subprocess.run(["gpu-sum", "info", "--endpoint", worker.endpoint], check=True)
print(f"{gpusum.__file__} works")
