"""ZeroMQ's own protocol on a bare socket, for a peer that stalls or stops in mid-message."""

import contextlib
import select
import socket
import struct

from harness.wire import PATIENCE

MORE, LONG, COMMAND = 1, 2, 4
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
READY = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
PING = b"\x04PING\0\0"


def dial(endpoint):
    """A connection that has said nothing yet."""
    scheme, address = endpoint.split("://")
    link = socket.socket(socket.AF_UNIX if scheme == "ipc" else socket.AF_INET)
    if scheme == "tcp":
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        host, port = address.split(":")
        address = host, int(port)
    link.connect(address)
    link.settimeout(PATIENCE)
    return link


def frame_start(size, flags=0):
    return struct.pack(">BQ", flags | LONG, size)


def frame(body, flags=0):
    body = bytes(body)
    return frame_start(len(body), flags) + body


def message(frames):
    return b"".join(frame(body, MORE) for body in frames[:-1]) + frame(frames[-1])


class Peer:
    """A DEALER that reads nothing after its handshake."""

    def __init__(self, endpoint):
        self.link = dial(endpoint)
        self.link.sendall(GREETING + frame(READY, COMMAND))
        with self.link.makefile("rb") as answer:
            answer.read(len(GREETING))
            _, size = answer.read(2)
            assert answer.read(size).startswith(b"\x05READY")

    def closes_before(self, events, seconds):
        poller = select.poll()
        poller.register(self.link, events | select.POLLRDHUP)
        return any(seen & select.POLLRDHUP for _, seen in poller.poll(1000 * seconds))

    @property
    def dropped(self):
        return self.closes_before(0, 0)

    def send(self, data):
        """False if the worker has closed the connection. Over TCP that need not fail a send: the
        window may just stay shut."""
        rest = memoryview(data)
        with contextlib.suppress(ConnectionError):
            while rest and not self.closes_before(select.POLLOUT, PATIENCE):
                rest = rest[self.link.send(rest) :]
        return not rest

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.link.close()
