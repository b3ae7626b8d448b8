"""The worker and the library against docs/protocol.md, with peers that break it."""

import random
import re
import struct

import numpy as np
import pytest
import zmq

from harness import judge, wire
from harness.fake import FakeWorker, honest
from harness.judge import KIB, MIB, assert_same, expected
from harness.library import Client, Failure, job
from harness.programs import ROOT
from harness.wire import IN_FRAME, INFO, MEAN, PING, PLACES, WEIGHTS, Wire, header, request

DOC = (ROOT / "docs/protocol.md").read_text()
TYPES_H = (ROOT / "include/gpusum_types.h").read_text()
PAIR = [np.array([1, 2, 3], np.float32), np.array([10, 20, 30], np.float32)]
HEAD, A, B = request(PAIR, id=7)


def changed(**fields):
    return request(PAIR, id=7, **fields)


def with_table(table, **fields):
    return [changed(**fields)[0], table, A, B]


def with_byte(offset):
    return [HEAD[:offset] + b"\1" + HEAD[offset + 1 :], A, B]


def test_the_doc_lists_every_type_and_status():
    rows = re.findall(r"X\(\w+, (\d+), (\w+)(,|\))", TYPES_H)
    types = {name: int(number) for number, name, after in rows if after == ","}
    statuses = [(number, name) for number, name, after in rows if after == ")"]
    documented = re.findall(r"(\d+) `(\w+)`", re.search(r"\| type \|.*", DOC)[0])
    assert {name: int(number) for number, name in documented} == types == wire.TYPE_NUMBERS
    numbered = statuses[: len(wire.STATUSES)]
    on_the_wire = [row for row in numbered if row[1] not in ("denied", "timeout")]
    assert re.findall(r"^\| (\d+) \| `(\w+)` \|", DOC, re.MULTILINE) == on_the_wire
    assert [name for _, name in numbered] == wire.STATUSES
    assert f'"{wire.REQUEST.format}"' in DOC and f'"{wire.REPLY.format}"' in DOC


@pytest.mark.parametrize("kind", [zmq.REQ, zmq.DEALER])
def test_the_example_in_the_doc(worker, keep, kind):
    example = re.search(r"```\nrequest(.*?)\nreply(.*?)\n```", DOC, re.DOTALL)
    sent, received = (
        [bytes.fromhex(line.replace("(16 zero bytes)", "00" * 16)) for line in text.split("\n")]
        for text in example.groups()
    )
    client = keep(Wire(worker.tcp, kind))
    client.send(sent)
    assert client.socket.recv_multipart() == received


def test_a_dealer_gets_its_empty_frame_back(cpu_worker, keep):
    client = keep(Wire(cpu_worker.tcp))
    client.send([b"", header(operation=PING, id=2**64 - 1)])
    delimiter, *reply = client.socket.recv_multipart()
    assert delimiter == b"" and wire.Reply.parse(*reply) == ("ok", 2**64 - 1, 0, b"", 0)


def test_empty_and_largest_arrays(worker, keep):
    client = keep(Wire(worker.ipc, zmq.REQ))
    assert client.ask(request([np.zeros(0), np.zeros(0)])) == ("ok", 0, 0, b"", 0)
    a = np.arange(8 * MIB, dtype=np.int64)
    assert_same(client.ask(request([a, a])).array(a.dtype), a + a)


