"""Arrays on a GPU, through tests/programs/gpu_caller.c, which checks every result.

A word such as "ghb" gives the place of each array: h for the host's memory, s for a shared block, g
for the caller's own GPU memory, and b for a GPU block.
"""

import json
import os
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

    def __exit__(self, *raised):
        self.kill()
        super().__exit__(*raised)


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
