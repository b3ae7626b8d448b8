"""Totals as docs/protocol.md gives them to a plain client, and what becomes of repeated, late and
stalled requests."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from harness.programs import ROOT, wait_for
from harness.totals import (
    BEGIN,
    COMMIT,
    CREATE,
    DROP,
    END,
    FIND,
    PULL,
    PUSH,
    READ,
    WRITE,
    Facts,
    frames,
    layout,
    table,
)
from harness.wire import PLACES, Block, Channel, Wire, header

ARRAY = np.arange(6, dtype=np.float32)
MIB = 1 << 20


class Plain:
    """A new total, through one connection."""

    def __init__(self, link):
        self.link, self.name = link, os.urandom(6).hex()
        self.id = Facts.of(self.ask(CREATE)).total

    def send(self, operation, operand=None, **fields):
        self.link.send(frames(operation, self.name, operand, **fields))

    def ask(self, operation, operand=None, **fields):
        self.send(operation, operand, **fields)
        return self.link.receive()

    def pull(self, dtype=np.float32):
        facts = Facts.of(self.ask(PULL, sender=99))
        reply = self.ask(READ, sender=99, count=facts.data_size, pushes=facts.pushes)
        assert self.ask(END, sender=99).status == "ok"
        return reply.array(dtype).tolist()


@pytest.fixture(params=["socket", "channel"])
def total(request, cpu_worker, keep):
    link = Wire(cpu_worker.tcp) if request.param == "socket" else Channel(cpu_worker.ipc_path)
    made = Plain(keep(link))
    yield made
    made.ask(DROP)


def refused(reply, status, cause):
    return reply.status == status and re.search(cause, reply.message)


def test_the_example_pushes_and_pulls(cpu_worker):
    command = [sys.executable, ROOT / "client/examples/total.py", cpu_worker.tcp]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert done.stdout == "2 pushes: [11. 22. 33.]\n"


def test_a_snapshot_is_its_data_its_layout_and_its_names(total):
    model = {"a": np.ones(3, np.float16), "b": np.arange(2.0)}
    assert total.ask(BEGIN, layout(model), who=b"site", weight=2).status == "ok"
    assert total.ask(WRITE, model["a"].tobytes(), offset=16).status == "ok"
    assert refused(total.ask(COMMIT), "expired", "byte 0 of the push's 22 has not been written")
    assert total.ask(WRITE, model["b"].tobytes()).status == "ok"
    assert Facts.of(total.ask(COMMIT))[1:5] == (total.id, 1, 2, 1)
    facts = Facts.of(total.ask(PULL, sender=2, mean=True))
    body = total.ask(READ, sender=2, pushes=1, count=sum(facts[5:])).body
    assert body == model["b"].tobytes() + model["a"].tobytes() + layout(model) + b"site\0"
    assert total.ask(READ, sender=2, pushes=2, count=1).status == "expired"
    assert refused(total.ask(READ, sender=2, pushes=1, count=1, offset=2**64 - 1), "invalid", "end")


def test_every_request_may_come_again(total):
    assert Facts.of(total.ask(CREATE)).total == total.id
    assert total.ask(CREATE, sender=2).status == "duplicate"
    for _ in range(2):
        assert Facts.of(total.ask(PUSH, ARRAY)).pushes == 1
    steps = (BEGIN, layout(ARRAY)), (WRITE, ARRAY.tobytes()), (COMMIT, None)
    for step in steps:
        assert [total.ask(*step, sequence=1).status for _ in range(2)] == ["ok", "ok"]
    assert Facts.of(total.ask(*steps[0], sequence=1)).counted
    assert total.ask(*steps[1], sequence=1).status == "expired"
    assert refused(total.ask(PUSH, ARRAY), "invalid", "has gone on to a later push")
    assert total.pull() == (2 * ARRAY).tolist()
    assert total.ask(DROP).status == total.ask(DROP, again=1).status == "ok"


def test_a_late_write_does_not_replace_one_that_was_answered(total):
    total.ask(BEGIN, layout(ARRAY))
    for array in ARRAY, -ARRAY:
        assert total.ask(WRITE, array.tobytes()).status == "ok"
    total.ask(COMMIT)
    assert total.pull() == ARRAY.tolist()


def test_a_push_that_was_refused_stays_refused(total):
    assert total.ask(PUSH, np.full(6, np.nan, np.float32)).status == "range"
    assert refused(total.ask(PUSH, ARRAY), "range", "element 0 is NaN")
    assert Facts.of(total.ask(FIND)).pushes == 0


def test_a_push_that_is_given_up_leaves_nothing(total):
    total.ask(BEGIN, layout(np.ones(9)))
    total.ask(WRITE, bytes(72))
    assert total.ask(PUSH, ARRAY, sender=2, wait_ms=0).status == "waiting"
    assert total.ask(END).status == "ok"
    assert total.ask(COMMIT).status == "expired"
    assert total.ask(PUSH, ARRAY, sender=2).status == "ok"
    assert total.pull() == ARRAY.tolist()


def test_a_pull_that_lacks_pushes_says_how_many(total):
    total.ask(PUSH, ARRAY, who=b"one")
    reply = total.ask(PULL, sender=2, pushes=4, wait_ms=1)
    assert refused(reply, "waiting", "it has 1 of 4 pushes, from 'one'$") and reply.element == 3


@pytest.mark.parametrize(
    ("operation", "operand", "fields", "cause"),
    [
        (PUSH, ARRAY, {"sender": 0}, "needs a sender"),
        (PUSH, ARRAY, {"shape": (2, 2)}, "the shape has 4 elements, but the count is 6"),
        (PUSH, ARRAY, {"rank": 9}, "over 8 axes"),
        (PUSH, ARRAY, {"weight": np.nan}, "the weight must be finite"),
        (PUSH, ARRAY, {"who": b"x" * 128}, "a contributor has 1 to 127 bytes"),
        (PUSH, ARRAY, {"mean": True}, "do not suit operation 9"),
        (BEGIN, layout(ARRAY)[:-1], {}, "the layout is cut off"),
        (BEGIN, layout(ARRAY) + bytes(8), {}, "too long"),
        (BEGIN, layout(ARRAY)[:16] + b"\xff" * 8, {}, "more than memory holds"),
        (BEGIN, layout({"a": ARRAY, "b": ARRAY}).replace(b"b", b"a"), {}, "'a' is there twice"),
    ],
    ids=range(10),
)
def test_malformed_requests(total, operation, operand, fields, cause):
    assert refused(total.ask(operation, operand, **fields), "invalid", cause)
    assert Facts.of(total.ask(FIND)).pushes == 0


def test_a_push_whose_client_gave_up_during_its_copy_does_not_count(start_worker, keep):
    worker = start_worker("standin", env={"STANDIN_SLOW_GPU_US": "100000"})
    total, channel = Plain(keep(Wire(worker.tcp))), keep(Channel(worker.ipc_path))
    block = keep(Block(worker.ipc_path, 4096))
    head = header(operation=PUSH, operands=1, count=8, type=2, flags=PLACES)
    channel.bytes[132] = 1  # it has given up, and the block is its own again
    channel.send([head, table(total.name, shape=[8]), block.at(0) + bytes(24)])
    assert channel.receive().status == "expired"
    assert Facts.of(total.ask(FIND)).pushes == 0


def test_pushes_wait_their_turn_by_age_and_a_stalled_one_is_dropped(start_worker, keep):
    worker = start_worker(totals={"memory": "3500KiB"}, limits={"stall": "3s"})
    total, array = Plain(keep(Wire(worker.tcp))), np.ones(MIB // 4, np.float32)
    assert total.ask(BEGIN, layout(array), sender=1).status == "ok"
    for sender, age in (2, 0), (3, 20_000), (4, 10_000):
        total.send(PUSH, array, sender=sender, who=b"%d" % sender, age_ms=age)
    assert [total.link.receive().status for _ in range(3)] == ["ok"] * 3
    assert total.ask(WRITE, array.tobytes(), sender=1).status == "expired"
    facts = Facts.of(total.ask(PULL, sender=5, out_type="f16"))
    names = total.ask(READ, sender=5, pushes=3, offset=sum(facts[5:7]), count=facts.names_size)
    assert names.body.split(b"\0") == [b"3", b"4", b"2", b""]
    assert worker.info()["totals"]["stalled"] == 1 and "whose client fell silent" in worker.log


def test_only_so_many_pushes_hold_room_at_once(start_worker, keep):
    worker = start_worker()
    total = Plain(keep(Wire(worker.tcp)))
    found = [total.ask(BEGIN, layout(ARRAY), sender=n, wait_ms=0).status for n in range(1, 21)]
    assert found == ["ok"] * 16 + ["waiting"] * 4
    total.send(PULL, sender=50, pushes=1)
    total.send(DROP)
    assert sorted(total.link.receive().status for _ in range(2)) == ["missing", "ok"]
    wait_for(lambda: not worker.info()["totals"]["memory"]["used"], "the memory to be freed")


def test_a_create_that_comes_again_after_a_crash_starts_no_smaller_sum(start_worker, keep):
    worker = start_worker()
    total = Plain(keep(Wire(worker.tcp)))
    worker.kill()
    total.link = keep(Wire(worker.start().tcp))
    assert total.ask(CREATE, again=1, total=total.id).status == "lost"
    assert Facts.of(total.ask(CREATE, total=total.id)).total != total.id
    assert total.ask(PUSH, ARRAY, total=total.id).status == "missing"


def test_a_stop_amid_copies_saves_what_has_counted(start_worker, keep):
    worker = start_worker("standin", env={"STANDIN_SLOW_GPU_US": "30000"})
    total = Plain(keep(Wire(worker.tcp)))
    assert total.ask(PUSH, ARRAY).status == total.ask(BEGIN, layout(ARRAY), sender=2).status == "ok"
    for offset in range(ARRAY.nbytes):
        total.send(WRITE, b"x", sender=2, offset=offset)
    total.link.receive()
    worker.stop()
    total.link = keep(Wire(worker.start().tcp))
    assert total.pull() == ARRAY.tolist()
