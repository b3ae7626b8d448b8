"""Giving jobs up, in the library. test_python_futures.py does that to every kind of wait."""

import random
import threading

import numpy as np
import pytest

from harness.judge import MIB, assert_same, operands
from harness.library import Failure, Interrupted, Options, call, job
from harness.totals import create, push

NO_TIMEOUT = 10_000  # seconds, so that only a withdrawal can end a wait


def withdraw(client):
    call("withdraw", client.handle)


def test_options_from_before_interrupted_are_taken(cpu_worker, connect):
    always = Interrupted(lambda _: True)
    client = connect(cpu_worker.tcp, size=Options.interrupted.offset, interrupted=always)
    assert client.add(np.ones(MIB), np.ones(MIB)).min() == 2


@pytest.mark.parametrize("count", [10, MIB])
def test_an_interrupted_call_lets_go_of_its_arrays(start_worker, transport, connect, count):
    worker, stop = start_worker(), threading.Event()
    interrupted = Interrupted(lambda _: stop.is_set())
    client = connect(worker.tcp, timeout=NO_TIMEOUT, interrupted=interrupted)
    a, b = operands("f32", count)
    out = client.add(a, b)
    worker.pause()
    waiting = client.start_add(a, b, out)
    with pytest.raises(TimeoutError):
        waiting.result(0.2)
    stop.set()
    assert waiting.exception().status == "withdrawn"
    stop.clear()
    out[:] = 7
    worker.resume()
    assert_same(client.add(a, b), a + b)
    assert (out == 7).all()


def test_submitted_sums_and_pushes_are_withdrawn_from_every_worker(start_worker, connect):
    workers = [start_worker(), start_worker()]
    client = connect(",".join(worker.tcp for worker in workers), timeout=NO_TIMEOUT)
    total, x = create(client), np.ones(MIB)
    total.push(x)
    for worker in workers:
        worker.pause()
    client.submit([job([x[:size], x[:size]], tag=size) for size in (1, 2, 3, MIB)])
    total.submit([push(x, tag=4), push(x, tag=5)])
    withdraw(client)
    assert [failure.status for failure in client.collect().values()] == ["withdrawn"] * 6
    for worker in workers:
        worker.resume()
    assert total.pull().pushes == 1


def test_each_job_completes_once_and_each_push_counts_whole(cpu_worker, transport, connect):
    client, rng, x = connect(cpu_worker.tcp), random.Random(1), np.ones(300_000, np.float32)
    total, sent = create(client), 0
    for _ in range(40):
        jobs = [job([x[:n], x[:n]], tag=n) for n in rng.sample([*range(1, 99), x.size], 60)]
        client.submit(jobs)
        total.submit([push(x, who=str(sent), tag=0)])
        outcomes = dict(client.wait(rng.randrange(1, 9), rng.randrange(2)))
        withdraw(client)
        outcomes |= client.collect()
        assert len(outcomes) == len(jobs) + 1
        assert {failure.status for failure in outcomes.values() if failure} <= {"withdrawn"}
        assert all(outcomes[made.tag] or (made.result == 2).all() for made in jobs)
        try:
            total.push(x, who=str(sent))
            assert outcomes[0]
        except Failure as failure:
            assert failure.status == "duplicate"
            assert not outcomes[0] or "may or may not have counted" in outcomes[0].message
        sent += 1
    assert (total.pull().data == sent).all()
