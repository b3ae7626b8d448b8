"""The Python package's private worker, and what fork and exit do to work in flight."""

import os
import pickle
import signal
import stat
from pathlib import Path

import numpy as np
import pytest

from harness.package import gpusum, python, start_python
from harness.programs import run, wait_for
from harness.worker import free_port


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """An empty folder, in place of all those where a worker might put files."""
    folder = tmp_path_factory.mktemp("h")  # short enough for a socket's path
    for name in "HOME", "TMPDIR", "XDG_STATE_HOME", "STATE_DIRECTORY":
        monkeypatch.setenv(name, str(folder))
    return folder


def test_a_worker_is_private_and_leaves_nothing(home):
    with gpusum.worker() as worker, gpusum.connect(worker.endpoint) as client:
        client.create_total("kept").push(np.ones(3))
        assert client.info()["transport"] == "shared_memory"
        assert [stat.S_IMODE(folder.stat().st_mode) for folder in home.iterdir()] == [0o700]
    assert not is_running(worker.pid)
    assert "stopped" in worker.log
    assert list(home.iterdir()) == []


def test_a_worker_takes_settings_and_further_endpoints(tmp_path):
    tcp = f"tcp://127.0.0.1:{free_port()}"
    for name in "worker", "client":
        run("gpu-sum", "keygen", tmp_path / name, check=True)
    security = {"key": tmp_path / "worker.key", "clients": [tmp_path / "client.pub"]}
    keys = {"key_file": tmp_path / "client.key", "worker_key_file": tmp_path / "worker.pub"}
    with (
        gpusum.worker(
            listen=[tcp], devices=["cpu"], security=security, log={"level": "error"}
        ) as w,
        gpusum.connect([w.endpoint, tcp], lanes=1, chunk_size=4096, **keys) as client,
    ):
        assert [device["name"] for device in client.info()["devices"]] == ["cpu"]


def test_a_worker_that_cannot_start_says_why(home):
    with pytest.raises(gpusum.ResourceError, match=r"did not start.*colour"):
        gpusum.worker(colour="red")
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_worker_ends_with_its_parent_and_not_before(home, ending):
    parent = start_python("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
        workers = []
        thread = threading.Thread(target=lambda: workers.append(gpusum.worker()))
        thread.start(), thread.join()
        endpoint, pid = workers[0].endpoint, workers.pop().pid
        if not os.fork():
            sys.exit()
        os.wait()
        print(endpoint, pid)
        input()
    """)
    endpoint, pid = parent.stdout.readline().split()
    with gpusum.connect(endpoint) as client:
        assert client.add(b"\1", b"\2").tolist() == [3]
    if ending == "kill":
        os.kill(int(pid), signal.SIGSTOP)
        parent.kill()
    assert parent.communicate("\n")[1] == ""
    wait_for(lambda: not is_running(pid) and not any(home.iterdir()), "the worker to go")


def test_a_worker_ends_with_its_supervisor(home):
    with gpusum.worker() as worker:
        supervisor = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()[1]
        os.kill(int(supervisor), signal.SIGKILL)
        wait_for(lambda: not is_running(worker.pid), "the worker to go")


def test_no_worker_is_an_error_that_names_the_endpoint(monkeypatch):
    monkeypatch.setenv("GPUSUM_ENDPOINT", f"tcp://127.0.0.1:{free_port()}")
    with pytest.raises(TimeoutError, match=os.environ["GPUSUM_ENDPOINT"]):
        gpusum.connect(timeout=0.1)


def test_a_client_is_not_pickled(python_client):
    with pytest.raises(gpusum.WrongTypeError, match="connect anew"):
        pickle.dumps(python_client)


def test_views_outlive_their_client_and_their_worker():
    script = """
        import gc
        with gpusum.worker() as worker, gpusum.connect(worker.endpoint) as client:
            view = client.empty((4, 100_000), "f4")[2]
            view[:] = 3
            total = client.create_total("t")
            total.push({"x": view})
            pulled = total.pull()["x"][1:]
        del client, total
        gc.collect()
        view += 1
        threads = len(os.listdir("/proc/self/task"))
        print(view.sum(), pulled.max())
        del view
        print(len(os.listdir("/proc/self/task")) < threads)
    """
    assert python(script) == "400000.0 3.0\nTrue\n"


def test_a_forked_child_is_told_to_connect_anew(cpu_worker):
    script = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
        client = gpusum.connect(sys.argv[1], timeout=60)
        block, big = client.empty(2, "i4"), np.ones(1 << 21)
        total, group = client.create_total("forked"), client.group("forked", 0, 1)
        futures = client.submit([(big, big)] * 8)
        if not os.fork():
            for call in (lambda: client.add(big, big), lambda: client.submit([]),
                         lambda: total.push(big), lambda: group.all_reduce(big), futures[7].result):
                try:
                    call()
                except gpusum.InvalidError as error:
                    print("connect anew" in str(error))
            client.close()
            with gpusum.connect(sys.argv[1]) as own:
                own.add(np.int32([1, 2]), np.int32([3, 4]), out=block)
            sys.exit()
        print(os.wait()[1], client.add(block, block), all(f.result().min() == 2 for f in futures))
        total.drop()
    """
    assert python(script, cpu_worker.ipc) == "True\n" * 5 + "0 [ 8 12] True\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_processes_finish_their_pushes_before_they_exit(tmp_path, method):
    (tmp_path / "child.py").write_text(
        "import gpusum, numpy\n"
        "def push(endpoint):\n"
        "    gpusum.connect(endpoint).total('t').submit(numpy.ones(1 << 21))\n"
    )
    script = """
        import child, multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork with threads
        with gpusum.worker() as worker, gpusum.connect(worker.endpoint) as client:
            total, context = client.create_total("t"), multiprocessing.get_context(sys.argv[1])
            children = [context.Process(target=child.push, args=[worker.endpoint]) for _ in "ab"]
            [each.start() for each in children], [each.join() for each in children]
            print([each.exitcode for each in children], total.pull().min())
    """
    assert python(script, method, cwd=tmp_path) == "[0, 0] 2.0\n"


def test_exit_finishes_futures_and_leaves_daemon_threads_behind():
    script = """
        import threading
        client = gpusum.connect(gpusum.worker().endpoint, timeout=60)
        big, started = np.ones(1 << 20), threading.Event()
        def add_for_ever():
            while True:
                try:
                    client.add(big, big, out=client.empty(big.shape, big.dtype))
                except gpusum.Error:
                    return
                started.set()
        threading.Thread(target=add_for_ever, daemon=True).start()
        total = client.create_total("t")
        threading.Thread(target=total.pull, kwargs={"wait": 1}, daemon=True).start()
        started.wait()
        for future in client.submit([(big, big)] * 3):
            future.add_done_callback(lambda done: os.write(1, b"%d" % done.result().min()))
    """
    assert python(script) == "222"
