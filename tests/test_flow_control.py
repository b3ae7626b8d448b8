"""Healthy systems that are crowded or slow. Every job must succeed, with little sent twice."""

import os
import time

import numpy as np
import pytest

from harness import judge, sanitizer
from harness.fake import FakeWorker
from harness.judge import KIB, MIB, assert_same, expected
from harness.library import Failure, job
from harness.programs import run, wait_for
from harness.relay import Relay
from harness.wire import HELLO, PING, Wire, header, request


def crowd(endpoints, clients, operands, size):
    result = run("crowd", endpoints, clients, operands, size, 1, timeout=280)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_allowance_is_an_equal_share_for_each_client_that_asks(start_worker, keep):
    worker = start_worker(limits={"memory": "60MiB"})

    def allowances(client, lanes):
        ping = [header(operation=PING, client=client)]
        return {keep(Wire(worker.tcp)).ask(ping).allowance for _ in range(lanes)}

    assert allowances(1, lanes=3) == {30 * MIB}
    assert allowances(2, lanes=1) == {15 * MIB}
    assert allowances(0, lanes=1) == {0}


def test_the_library_keeps_within_its_allowance(keep, connect):
    allowance, held, most = 600 * KIB, [], []

    def hold(request):
        held.append(request)
        most.append(sum(3 * len(waiting.frames[0]) for waiting in held))
        return []

    def release():
        replies = [(r.peer, r.reply(allowance=allowance)) for r in held]
        held.clear()
        return replies

    fake = keep(FakeWorker(hold, lambda r: [r.reply(allowance=allowance)], on_quiet=release))
    pair = judge.operands("u8", 2 * MIB)
    assert_same(connect(fake.tcp, lanes=4).add(*pair), expected(pair))
    assert most[0] <= 256 * KIB, "it starts small"
    assert allowance / 2 < max(most) <= allowance


@pytest.mark.long
@sanitizer.measures_memory
def test_two_hundred_clients_start_a_wide_sum_at_once(start_worker, transport):
    worker = start_worker()
    crowd(worker.tcp, 200, 1024, 32 * KIB)
    drops = worker.info()["drops"]
    assert drops["memory"] == drops["stalled"] == 0
    # With many cores they have more lanes than limits.connections, and idle channels give way too.
    lanes = len(os.sched_getaffinity(0)) // 2
    assert drops["connections"] == 0 or 200 * lanes > 1024 or transport == "shared_memory"
    assert 1 <= worker.bytes_added()["cpu"] / (200 * 1025 * 32 * KIB) < 1.05


