"""The Python package's batches, and how a wait ends."""

import asyncio
import concurrent.futures
import contextlib
import gc
import itertools
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

from harness.judge import MIB, assert_same, expected, operands
from harness.package import gpusum
from harness.programs import wait_for

NO_TIMEOUT = 10_000  # seconds, so that only what a test does can end a wait


@pytest.fixture
def worker(start_worker):
    return start_worker()


@pytest.fixture
def client(worker):
    with gpusum.connect(worker.ipc, timeout=NO_TIMEOUT) as connected:
        yield connected
        connected.withdraw()  # a test that fails may leave jobs on a paused worker


def test_each_sum_of_a_batch_has_its_own_outcome(python_client):
    pairs = [operands("u8", 1 + 7 * index, seed=index) for index in range(300)]
    pairs[5] = [np.array([0, 255], np.uint8)] * 2
    futures = python_client.submit(pairs)
    assert futures.pop(5).exception().element == 1
    del pairs[5]
    assert not concurrent.futures.wait(futures).not_done
    for future, pair in zip(futures, pairs, strict=True):
        assert_same(future.result(), expected(pair))
    assert python_client.submit([]) == []


def test_a_batch_writes_to_its_outputs(python_client):
    a, out = np.arange(4.0), np.zeros((4, 2))
    futures = python_client.submit([(a, a), (a, 2 * a)], iter([1, 3]), out=out.T)
    assert [future.result().base is out for future in futures] == [True, True]
    assert np.array_equal(out.T, [4 * a, 7 * a])


def test_a_bad_batch_does_not_start(python_client):
    a, b, c = np.ones((3, 4))
    for batch, out, message in [
        ([(a, a), (b, b[1:])], [a, b], "shape"),
        ([(a, a), (b, b)], [a], "1 outputs for 2 sums"),
        ([(a, a), (b, b)], [c, c], "outputs of the sums 0 and 1 overlap"),
        ([(a, a), (a, b)], [a, c], "output of the sum 0 overlaps an operand of the sum 1"),
    ]:
        with pytest.raises(gpusum.InvalidError, match=message):
            python_client.submit(batch, out=out)
    python_client.close()
    assert (a.base == 1).all()


def test_futures_are_awaited_while_the_loop_runs(client, worker):
    async def main():
        worker.pause()
        futures = client.submit([(np.ones(2), np.full(2, float(n))) for n in range(3)])
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(futures[0], 0.05)
        worker.resume()
        with pytest.raises(gpusum.RangeError):
            await client.submit([[np.int8(100)] * 2])[0]
        return await asyncio.gather(*futures)

    assert [result[0] for result in asyncio.run(main())] == [1, 2, 3]


def test_arrays_live_as_long_as_their_job_and_no_longer(worker):
    client = gpusum.connect(worker.ipc, timeout=NO_TIMEOUT)
    worker.pause()
    a, text = np.ones(MIB, np.uint8), bytearray(b"\2" * MIB)
    (future,) = client.submit([(a, text)])
    alive = weakref.ref(a)
    del a, client
    gc.collect()
    assert alive() is not None
    with pytest.raises(BufferError):
        text.clear()
    worker.resume()
    assert (future.result() == 3).all()
    wait_for(lambda: alive() is None, "the operand to be freed")


def test_closing_waits_for_what_was_submitted(client):
    futures = client.submit([(np.ones(MIB), np.ones(MIB))] * 4)
    client.close()
    assert all((future.result(0) == 2).all() for future in futures)
    for call in client.info, lambda: client.add(b"", b""), lambda: client.submit([]):
        with pytest.raises(gpusum.InvalidError, match="the client is closed"):
            call()


def test_a_callback_may_close_the_client(client, worker):
    worker.pause()
    futures = client.submit([(np.ones(MIB), np.ones(MIB))] * 3)
    for future in futures:
        future.add_done_callback(lambda _: client.close())
    worker.resume()
    assert all((future.result() == 2).all() for future in futures)


def test_a_callback_that_waits_for_a_later_future_is_refused(client, worker):
    worker.pause()
    (first,) = client.submit([(np.ones(4), np.ones(4))])
    refusal = concurrent.futures.Future()

    def wait_for_another(_):
        with pytest.raises(gpusum.InvalidError) as raised:
            client.submit([(np.ones(4), np.ones(4))])[0].result()
        refusal.set_result(str(raised.value))

    first.add_done_callback(wait_for_another)
    worker.resume()
    assert "callback cannot wait" in refusal.result()


def test_a_job_can_be_withdrawn_after_a_callback_has_closed_the_client(client, worker):
    worker.pause()
    (first,) = client.submit([(np.ones(4), np.ones(4))])
    submitted = concurrent.futures.Future()

    def submit_and_close(_):
        worker.pause()
        (last,) = client.submit([(np.ones(4), np.ones(4))])
        client.close()
        submitted.set_result(last)

    first.add_done_callback(submit_and_close)
    worker.resume()
    last = submitted.result()
    client.withdraw()
    assert isinstance(last.exception(0), gpusum.WithdrawnError)


def test_closing_ends_the_calls_of_other_threads(client, worker):
    total = client.create_total("empty")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(total.pull, wait=1)
        assert concurrent.futures.wait([waiting], 0.3).not_done
        client.close()
        assert isinstance(waiting.exception(), gpusum.WithdrawnError)


