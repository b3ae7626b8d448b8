"""A client made from docs/protocol.md alone, which can also send what the library never would."""

import fcntl
import json
import mmap
import os
import socket
import struct
from typing import NamedTuple

import numpy as np
import zmq

from harness.judge import TYPES
from harness.programs import wait_for

REQUEST, REPLY = struct.Struct("<4sHHQQHBBBxHQ8x"), struct.Struct("<4sHHQQQ")
PART_TABLE = struct.Struct("<128s5QHHI")
SUM, INFO, PING, HELLO, PART = 1, 2, 3, 4, 5
WEIGHTS, MEAN, PLACES, OWN_TYPES = 1, 2, 4, 8
TYPE_NUMBERS = {name: number for number, name in enumerate(TYPES, 1)}
OVERFLOWS = ["error", "wrap", "saturate"]
STATUSES = ["ok", "invalid", "range", "limit", "busy", "draining", "device", "no_block", "protocol"]
STATUSES += ["denied", "timeout", "lost", "system", "missing", "duplicate", "waiting", "expired"]
IN_FRAME = bytes(24)
PATIENCE = 60  # seconds; only a test that fails waits this long


class Header(NamedTuple):
    magic: bytes = b"GSUM"
    version: int = 1
    operation: int = SUM
    id: int = 0
    count: int = 0
    operands: int = 0
    type: int = 0
    out_type: int = 0
    overflow: int = 0
    flags: int = 0
    client: int = 0


class Reply(NamedTuple):
    status: str
    id: int
    element: int
    body: bytes
    allowance: int = 0

    @classmethod
    def parse(cls, head, body):
        magic, version, status, id, element, allowance = REPLY.unpack(head)
        assert (magic, version) == (b"GSUM", 1)
        return cls(STATUSES[status], id, element, body, allowance)

    @property
    def message(self):
        return self.body.decode()

    def array(self, dtype):
        assert self.status == "ok", self
        return np.frombuffer(self.body, dtype)


class Welcome(NamedTuple):
    proof: bytes
    socket_name: bytes
    user: int
    client_port: int


def header(**fields):
    return REQUEST.pack(*Header(**fields))


def type_number(dtype):
    return list(TYPES.values()).index(dtype) + 1


def request(arrays, **fields):
    """The frames of a plain sum. `fields` replace those of its header."""
    plain = {"count": arrays[0].size, "operands": len(arrays), "type": type_number(arrays[0].dtype)}
    return [header(**plain | fields), *(array.view(np.uint8) for array in arrays)]


def part(array, rank, size, name=b"job", group=1, step=0, member=0, wait_ms=10_000, **fields):
    """The frames of one rank's part, which is all of its array."""
    head, operand = request([array], operation=PART, **fields)
    table = PART_TABLE.pack(name, group, step, 0, array.size, member, rank, size, wait_ms)
    return [head, table, operand]


def shared_request(places, count, type_name="u8", **fields):
    """The header and places of a sum. The last place is the result's."""
    plain = {"count": count, "operands": len(places) - 1, "type": TYPE_NUMBERS[type_name]}
    return [header(flags=PLACES, **plain | fields), b"".join(places)]


class Wire:
    """A ZeroMQ socket. `options` are pyzmq's socket attributes."""

    def __init__(self, endpoint, kind=zmq.DEALER, **options):
        self.socket = zmq.Context.instance().socket(kind)
        for name, value in (
            {"linger": 0, "sndhwm": 0, "rcvtimeo": PATIENCE * 1000} | options
        ).items():
            setattr(self.socket, name, value)
        self.socket.connect(endpoint)

    def send(self, frames):
        self.socket.send_multipart(frames)

    def receive(self):
        return Reply.parse(*self.socket.recv_multipart())

    def ask(self, frames):
        self.send(frames)
        return self.receive()

    def ping(self):
        return self.ask([header(operation=PING)])

    def hello(self):
        proof, name, *rest = struct.unpack("<16s32sIH2x", self.ask([header(operation=HELLO)]).body)
        return Welcome(proof, name.rstrip(b"\0"), *rest)

    def info(self):
        return json.loads(self.ask([header(operation=INFO)]).body)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def session(address):
    """A connection to a worker's socket for shared memory. `address` is the worker's ipc path, or
    the name of its abstract socket as bytes."""
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(b"\0" + address if isinstance(address, bytes) else f"{address}.shm")
    link.settimeout(PATIENCE)
    return link


def offer(address, packet, descriptors):
    """Sends one packet on a new session. Returns that and the reply."""
    link = session(address)
    socket.send_fds(link, [packet], descriptors)
    answer = link.recv(4096)
    return link, Reply.parse(answer[: REPLY.size], answer[REPLY.size :])


class SharedMemory:
    """A memfd that has been offered to a worker. `reply` says whether it was taken."""

    def __init__(self, address, size, packet, seals=fcntl.F_SEAL_SHRINK):
        self.fd = os.memfd_create("test", os.MFD_ALLOW_SEALING)
        os.ftruncate(self.fd, size)
        fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, seals)
        self.bytes = np.frombuffer(mmap.mmap(self.fd, size), np.uint8)
        self.link, self.reply = offer(address, packet, [self.fd])

    def detach(self):
        """Returns once the worker has promised to leave the memory alone."""
        self.link.shutdown(socket.SHUT_WR)
        while self.link.recv(1):
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.close()
        os.close(self.fd)


class Block(SharedMemory):
    def __init__(self, address, size, proof=b"", **seals):
        super().__init__(address, size, header(operation=PING) + proof, **seals)

    def at(self, offset):
        assert self.reply.status == "ok", self.reply
        return self.reply.body + struct.pack("<Q", offset)


class Channel(SharedMemory):
    """It wakes the worker for every request, and polls for replies."""

    SIZE = 4_263_936
    # The offsets for each mailbox.
    MAILBOX, WEIGHTS = (256, 384), (512, 33_304)
    PLACES, FRAMES = (8704, 41_496), (69_632, 2_166_784)
    SENT, ANSWERED = 1, 3

    def __init__(self, address, size=SIZE, proof=b"", client=0):
        super().__init__(address, size, header(operation=HELLO, client=client) + proof)

    def write(self, offset, data):
        self.bytes[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def words(self, box):
        """A mailbox's state, and the offset and size of its reply's body."""
        return self.bytes[self.MAILBOX[box] :][:12].view(np.uint32)

    def send(self, frames, box=0):
        """Takes the frames that the request would have on a socket."""
        head, *frames = frames
        fields = Header(*REQUEST.unpack(head))
        flags = fields.flags | WEIGHTS * (fields.operation >= PART)
        self.write(self.MAILBOX[box] + 16, head)
        for flag, offsets in (WEIGHTS, self.WEIGHTS), (PLACES, self.PLACES):
            if flags & flag:
                self.write(offsets[box], frames.pop(0))
        for index, frame in enumerate(frames):
            self.write(self.FRAMES[box] + index * -(-len(frame) // 128) * 128, frame)
        self.words(box)[0] = self.SENT
        self.link.send(b"\0")

    def receive(self, box=0):
        wait_for(lambda: self.words(box)[0] == self.ANSWERED, "a reply", PATIENCE)
        _, offset, size = map(int, self.words(box))
        head = self.bytes[self.MAILBOX[box] + 16 :][: REPLY.size]
        return Reply.parse(head, self.bytes[offset:][:size].tobytes())

    def ask(self, frames, box=0):
        self.send(frames, box)
        return self.receive(box)

    @property
    def closed(self):
        return bool(self.bytes[4])