@pytest.mark.long
@pytest.mark.parametrize(
    ("clients", "workers", "megabits", "size"),
    [(40, 1, 100, 4 * MIB), (1, 1, 2, 3 * MIB // 2), (1, 2, 5, 4 * MIB)],
)
def test_a_slow_link(start_worker, keep, clients, workers, megabits, size):
    """Each takes longer than the default timeout."""
    routes = ([start_worker()] for _ in range(workers))
    link = keep(Relay(*routes, bits_a_second=megabits * 1e6))
    crowd(link.tcp, clients, 2, size)
    assert 1 <= link.carried["up"] / (clients * 2 * size) < 1.05


def test_a_chunk_that_outlasts_the_timeout_on_its_way(cpu_worker, keep, connect):
    link = keep(Relay([cpu_worker], bits_a_second=5e5, buffer=4 * KIB))
    arrays = judge.operands("u8", 190, 1024)  # which are never cut smaller
    result = connect(link.tcp, timeout=2).sum(arrays, overflow="wrap")
    assert_same(result, expected(arrays, overflow="wrap"))


@pytest.mark.usefixtures("transport")
def test_a_worker_that_is_slow_but_alive_is_not_given_up(start_worker, connect):
    worker = start_worker("standin", env={"STANDIN_SLOW_GPU_US": "500000"})
    pair = judge.operands("f32", 9)
    assert_same(connect(worker.tcp, timeout=4).add(*pair), expected(pair))
    assert worker.info()["requests"]["ok"] == 1


@pytest.mark.parametrize("batch", [False, True])
def test_a_chunk_over_a_limit_is_cut_smaller(keep, connect, batch):
    fake = keep(FakeWorker(lambda r: [r.reply("limit" if r.header.count > 5000 else "ok")]))
    client, (a, b) = connect(fake.tcp), judge.operands("f32", 64 * 4000)
    parts = 64 if batch else 1
    jobs = [job(pair) for pair in zip(np.split(a, parts), np.split(b, parts), strict=True)]
    for tag, made in enumerate(jobs):
        made.tag = tag
    client.submit(jobs)
    assert not any(client.collect().values())
    assert_same(np.concatenate([made.result for made in jobs]), a + b)

    fake.on_sum = lambda request: [request.reply("limit")]
    with pytest.raises(Failure, match=r"^limit: .*as the script says"):
        client.add(a, b)


@pytest.mark.usefixtures("transport")
def test_the_largest_chunks_suit_the_smallest_worker(start_worker, connect):
    worker, pair = start_worker(limits={"memory": "16MiB"}), judge.operands("u8", 64 * MIB)
    result = connect(worker.tcp, chunk_size=16 * MIB, lanes=1).sum(pair, overflow="wrap")
    assert_same(result, pair[0] + pair[1])


def test_a_worker_from_before_the_hello_is_named(keep, connect):
    fake = keep(FakeWorker(on_ping=lambda request: [request.reply("invalid")]))
    with pytest.raises(Failure, match=r"^protocol: .*older"):
        connect(fake.tcp)


@pytest.mark.usefixtures("transport")
def test_small_sums_are_spread_and_pass_over_frozen_workers(start_worker, connect):
    workers, pair = [start_worker() for _ in range(8)], judge.operands("f32", 9)
    client = connect(",".join(worker.tcp for worker in workers), timeout=10, lanes=2)
    client.add(*judge.operands("f32", 4 * MIB))  # which connects the second lanes too

    def all_have_sums():
        for _ in range(80):
            assert_same(client.add(*pair), expected(pair))
        return all(worker.info()["requests"]["ok"] >= 10 for worker in workers)

    wait_for(all_have_sums, "every worker to get sums")
    for worker in workers[:2]:
        worker.pause()
    for _ in range(20):
        assert_same(client.add(*pair), expected(pair))

    workers[0].kill()
    workers[0].start()
    wait_for(lambda: client.add(*pair).any() and workers[0].info()["requests"]["ok"], "its return")


def test_a_timeout_blames_only_the_worker_at_fault(keep, connect):
    def withhold(request):
        silent.append(request.worker)
        for fake in fakes:  # so that no other gets the chunk
            fake.on_ping = lambda _: []
        return []

    silent, fakes = [], [keep(FakeWorker(withhold)) for _ in range(3)]
    client = connect(",".join(fake.tcp for fake in fakes), timeout=0.3, lanes=1)
    time.sleep(0.1)  # for the other lanes to connect
    with pytest.raises(Failure, match=r"^timeout") as failure:
        client.add(*judge.operands("f32", 9))
    assert silent and [fake for fake in fakes if fake.tcp in failure.value.message] == silent


@pytest.mark.parametrize("frozen_first", [True, False])
def test_a_silent_worker_behind_one_address_is_given_up(start_worker, keep, connect, frozen_first):
    frozen, healthy, pair = start_worker(), start_worker(), judge.operands("f32", 9)
    service = keep(Relay([frozen, frozen, healthy]))
    if frozen_first:
        frozen.pause()
    client = connect(service.tcp, timeout=10, lanes=1)
    frozen.pause()
    assert_same(client.add(*pair), expected(pair))
    assert healthy.info()["requests"]["ok"] == 1


def test_idle_connections_make_room(start_worker, keep, connect):
    worker, pair = start_worker(limits={"connections": 32}), judge.operands("f32", 2 * MIB)
    link = keep(Relay([worker]))
    clients = [connect(link.tcp, lanes=8, timeout=10) for _ in range(4)]
    wait_for(
        lambda: (
            all(client.add(*pair).any() for client in clients)
            and clients[0].info()["connections"]["used"] == 32
        ),
        "every lane to connect",
    )
    for client in connect(link.tcp, timeout=10), *clients:
        assert_same(client.add(*pair), expected(pair))


def slow_request(wire, **fields):
    """Keeps a connection at work on a GPU that has stopped."""
    wire.send(request(judge.operands("u8", 9), overflow=1, **fields))
    assert wire.ask([header(operation=PING, **fields)]).status == "ok"


@pytest.fixture
def full_worker(start_worker):
    limits = {"connections": 4, "device": "1h", "drain": "10ms"}
    return start_worker("standin", env={"STANDIN_HANG_AFTER": "1"}, limits=limits)


def test_a_client_that_is_turned_away_is_told_why(full_worker, keep, connect):
    for _ in range(4):
        slow_request(keep(Wire(full_worker.tcp)))
    time.sleep(0.3)  # longer than it takes to count as idle
    reply = keep(Wire(full_worker.tcp)).ping()
    assert reply.status == "busy" and "limits.connections" in reply.message
    with pytest.raises(Failure, match=r"^timeout: .*limits.connections"):
        connect(full_worker.tcp, timeout=1)


def test_a_client_with_many_connections_gives_one_up(full_worker, keep):
    lanes = [keep(Wire(full_worker.tcp)) for _ in range(4)]
    for lane in lanes:
        slow_request(lane, client=1)
    assert keep(Wire(full_worker.tcp)).ask([header(operation=HELLO, client=2)]).status == "ok"
    statuses = [lane.ask([header(operation=PING, client=1)]).status for lane in lanes]
    assert sorted(statuses) == ["draining", "ok", "ok", "ok"]
