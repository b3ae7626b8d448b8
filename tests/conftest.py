import contextlib

import pytest

from harness.worker import Worker, has_gpu


@pytest.fixture(scope="session", params=["cpu", "standin", "gpu"])
def device(request):
    if request.param == "gpu" and not has_gpu():
        pytest.skip("this host has no GPU")
    return request.param


@pytest.fixture(scope="session")
def worker(device):
    """A shared worker on each device in turn. Tests leave it running and unchanged."""
    with Worker(device) as running:
        yield running


@pytest.fixture(scope="session")
def cpu_worker():
    """A shared worker for tests to which the device is of no account."""
    with Worker() as running:
        yield running


@pytest.fixture
def start_worker():
    """Starts workers of the test's own, with Worker's arguments, and ends them after it."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(Worker(*args, **settings))
