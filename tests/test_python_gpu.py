"""The Python package with arrays on a GPU, through stand-ins for CuPy and the driver.
frameworks/test_gpu_tensors.py has the real PyTorch and CuPy."""

import os

import pytest

from harness.package import python
from harness.programs import ROOT
from harness.worker import with_standin_driver

SCRIPT = """
    import cupy
    client = gpusum.connect(sys.argv[1], timeout=60)

    def check(array, expected):
        assert isinstance(array, cupy.ndarray) and np.array_equal(array.get(), expected)

    for count in 3, 1 << 20:
        x = np.arange(count, dtype=np.float32)
        check(client.add(cupy.asarray(x), cupy.asarray(2 * x)), 3 * x)
        assert np.array_equal(client.add(x, cupy.asarray(x)), 2 * x)
        check(client.group("alone", 0, 1).all_reduce(cupy.asarray(x)), x)

        block = client.empty(count, "float32", "cuda")
        block[...] = x
        check(client.add(block, x, out=block), 2 * x)

        total = client.create_total(f"array-{count}")
        total.push(block)
        check(total.pull(), 2 * x)
        assert np.array_equal(total.pull(device="cpu"), 2 * x)

        total = client.create_total(f"dict-{count}")
        total.push({"x": cupy.asarray(x), "steps": np.array([7])})
        pulled = total.pull(device=0)
        check(pulled["x"], x)
        check(pulled["steps"], [7])
        assert np.array_equal(total.pull()["x"], x)
    print(client.info()["gpu_memory"]["used"])
"""


@pytest.mark.parametrize("worker_device", ["standin", "cpu"])
def test_sums_blocks_and_totals(start_worker, worker_device):
    path = f"{os.environ['PYTHONPATH']}:{ROOT / 'tests/standin'}"
    env = with_standin_driver() | {"PYTHONPATH": path}
    lent = int(python(SCRIPT, start_worker(worker_device).ipc, env=env))
    assert bool(lent) == (worker_device == "standin")