BAD_REQUESTS = {
    "magic": (changed(magic=b"GSUN"), "invalid", "magic"),
    "empty message": ([b""], "invalid", "header"),
    "text": ([b"GET / HTTP/1.1\r\n\r\n"], "invalid", "header"),
    "short header": ([HEAD[:-1], A, B], "invalid", "47 bytes"),
    "long header": ([HEAD + b"\0", A, B], "invalid", "49 bytes"),
    "version 0": (changed(version=0), "protocol", "version 0"),
    "version 2": ([changed(version=2)[0] + bytes(16)], "protocol", "version 2"),
    "operation": (changed(operation=0xFFFF), "invalid", "operation 65535"),
    "ping with frames": ([header(operation=PING, id=7), A], "invalid", "frames"),
    "info with fields": ([header(operation=INFO, id=7, count=1)], "invalid", "fields"),
    "count too low": (changed(count=2), "invalid", "count of 2"),
    "count too high": (changed(count=4), "invalid", "count of 4"),
    "count wraps round": (changed(count=2**62 + 3), "limit", "count"),
    "no operands": (changed(operands=0)[:1], "invalid", "operands"),
    "no operand": (changed(operands=0)[:1], "invalid", "operands"),
    "1025 operands": (request(PAIR[:1] * 1025, id=7), "invalid", "1025"),
    "missing frame": ([HEAD, A], "invalid", "1 operand frames"),
    "extra frame": ([HEAD, A, B, B], "invalid", "3 operand frames"),
    "5000 frames": ([HEAD, *[A] * 5000], "invalid", "frames"),
    "unequal frames": ([HEAD, A, B[:-1]], "invalid", "11 bytes"),
    "type 0": (changed(type=0), "invalid", "type 0"),
    "type 13": (changed(type=13), "invalid", "type 13"),
    "result type": (changed(out_type=255), "invalid", "result type 255"),
    "float to integer": (changed(out_type=7), "invalid", "i64"),
    "overflow": (changed(overflow=3), "invalid", "overflow mode 3"),
    "flags": (changed(flags=0x8000), "invalid", "flags"),
    "reserved byte": (with_byte(29), "invalid", "reserved"),
    "reserved tail": (with_byte(47), "invalid", "reserved"),
    "no weights": (changed(flags=WEIGHTS), "invalid", "weights"),
    "NaN weight": (with_table(struct.pack("2d", 1, np.nan), flags=WEIGHTS), "invalid", "weight"),
    "zero mean": (with_table(struct.pack("2d", 1, -1), flags=WEIGHTS | MEAN), "invalid", "zero"),
    "short places": (with_table(IN_FRAME * 2, flags=PLACES), "invalid", "places"),
    "no token": (with_table(bytes(71) + b"\1", flags=PLACES), "invalid", "token"),
    "unknown token": (with_table(bytes(48) + b"t" * 24, flags=PLACES), "no_block", "block"),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_gets_an_error_that_names_the_cause(cpu_worker, keep, name):
    frames, status, cause = BAD_REQUESTS[name]
    client = keep(Wire(cpu_worker.tcp))
    client.send(frames)
    *_, head, body = client.socket.recv_multipart()
    reply = wire.Reply.parse(head, body)
    assert (reply.status, reply.id) == (status, 7 if frames[0].startswith(b"GSUM") else 0)
    assert cause in reply.message and reply.message.isprintable()
    assert_same(client.ask([HEAD, A, B]).array(np.float32), expected(PAIR))


def test_any_value_in_any_header_byte_gets_one_reply(worker, keep):
    client, rng = keep(Wire(worker.ipc)), random.Random(1)
    for offset in range(len(HEAD)):
        for value in {*range(14), 127, 128, 255, *rng.sample(range(256), 8)}:
            head = HEAD[:offset] + bytes([value]) + HEAD[offset + 1 :]
            reply = client.ask([head, A, B])
            assert reply.status in ("ok", "invalid", "range", "limit", "protocol")
            assert reply.body if reply.status == "ok" else reply.message.isprintable()
    assert client.ping() == ("ok", 0, 0, b"", 0)


BAD_REPLIES = {
    "magic": (lambda r: r.reply(magic=b"XSUM"), "magic"),
    "version": (lambda r: r.reply(version=2), "version 2"),
    "status": (lambda r: r.reply(999), "status 999"),
    "a client's status": (lambda r: r.reply(10), "status 10"),
    "id": (lambda r: r.reply(id=r.header.id ^ 1 << 40), "id|request"),
    "element with ok": (lambda r: r.reply(element=1), "reserved"),
    "element past the end": (lambda r: r.reply("range", element=r.header.count), "element"),
    "short header": (lambda r: [r.reply()[0][:-1], r.result()], "31 bytes"),
    "short body": (lambda r: r.reply(body=r.result()[:-1]), "bytes"),
    "long body": (lambda r: r.reply(body=r.result() + bytes(4)), "bytes"),
    "no body": (lambda r: r.reply()[:1], "frame"),
    "extra frame": (lambda r: [*r.reply(), b""], "frame"),
}


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_fails_the_job_and_writes_nothing(keep, connect, name):
    script, cause = BAD_REPLIES[name]
    fake = keep(FakeWorker(lambda request: [script(request)]))
    client, pair = connect(fake.tcp, timeout=5), judge.operands("i32", 1001)
    arena = judge.Arena(np.empty(8 * KIB, np.uint8))
    out = arena.place(np.zeros_like(pair[0]))
    with pytest.raises(Failure, match=rf"^protocol: .*({cause})"):
        client.add(*pair, out)
    assert not out.any()
    arena.check_guards()
    fake.on_sum = honest
    assert_same(client.add(*pair), expected(pair))


def test_a_worker_of_another_version_is_named_at_connect(keep):
    fake = keep(FakeWorker(on_ping=lambda request: [request.reply("protocol", version=2)]))
    with pytest.raises(Failure, match=r"^protocol: .*version 2"):
        Client(fake.tcp, timeout=5)


def test_a_second_reply_never_lands_in_another_job(keep, connect):
    fake = keep(FakeWorker(lambda request: [request.reply(), request.reply()]))
    client, right = connect(fake.tcp, lanes=1), 0
    for seed in range(10):
        pair = judge.operands("i32", 100, seed=seed)
        try:
            assert_same(client.add(*pair), expected(pair))
            right += 1
        except Failure as failure:
            assert failure.status == "protocol"
    assert right


def test_replies_in_any_order(keep, connect):
    held = []

    def swap(request):
        held.insert(0, request.reply())
        return [held.pop(0), held.pop(0)] if len(held) == 2 else []

    client = connect(keep(FakeWorker(swap)).tcp, lanes=1, chunk_size=4 * KIB)
    pair = judge.operands("f32", 10 * KIB)
    assert_same(client.add(*pair), expected(pair))


def test_a_workers_message_stays_one_line(keep, connect):
    fake = keep(FakeWorker(lambda r: [r.reply("invalid", b"no\n\x1b[2J%s%n\0" + b"x" * 9999)]))
    with pytest.raises(Failure, match=r"^invalid: .*no.*%s%n") as failure:
        connect(fake.tcp).add(*PAIR)
    assert failure.value.message.isprintable()


@pytest.mark.parametrize("status", ["busy", "draining", "device"])
def test_a_refusal_is_retried_but_is_not_progress(keep, connect, status):
    fake = keep(FakeWorker(lambda r: [r.reply(status if len(fake.sums) <= 3 else "ok")]))
    made = job(PAIR)
    client = connect(fake.tcp)
    client.submit([made])
    assert client.collect() == {0: None}
    assert_same(made.result, expected(PAIR))

    fake.on_sum = lambda request: [request.reply(status)]
    with pytest.raises(Failure, match=rf"^timeout: .*{fake.tcp}"):
        connect(fake.tcp, timeout=1).add(*PAIR)
    assert len(fake.sums) < 1000, "the library backs off"
