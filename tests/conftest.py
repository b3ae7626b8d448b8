import contextlib
import resource
import subprocess

import pytest

from harness import library, sanitizer
from harness.adding import Adder
from harness.gpu import Caller
from harness.programs import BIN
from harness.watchdog import Watchdog
from harness.worker import Worker, has_gpu, with_standin_driver


def pytest_addoption(parser):
    soak = parser.getgroup("soak", "the length and seed of the soaks")
    soak.addoption("--soak-seconds", type=float, default=6, help="run for at least this long")
    soak.addoption("--soak-requests", type=int, default=1000, help="and this many requests")
    soak.addoption("--soak-ranks", type=int, default=4, help="or pushers; up to 32")
    soak.addoption("--soak-seed", type=int, default=1)
    soak.addoption("--soak-device", choices=["cpu", "standin", "gpu"], default="standin")


def pytest_configure(config):
    sanitizer.set_options()
    if config.option.markexpr != "not library":
        sanitizer.preload()
    config.pluginmanager.register(Watchdog())


def loads_library(item):
    """Whether the test has the fixture `connect`, or its file imports from harness.library."""
    return "connect" in item.fixturenames or any(
        value is library or getattr(value, "__module__", None) == library.__name__
        for value in vars(item.module).values()
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in filter(loads_library, items):
        item.add_marker("library")
    yield  # to pytest, which selects by marks, and groups the tests that share a worker
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(scope="session", autouse=True)
def _process_settings():
    sanitizer.spare_children()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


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
def here(tmp_path):
    """`gpu-sum add` with no worker, for tests to which that is of no account."""
    return Adder(tmp_path, None)


@pytest.fixture
def socket_only(monkeypatch):
    """Keeps the test's library clients on the socket, and those of the programs that it starts."""
    monkeypatch.setenv("GPUSUM_SOCKET_ONLY", "1")


@pytest.fixture(params=["shared_memory", "socket"])
def transport(request):
    """Runs the test once with its library clients on each transport."""
    if request.param == "socket":
        request.getfixturevalue("socket_only")
    return request.param


@pytest.fixture
def keep():
    """Enters a context manager for the rest of the test. The last one entered ends first."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start_worker(keep):
    """Starts workers of the test's own, with Worker's arguments, and ends them after it."""
    return lambda *args, **settings: keep(Worker(*args, **settings))


@pytest.fixture
def connect(keep):
    """Makes library clients, with Client's arguments, and closes them after the test."""
    return lambda endpoints, **options: keep(library.Client(endpoints, **options))


@pytest.fixture
def python_client(keep, cpu_worker):
    """A client of the Python package, on the shared worker."""
    from harness.package import gpusum  # here, since importing it may skip

    return keep(gpusum.connect(cpu_worker.ipc, timeout=60))


@pytest.fixture(scope="module", params=["standin", "gpu"])
def gpu(request):
    """As `device`, without the CPU."""
    if request.param == "gpu" and not has_gpu():
        pytest.skip("this host has no GPU")
    return request.param


@pytest.fixture
def lender(gpu, start_worker):
    """A worker that can lend GPU blocks."""
    return start_worker(gpu)


@pytest.fixture
def start_caller(gpu, keep):
    """Starts a gpu_caller on the driver that goes with the worker's."""

    def start(endpoint, *words):
        env = with_standin_driver() if gpu == "standin" else None
        command = [BIN / "gpu_caller", endpoint, *map(str, words)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return keep(Caller(command, text=True, env=env, **pipes))

    return start
