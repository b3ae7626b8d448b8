"""A whole client on pyzmq alone, from docs/protocol.md. The worker is at $GPUSUM_ENDPOINT."""

import os
import struct

import numpy as np
import zmq
from numpy.typing import NDArray

F32 = np.dtype("<f4")


def add(
    socket: zmq.Socket[bytes], a: NDArray[np.float32], b: NDArray[np.float32]
) -> NDArray[np.float32]:
    """a + b, for float32 arrays of one shape and of up to 64 MiB each."""
    if a.shape != b.shape or a.dtype != F32 or b.dtype != F32:
        raise ValueError("a and b must be float32 arrays of the same shape")
    # Version 1, operation 1 (sum), id 0, the count, 2 operands of type 11 (f32), and defaults.
    header = struct.pack("<4sHHQQHBBBxH16x", b"GSUM", 1, 1, 0, a.size, 2, 11, 0, 0, 0)
    socket.send_multipart([header, a.ravel().data, b.ravel().data], copy=False)
    reply, body = socket.recv_multipart(copy=False)
    _magic, _version, status, _id, _element = struct.unpack("<4sHHQQ8x", reply.bytes)
    if status:
        raise RuntimeError(body.bytes.decode())
    return np.frombuffer(body.buffer, F32).reshape(a.shape)


if __name__ == "__main__":
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.rcvtimeo, socket.linger = 10_000, 0
        socket.connect(os.environ.get("GPUSUM_ENDPOINT", "tcp://127.0.0.1:5757"))
        print(add(socket, np.arange(5, dtype=F32), np.full(5, 0.5, F32)))
