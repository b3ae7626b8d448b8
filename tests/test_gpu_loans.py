"""The protocol of GPU blocks, with no driver at the client's end."""

import mmap
import os
import socket
import struct

import numpy as np
import pytest

from harness.gpu import lent, standin_only
from harness.judge import MIB
from harness.programs import wait_for
from harness.totals import BEGIN, CREATE, table
from harness.wire import (
    IN_FRAME,
    PING,
    PLACES,
    REPLY,
    Reply,
    Wire,
    header,
    part,
    session,
    shared_request,
)
from harness.worker import Worker

STANDIN_UUID = b"a" * 16


@pytest.fixture(scope="module")
def standin():
    with Worker("standin") as worker:
        yield worker


def ask_for_loan(link, size, uuid=STANDIN_UUID):
    """Gives the reply, and the descriptors that came with it."""
    link.send(header(operation=PING) + bytes(16) + uuid + struct.pack("<Q", size))
    answer, descriptors, *_ = socket.recv_fds(link, 4096, 1)
    return Reply.parse(answer[: REPLY.size], answer[REPLY.size :]), descriptors


@pytest.fixture
def borrow(keep):
    def ask(worker, size, uuid=STANDIN_UUID):
        reply, descriptors = ask_for_loan(keep(session(worker.ipc_path)), size, uuid)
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
def test_memory_that_is_kept_after_its_session_is_never_lent_again(lender, start_caller, keep):
    with session(lender.ipc_path) as link:
        _, (descriptor,) = ask_for_loan(link, 10 * MIB)
    kept = keep(mmap.mmap(descriptor, 10 * MIB))  # the stand-in's memory is a memfd
    os.close(descriptor)
    wait_for(lambda: not lent(lender.info()), "the block to be taken back")
    start_caller(lender.ipc, "totals", "bbb", "ggg").finish()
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
