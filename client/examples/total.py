"""Pushes two arrays to a total and pulls it, with only ZeroMQ: total.py [ENDPOINT]"""

import secrets
import struct
import sys

import numpy as np
import zmq

CREATE, DROP, PUSH, PULL, READ = 6, 8, 9, 13, 14
U8, F32, WAITING = 2, 11, 15
NAME, SENDER = f"example-{secrets.token_hex(4)}".encode(), secrets.randbits(63) + 1

socket = zmq.Context().socket(zmq.REQ)
socket.setsockopt(zmq.RCVTIMEO, 10_000)
socket.setsockopt(zmq.LINGER, 0)
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5757")


def ask(
    operation: int, *data: bytes, sequence: int = 0, count: int = 0, type: int = 0, pushes: int = 0
) -> bytes:
    header = struct.pack("<4sHHQQHB21x", b"GSUM", 1, operation, 0, count, len(data), type)
    # No contributor, id or offset; a weight of 1; a wait of a second; one axis, of `count`.
    fields = NAME, b"", 0, SENDER, sequence, 0, pushes, 1.0, 1000, 0, 0, 1, count
    table = struct.pack("<128s128s5Qd4IQ56x", *fields)
    while True:
        socket.send_multipart([header, table, *data])
        reply, body = socket.recv_multipart()
        (status,) = struct.unpack_from("<H", reply, 6)
        if status == 0:
            return bytes(body)
        if status != WAITING:
            sys.exit(body.decode())


ask(CREATE)
for sequence, values in enumerate([[1, 2, 3], [10, 20, 30]]):
    array = np.array(values, "<f4")
    ask(PUSH, array.tobytes(), sequence=sequence, count=array.size, type=F32)
pushes, size = struct.unpack("<16xQ16xQ16x", ask(PULL, sequence=2))
total = np.frombuffer(ask(READ, sequence=2, count=size, type=U8, pushes=pushes), "<f4")
print(f"{pushes} pushes: {total}")
ask(DROP)
