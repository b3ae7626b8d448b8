"""What a user would pick instead of gpu-sum, each written to be as fast as it can.

They compute c = a + b on float32 arrays in ordinary memory. A server runs until it is killed. A
client gives an Add, whose last argument picks one of LANES connections. Each imports its own
packages, since a host may have only some of them.
"""

import runpy
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LANES = 16

Array = NDArray[np.float32]
Add = Callable[[Array, Array, int], Array]
Ports = list[int]  # one for each lane


def numpy_add(a: Array, b: Array) -> Array:
    return a + b


def cupy_add(a: Array, b: Array) -> Array:
    import cupy
    import cupyx

    with cupy.cuda.Stream.ptds:
        on_gpu = cupy.asarray(a) + cupy.asarray(b)
        c: Array = on_gpu.get(out=cupyx.empty_pinned(on_gpu.shape, on_gpu.dtype))
    return c


def torch_add(a: Any, b: Any) -> Any:
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        return torch.empty(a.shape, pin_memory=True).copy_(a.cuda() + b.cuda())


def zmq_server(add: Callable[[Array, Array], Array], ports: Ports) -> None:
    import zmq

    context = zmq.Context(LANES)

    def serve(port: int) -> None:
        socket = context.socket(zmq.REP)
        socket.bind(f"tcp://127.0.0.1:{port}")
        while True:
            a, b = socket.recv_multipart(copy=False)
            c = add(np.frombuffer(a.buffer, np.float32), np.frombuffer(b.buffer, np.float32))
            socket.send(c.data, copy=False)

    list(ThreadPoolExecutor(LANES).map(serve, ports))


def req_sockets(ports: Ports) -> list[Any]:
    import zmq

    context = zmq.Context(LANES)
    sockets = [context.socket(zmq.REQ) for _ in ports]
    for socket, port in zip(sockets, ports, strict=True):
        socket.connect(f"tcp://127.0.0.1:{port}")
    return sockets


def zmq_client(ports: Ports) -> Add:
    sockets = req_sockets(ports)

    def add(a: Array, b: Array, lane: int) -> Array:
        sockets[lane].send_multipart([a, b], copy=False)
        return np.frombuffer(sockets[lane].recv(copy=False).buffer, np.float32)

    return add


def example_client(ports: Ports) -> Add:
    """Not a peer: our own example of a plain REQ client, for a gpu-sumd."""
    example = Path(__file__).resolve().parents[1] / "client/examples/add.py"
    add: Callable[[Any, Array, Array], Array] = runpy.run_path(str(example))["add"]
    sockets = req_sockets(ports)
    return lambda a, b, lane: add(sockets[lane], a, b)


def flight_server(ports: Ports) -> None:
    import pyarrow as pa
    from pyarrow import flight

    class Server(flight.FlightServerBase):  # type: ignore[misc]
        def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
            writer.begin(pa.schema([("c", pa.float32())]))
            for chunk in reader:
                c = cupy_add(*(column.to_numpy() for column in chunk.data.columns))
                writer.write_batch(pa.record_batch([pa.array(c)], ["c"]))

    Server(f"grpc://127.0.0.1:{ports[0]}").serve()


def flight_client(ports: Ports) -> Add:
    import pyarrow as pa
    from pyarrow import flight

    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    streams = []
    for _ in range(LANES):
        client = flight.connect(f"grpc://127.0.0.1:{ports[0]}", generic_options=own_connection)
        client.wait_for_available(120)
        writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(b"add"))
        writer.begin(pa.schema([("a", pa.float32()), ("b", pa.float32())]))
        streams.append((writer, reader, client))

    def add(a: Array, b: Array, lane: int) -> Array:
        writer, reader, _ = streams[lane]
        writer.write_batch(pa.record_batch([pa.array(a), pa.array(b)], ["a", "b"]))
        c: Array = reader.read_chunk().data.column(0).to_numpy()
        return c

    return add


def rpc_join(name: str, rank: int, ports: Ports) -> None:
    """On one host PyTorch picks its shared-memory transport."""
    from torch.distributed import rpc

    options = rpc.TensorPipeRpcBackendOptions(init_method=f"tcp://127.0.0.1:{ports[0]}")
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def rpc_server(ports: Ports) -> None:
    rpc_join("worker", 1, ports)
    threading.Event().wait()


def rpc_client(ports: Ports) -> Add:
    import torch
    from torch.distributed import rpc

    rpc_join("client", 0, ports)

    def add(a: Array, b: Array, lane: int) -> Array:
        c: Array = rpc.rpc_sync(
            "worker", torch_add, (torch.from_numpy(a), torch.from_numpy(b))
        ).numpy()
        return c

    return add


def in_process(add: Callable[[Array, Array], Array], ports: Ports) -> Add:
    return lambda a, b, lane: add(a, b)


@dataclass(frozen=True)
class Peer:
    packages: list[str]
    needs_gpu: bool
    client: Callable[[Ports], Add]
    server: Callable[[Ports], None] | None = None
    striped: bool = True  # also worth timing on many lanes
    largest: int | None = None  # bytes of each operand in one call


NUMPY_SERVICE = "pyzmq + NumPy"
EXAMPLE = "Plain pyzmq REQ client of gpu-sumd"

PEERS = {
    "pyzmq + CuPy": Peer(["zmq", "cupy"], True, zmq_client, partial(zmq_server, cupy_add)),
    "Arrow Flight + CuPy": Peer(["pyarrow", "cupy"], True, flight_client, flight_server),
    "PyTorch RPC": Peer(["torch"], True, rpc_client, rpc_server),
    NUMPY_SERVICE: Peer(["zmq"], False, zmq_client, partial(zmq_server, numpy_add)),
    EXAMPLE: Peer(["zmq"], False, example_client, largest=64 << 20),
    "No service: NumPy": Peer([], False, partial(in_process, numpy_add), striped=False),
    "No service: CuPy": Peer(["cupy"], True, partial(in_process, cupy_add), striped=False),
}
