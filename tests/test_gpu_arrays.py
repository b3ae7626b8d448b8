"""Arrays on a GPU, through tests/programs/gpu_caller.c, which checks every result.

A word such as "ghb" gives the place of each array: h for the host's memory, s for a shared block, g
for the caller's own GPU memory, and b for a GPU block.
"""

import contextlib
import json
import mmap
import os
import re
import signal
import socket
import struct
import subprocess

import numpy as np
import pytest

from harness.programs import BIN, LIBRARY, wait_for
from harness.totals import BEGIN, CREATE, table
from harness.wire import (
    IN_FRAME,
    PING,
    PLACES,
    REPLY,
    Channel,
    Reply,
    Wire,
    header,
    part,
    session,
    shared_request,
)
from harness.worker import Worker, has_gpu, with_standin_driver

MIB = 1 << 20
STANDIN_UUID = b"a" * 16


@pytest.fixture(scope="module", params=["standin", "gpu"])
def gpu(request):
    if request.param == "gpu" and not has_gpu():
        pytest.skip("this host has no GPU")
    return request.param


@pytest.fixture
def lender(gpu, start_worker):
    return start_worker(gpu)


@pytest.fixture
def start(gpu, keep):
    """Starts a caller on the driver that goes with the worker's."""

    def start_caller(endpoint, *words):
        env = with_standin_driver() if gpu == "standin" else None
        command = [BIN / "gpu_caller", endpoint, *map(str, words)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return keep(Caller(command, text=True, env=env, **pipes))

    return start_caller


class Caller(subprocess.Popen):
    def finish(self):
        """Gives the worker's info as the caller last saw it."""
        output, errors = self.communicate(timeout=120)
        assert (self.returncode, errors) == (0, "")
        return json.loads(output)

    def order(self, line=""):
        """For the scene "orders"."""
        print(line, file=self.stdin, flush=True)

    def answer(self):
        """Gives the status, and keeps the message."""
        line = self.stdout.readline()
        assert line, self.stderr.read()
        status, _, self.message = line.rstrip().partition(" ")
        return status

    def ask(self, line=""):
        self.order(line)
        return self.answer()

    def pull(self):
        """Gives the number of pushes."""
        assert (self.ask("pull"), self.ask()) == ("pulled", "ok"), self.message
        return int(self.message)

    def __exit__(self, *raised):
        self.kill()
        super().__exit__(*raised)


def order_all(callers, line):
    for caller in callers:
        caller.order(line)


def ask_all(callers, line):
    order_all(callers, line)
    return [caller.answer() for caller in callers]


def join(start, worker, places, *options):
    """Gives ranks that have had one all-reduce, and so have their scratch blocks."""
    ranks = [
        start(worker.ipc, "orders", place + "hh", rank, len(places), *options)
        for rank, place in enumerate(places)
    ]
    join_anew(ranks)
    return ranks


def join_anew(ranks):
    for line in "join", "all-reduce", "all-reduce":
        assert set(ask_all(ranks, line)) == {"ok"}, [rank.message for rank in ranks]


def lent(info):
    return info["gpu_memory"]["used"]


def test_the_library_needs_no_cuda():
    linked = subprocess.run(["ldd", LIBRARY], capture_output=True, text=True, check=True).stdout
    assert "libzmq" in linked and "libcuda" not in linked


def test_sums_of_arrays_in_any_places(lender, start):
    info = start(lender.ipc, "sums", "ggg", "bbb", "hbg", "bgsh").finish()
    assert lent(info) > 24 * MIB  # the scratch block for a large pair
    wait_for(lambda: not lent(lender.info()), "the scratch block to be given back")


def test_pushes_and_pulls_in_any_places(gpu, start_worker, start):
    worker = start_worker(gpu, pipeline={"cpu_below": "704KiB"})  # so small totals are on the CPU
    assert lent(start(worker.ipc, "totals", "ghg", "bbb").finish())


@pytest.mark.parametrize("places", ["ggb", "gbhs", "g"])
def test_all_reduce_in_any_places(lender, start, places):
    for rank in [start(lender.ipc, "all-reduce", places, rank) for rank in range(len(places))]:
        rank.finish()
    if places == "ggb":  # joining, the small array, the opening step, the vote, and one large part
        assert lender.info()["groups"]["sums"] == 5


def test_ranks_with_no_channel_send_large_parts_on_the_socket(gpu, start_worker, start, keep):
    worker = start_worker(gpu, limits={"connections": 16})
    for number in range(8):
        keep(Channel(worker.ipc_path, client=1 + number))
    for rank in [start(worker.ipc, "all-reduce", "gb", rank) for rank in range(2)]:
        assert rank.finish()["transport"] == "socket"
    assert worker.info()["groups"]["sums"] == 5


def test_a_group_goes_on_after_a_restart(lender, start):
    ranks = [start(lender.ipc, "all-reduce", "gb", rank, "twice") for rank in range(2)]
    assert [rank.stdout.readline() for rank in ranks] == ["summed\n"] * 2
    lender.stop()
    lender.start()
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    for rank in ranks:
        rank.finish()


@pytest.mark.parametrize("way", ["socket", "cpu"])
def test_the_same_program_works_through_the_host(gpu, start_worker, start, request, way):
    if way == "socket":
        request.getfixturevalue("socket_only")
    worker = start_worker("cpu" if way == "cpu" else gpu)
    scenes = ["sums", "gbhg"], ["totals", "ghb"], ["all-reduce", "gb", 0], ["all-reduce", "gb", 1]
    for caller in [start(worker.ipc, *scene) for scene in scenes]:
        assert not lent(caller.finish())


def test_blocks_are_zeroed_limited_and_checked(gpu, start_worker, start):
    worker = start_worker(gpu, limits={"gpu_memory": "16MiB"})
    assert not lent(start(worker.ipc, "rules").finish())
    assert "left of limits.gpu_memory" in worker.log


def test_a_block_outlasts_the_worker_that_lent_it(lender, start):
    caller = start(lender.ipc, "twice")
    assert caller.stdout.readline() == "summed\n"
    lender.kill()
    lender.start()
    caller.stdin.write("\n")
    assert lent(caller.finish())  # a new scratch block


def test_callers_that_are_killed_in_mid_sum_cost_nobody_else(lender, start):
    other = start(lender.ipc, "twice")
    assert other.stdout.readline() == "summed\n"
    before = lent(lender.info())
    for place in "gb":
        done = sum(lender.bytes_added().values())
        victim = start(lender.ipc, "for-ever", place)
        lender.await_work(done + 50 * MIB)
        victim.kill()
        wait_for(lambda: lent(lender.info()) == before, "its blocks to be taken back")
    other.stdin.write("\n")
    other.finish()


def test_threads_share_a_client_and_its_scratch_blocks(lender, start):
    caller = start(lender.ipc, "threads", "totals", "ggg", "ggg", "gbg", "bbb", "hgb")
    assert caller.answer() == "started"
    wait_for(lambda: lender.info()["totals"]["pulls"] >= 15 or caller.poll(), "pulls", 120)
    caller.order()
    caller.finish()
    wait_for(lambda: not lent(lender.info()), "the scratch blocks to be given back")


def test_threads_go_on_through_restarts(lender, start):
    caller = start(lender.ipc, "threads", "sums", "ggg", "ggg", "gbb", "hgg")
    assert caller.answer() == "started"
    for end in lender.kill, lender.stop, lender.kill:
        lender.await_work(100 * MIB)
        end()
        lender.start()
    caller.order()
    caller.finish()


def test_another_worker_takes_over(gpu, start_worker, start):
    workers = [start_worker(gpu) for _ in range(2)]
    caller = start(",".join(worker.ipc for worker in workers), "threads", "sums", "ggg", "bbb")
    assert caller.answer() == "started"
    workers[0].await_work(50 * MIB)
    workers[0].kill()
    workers[1].await_work(sum(workers[1].bytes_added().values()) + 50 * MIB)
    caller.order()
    assert not lent(caller.finish())


def test_idle_scratch_blocks_make_room_for_a_block(gpu, start_worker, start):
    worker = start_worker(gpu, limits={"gpu_memory": "32MiB"})
    caller = start(worker.ipc, "orders", "ggg")
    assert caller.ask("sum") == "ok" and lent(worker.info()) == 26 * MIB
    assert [caller.ask("alloc") for _ in range(4)] == ["ok", "ok", "ok", "limit"]
    assert caller.ask("sum") == "ok"


def test_a_frozen_worker_costs_only_the_calls_that_meet_it(lender, start):
    caller = start(lender.ipc, "orders", "ggg", "-t", 4)
    assert caller.ask("sum") == "ok"
    lender.pause()
    assert caller.ask("sum") == "timeout"
    lender.resume()
    assert caller.ask("sum") == "ok"


@pytest.mark.parametrize("places", ["gb", "gh"])
def test_a_crash_at_any_point_of_an_all_reduce_gives_no_wrong_result(lender, start, places):
    ranks = join(start, lender, places, "-t", 4)
    done = sum(lender.bytes_added().values())
    order_all(ranks, "\n".join(["all-reduce"] * 20))
    lender.await_work(done + 50 * MIB)
    lender.kill()
    lender.start()
    for rank in ranks:
        statuses = " ".join(rank.answer() for _ in range(20)) + " "
        assert re.fullmatch("(ok )*((lost|timeout) (invalid )*)?", statuses)
    join_anew(ranks)


def test_a_forked_child_neither_ends_a_loan_nor_prolongs_it(lender, start):
    caller = start(lender.ipc, "orders", "bgg")
    assert [caller.ask(line) for line in ("sum", "fork", "sum")] == ["ok"] * 3
    assert lent(lender.info()) == 28 * MIB
    caller.kill()
    wait_for(lambda: not lent(lender.info()), "its blocks to be taken back")
    caller.stdin.close()
    assert not caller.stderr.read()


# What only the stand-in can do: have two GPUs, and hold a worker in the middle of a call.

standin_only = pytest.mark.parametrize("gpu", ["standin"], indirect=True)


@standin_only
@pytest.mark.parametrize("devices", ["cuda:0 cuda:1", "cuda:1 cuda:0", "cpu cuda:1"])
def test_a_worker_lends_on_one_of_two_gpus(gpu, start_worker, start, devices):
    worker = start_worker(gpu, env={"STANDIN_GPUS": "2"}, devices=devices.split())
    first = worker.info()["devices"][0]["name"]
    for number in range(2):
        ranks = [start(worker.ipc, "orders", "gbg", n, 2, "-g", n & number) for n in range(2)]
        assert ask_all(ranks, "join") + ask_all(ranks, "all-reduce") == ["ok"] * 4
        assert [ranks[1].ask(line) for line in ("sum", "create", "push")] == ["ok"] * 3
        assert ranks[1].pull() == 1
        ranks[0].finish()
        assert bool(lent(ranks[1].finish())) or first != f"cuda:{number}"


@pytest.fixture
def held(start_worker, tmp_path):
    """A worker whose GPU `hold` can stop. The small steps of an all-reduce are for its CPU."""
    env = {"STANDIN_HOLD": str(tmp_path / "hold")}
    return start_worker("standin", env, pipeline={"cpu_below": "1KiB"}, limits={"device": "600s"})


@pytest.fixture
def hold(tmp_path):
    @contextlib.contextmanager
    def holding(order):
        """Stops the GPU, calls `order`, and waits until that has brought the GPU some work."""
        file = tmp_path / "hold"
        file.touch()
        try:
            order()
            wait_for(lambda: file.stat().st_size, "the GPU to get work")
            yield
        finally:
            file.unlink()

    return holding


def interfere(worker, hold, order, how):
    """Restarts the worker while its GPU has the work that `order` brings."""
    with hold(order):
        if how == "killed":
            worker.kill()
        else:
            worker.signal(signal.SIGTERM)
            wait_for(lambda: "draining" in worker.log, "the drain")
    worker.process.wait()
    worker.start()


HOW = pytest.mark.parametrize("how", ["killed", "stopped"])


@standin_only
@HOW
@pytest.mark.parametrize("places", ["ggg", "bbb"])
def test_a_sum_survives_a_restart(held, hold, start, places, how):
    caller = start(held.ipc, "orders", places)
    assert caller.ask("sum") == "ok"
    interfere(held, hold, lambda: caller.order("sum"), how)
    assert [caller.answer(), caller.ask("sum"), caller.ask("sum")] == ["ok"] * 3
    assert lent(held.info()) == 26 * MIB


@standin_only
@HOW
@pytest.mark.parametrize("places", ["ggg", "bbb"])
@pytest.mark.parametrize("call", ["push", "pull"])
def test_a_total_survives_a_stop_and_is_lost_in_a_crash(held, hold, start, call, places, how):
    caller = start(held.ipc, "orders", places)
    assert [caller.ask("create"), caller.ask("push")] == ["ok"] * 2
    if call == "pull":
        assert caller.ask("pull") == "pulled"
    interfere(held, hold, lambda: caller.order("push" if call == "push" else ""), how)
    assert caller.answer() == ("lost" if how == "killed" else "ok"), caller.message
    if how == "stopped":
        assert caller.pull() == (2 if call == "push" else 1)
    assert [caller.ask("create"), caller.ask("push"), caller.pull()] == ["ok", "ok", 1]


@standin_only
@pytest.mark.parametrize("places", ["gg", "gb"])
def test_an_all_reduce_is_lost_with_its_worker(held, hold, start, places):
    ranks = join(start, held, places)
    interfere(held, hold, lambda: order_all(ranks, "all-reduce"), "killed")
    assert [rank.answer() for rank in ranks] == ["lost", "lost"]
    assert ask_all(ranks, "all-reduce") == ["invalid", "invalid"]
    join_anew(ranks)


@standin_only
def test_an_all_reduce_that_is_being_summed_outlasts_a_stop(held, hold, start):
    ranks = join(start, held, "gb")
    interfere(held, hold, lambda: order_all(ranks, "all-reduce"), "stopped")
    assert [rank.answer() for rank in ranks] == ["ok", "ok"]
    assert ask_all(ranks, "all-reduce") == ["ok", "ok"]


@standin_only
def test_an_all_reduce_times_out_on_a_gpu_that_hangs(held, hold, start):
    ranks = join(start, held, "gg", "-t", 4)
    with hold(lambda: order_all(ranks, "all-reduce")):
        assert [rank.answer() for rank in ranks] == ["timeout", "timeout"]
    join_anew(ranks)


@standin_only
def test_a_rank_that_dies_in_the_sum_leaves_no_wrong_result(held, hold, start):
    ranks = join(start, held, "gb")
    with hold(lambda: order_all(ranks, "all-reduce")):
        ranks[1].kill()
        ranks[1].wait()
    assert ranks[0].answer() == "ok" or "rank 1 left during the sum" in ranks[0].message
    wait_for(lambda: lent(held.info()) == 10 * MIB, "its block to be taken back")
    assert ranks[0].ask("sum") == "ok"


def give_up(caller, how):
    if how == "withdrawn":
        caller.send_signal(signal.SIGUSR1)
    assert caller.answer() == how, caller.message


GIVING_UP = pytest.mark.parametrize(
    ("how", "options"),
    [("withdrawn", ["-i"]), ("timeout", ["-t", 4])],
    ids=["withdrawn", "timeout"],
)


def sum_until_lent(caller, worker):
    """A worker that is slow to lend is not waited for."""
    wait_for(lambda: caller.ask("sum") == "ok" and lent(worker.info()), "a scratch block")


@standin_only
@GIVING_UP
def test_a_scratch_block_that_may_still_be_written_is_replaced(held, hold, start, how, options):
    caller = start(held.ipc, "orders", "ggg", *options)
    sum_until_lent(caller, held)
    with hold(lambda: caller.order("sum")):
        give_up(caller, how)
        caller.order("sum")
        wait_for(lambda: lent(held.info()) == 2 * 26 * MIB, "the caller to ask for another")
    assert caller.answer() == "ok", caller.message
    wait_for(lambda: lent(held.info()) <= 26 * MIB, "the first to be taken back")


@standin_only
@GIVING_UP
def test_a_push_that_was_given_up_does_not_count_the_next_bytes(held, hold, start, how, options):
    caller = start(held.ipc, "orders", "ggg", *options)
    sum_until_lent(caller, held)
    assert [caller.ask("create"), caller.ask("push")] == ["ok", "ok"]
    with hold(lambda: caller.order("push")):
        give_up(caller, how)
        caller.order("sum")
        give_up(caller, how)
    wait_for(lambda: not held.info()["totals"]["transfers"], "the push to end")
    assert caller.pull() == 1


@standin_only
def test_a_block_in_use_is_not_freed_and_outlasts_its_client(held, hold, start):
    caller = start(held.ipc, "orders", "bbb")
    assert caller.ask("sum") == "ok"
    with hold(lambda: caller.order("submit")):
        assert [caller.answer(), caller.ask("free"), caller.ask("close")] == ["ok", "invalid", "ok"]
        assert lent(held.info()) == 30 * MIB
    wait_for(lambda: not lent(held.info()), "its blocks to be taken back")


# The protocol, with no driver at the client's end.


@pytest.fixture(scope="module")
def standin():
    with Worker("standin") as worker:
        yield worker


@pytest.fixture
def borrow(keep):
    def ask(worker, size, uuid=STANDIN_UUID):
        link = keep(session(worker.ipc_path))
        link.send(header(operation=PING) + bytes(16) + uuid + struct.pack("<Q", size))
        answer, descriptors, *_ = socket.recv_fds(link, 4096, 1)
        reply = Reply.parse(answer[: REPLY.size], answer[REPLY.size :])
        assert len(descriptors) == (reply.status == "ok")
        for descriptor in descriptors:
            os.close(descriptor)
        return reply

    return ask


def place(reply, offset=0):
    return reply.body + struct.pack("<Q", offset)


@pytest.mark.parametrize(
    ("size", "uuid", "status", "cause"),
    [
        (0, STANDIN_UUID, "invalid", "1 byte to 1 TiB"),
        (2**64 - 1, STANDIN_UUID, "invalid", "1 byte to 1 TiB"),
        (9 << 30, STANDIN_UUID, "limit", "limits.gpu_memory"),
        (1, b"b" * 16, "invalid", "another GPU"),
    ],
)
def test_a_loan_is_refused_with_the_cause(standin, borrow, size, uuid, status, cause):
    reply = borrow(standin, size, uuid)
    assert reply.status == status and cause in reply.message


def test_places_in_a_gpu_block_are_checked(standin, borrow, keep):
    block, wire = borrow(standin, 100), keep(Wire(standin.ipc))
    for offset, cause in (51, "pass the end"), (2**64 - 1, "pass the end"), (1, "partly overlaps"):
        reply = wire.ask(shared_request([place(block), place(block), place(block, offset)], 50))
        assert reply.status == "invalid" and cause in reply.message
    ones = np.ones(50, np.uint8)
    reply = wire.ask([*shared_request([place(block, 49), IN_FRAME, IN_FRAME], 50), ones])
    assert list(reply.array(np.uint8)) == [1] * 50


@standin_only
def test_memory_that_is_kept_after_its_session_is_never_lent_again(lender, start, keep):
    with session(lender.ipc_path) as link:
        link.send(header(operation=PING) + bytes(16) + STANDIN_UUID + struct.pack("<Q", 10 * MIB))
        _, (descriptor,), *_ = socket.recv_fds(link, 4096, 1)
    kept = keep(mmap.mmap(descriptor, 10 * MIB))  # the stand-in's memory is a memfd
    os.close(descriptor)
    wait_for(lambda: not lent(lender.info()), "the block to be taken back")
    start(lender.ipc, "totals", "bbb", "ggg").finish()
    assert not any(kept.read().strip(b"\0"))


def test_a_layout_in_a_gpu_block_is_refused(standin, borrow, keep):
    wire = keep(Wire(standin.ipc))
    assert wire.ask([header(operation=CREATE), table("total")]).status == "ok"
    head, places = shared_request([place(borrow(standin, 64)), IN_FRAME], 64, operation=BEGIN)
    reply = wire.ask([head, table("total", sender=2), places])
    assert reply.status == "invalid" and "a layout cannot be in a GPU block" in reply.message


def test_a_kept_result_is_not_copied_to_a_gpu_block(standin, borrow, keep):
    wires, ones = [keep(Wire(standin.ipc)) for _ in range(2)], np.ones(8, np.uint8)
    for rank, wire in enumerate(wires):
        wire.send(part(ones, rank, 2))
    assert [wire.receive().status for wire in wires] == ["ok", "ok"]
    head, table, operand = part(ones, 0, 2, wait_ms=1, flags=PLACES)
    assert (
        wires[0].ask([head, table, IN_FRAME + place(borrow(standin, 8)), operand]).status == "busy"
    )