@contextlib.contextmanager
def signal_soon(handler=signal.default_int_handler):
    """Sending it takes the GIL, so this also shows that the call has released that. It goes to the
    timer's thread, and so does not wake the call, like one that comes just before a sleep."""
    before = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def ctrl_c(call, *args, **options):
    with pytest.raises(KeyboardInterrupt), signal_soon():
        call(*args, **options)


def leave_with_block(client, a, out):
    with client:
        client.submit([(a, a)], out=[out])
        while True:
            time.sleep(0.01)


# Each is given a client, an operand and an output.
SUMS = {
    "add": lambda client, a, out: client.add(a, a, out),
    "small add": lambda client, a, out: client.add(a[:9], a[:9], out[:9]),
    "result": lambda client, a, out: client.submit([(a, a)], out=[out])[0].result(),
    "packed": lambda client, a, out: client.submit([(a[0], a[0])] * 99)[0].exception(),
    "close": lambda client, a, out: (client.submit([(a, a)], out=[out]), client.close()),
    "with": leave_with_block,
}


@pytest.mark.parametrize("wait", SUMS)
def test_ctrl_c_ends_a_sum_on_a_frozen_worker(transport, client, worker, wait):
    a, out = np.ones((2, MIB))
    client.add(a, a, out)
    worker.pause()
    ctrl_c(SUMS[wait], client, a, out)
    out[:] = 7
    worker.resume()
    if wait not in ("close", "with"):
        assert (client.add(a, a) == 2).all()
    worker.stop()
    assert (out == 7).all()


@contextlib.contextmanager
def ctrl_c_at(moment):
    """Counts the moments at which Python acts on a signal: a function starts, or C returns."""
    moments = itertools.count()

    def count(_frame, event, _function):
        if event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("wait", [gpusum.Future.result, gpusum.Future.exception])
def test_ctrl_c_at_any_moment_of_a_wait_leaves_no_lock_held(client, worker, wait):
    worker.pause()
    for moment in range(30):
        (future,) = client.submit([(np.ones(4), np.ones(4))])
        with pytest.raises(KeyboardInterrupt), ctrl_c_at(moment):
            wait(future)
        client.withdraw()
        assert isinstance(future.exception(0), gpusum.WithdrawnError)


def test_a_wait_for_a_future_ends_at_its_timeout(client, worker):
    worker.pause()
    (future,) = client.submit([(np.ones(4), np.ones(4))])
    for wait, timeout in itertools.product([future.result, future.exception], [-1, 0, 0.15]):
        with pytest.raises(TimeoutError):
            wait(timeout)
    worker.resume()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert all((result == 2).all() for result in pool.map(future.result, [None, 60] * 2))


def test_ctrl_c_ends_the_other_waits_on_a_frozen_worker(transport, client, worker):
    total, x = client.create_total("frozen"), np.ones(MIB)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        group, _ = pool.map(client.group, ["pair"] * 2, [0, 1], [2, 2])
    worker.pause()
    ctrl_c(group.all_reduce, x)
    ctrl_c(total.push, x)
    ctrl_c(total.pull)
    ctrl_c(client.total, "frozen")
    ctrl_c(client.group, "other", 0, 2)
    ctrl_c(client.info)
    ctrl_c(gpusum.connect, worker.tcp, timeout=NO_TIMEOUT)
    worker.resume()
    total.push(x)
    assert total.snapshot().pushes == 1


def test_ctrl_c_ends_a_wait_for_others(transport, client):
    ctrl_c(client.group, "lonely", 0, 2)
    total = client.create_total("empty")
    ctrl_c(total.pull, wait=1)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        group, _ = pool.map(client.group, ["pair"] * 2, [0, 1], [2, 2])
    block = client.empty(1000, "f4")
    block[:] = 1
    ctrl_c(group.all_reduce, block)
    assert (client.add(block, block, out=block) == 2).all()
    with pytest.raises(gpusum.InvalidError, match="joined anew"):
        group.all_reduce(block)


def test_ctrl_c_ends_a_wait_for_a_block(client, worker):
    blocks = [client.empty(1000, "f4")]
    worker.pause()
    ctrl_c(client.empty, 1000, "f4")
    ctrl_c(blocks.clear)


def test_ctrl_c_leaves_other_threads_sums_alone(client, worker):
    a = np.ones(MIB)
    worker.pause()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        other = pool.submit(client.add, a, a)
        ctrl_c(client.add, a, a)
        worker.resume()
        assert (other.result() == 2).all()


def test_withdrawn_futures_say_so_and_later_ones_succeed(client, worker):
    pair, total = [np.ones(9)] * 2, client.create_total("withdrawn")
    worker.pause()
    futures = [*client.submit([pair]), total.submit(pair[0])]
    client.withdraw()
    assert [type(future.exception(0)) for future in futures] == [gpusum.WithdrawnError] * 2
    (later,) = client.submit([pair])
    worker.resume()
    assert (later.result() == 2).all()


def test_a_signal_handler_may_use_the_client_that_waits(worker):
    with gpusum.connect(worker.ipc, timeout=NO_TIMEOUT, lanes=1) as client:
        total = client.create_total("reentered")
        with signal_soon(lambda *_: total.push(np.ones(2))):
            assert total.pull(wait=1).tolist() == [1, 1]
