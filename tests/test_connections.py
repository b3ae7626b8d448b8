"""Connections that come, go and come back, as the worker and the library's lanes see them."""

import contextlib
import socket
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import zmq

from harness import judge
from harness.fake import FakeWorker
from harness.judge import MIB, assert_same, expected
from harness.library import Failure, job
from harness.programs import run, wait_for
from harness.relay import Relay
from harness.wire import Wire, request
from harness.worker import free_port


def test_a_routing_id_that_comes_back_never_gets_an_old_reply(start_worker, keep):
    worker = start_worker("standin", env={"STANDIN_SLOW_GPU_US": "100000"})
    ones, fifties = np.ones(9, np.uint8), np.full(9, 50, np.uint8)
    with Wire(worker.tcp, routing_id=b"me") as first:
        first.send(request([ones, ones]))
        assert first.ping().status == "ok"
    second = keep(Wire(worker.tcp, routing_id=b"me"))
    assert_same(second.ask(request([fifties, fifties])).array(np.uint8), fifties + fifties)


def test_the_newer_of_two_clients_with_one_routing_id_is_served(start_worker, keep):
    worker = start_worker()
    for _ in range(2):
        assert keep(Wire(worker.tcp, routing_id=b"me", reconnect_ivl=-1)).ping().status == "ok"


def test_health_checks_leave_no_connections_behind(start_worker, keep):
    worker = start_worker()
    for _ in range(2000):
        socket.create_connection(("127.0.0.1", worker.port)).close()
    wire = keep(Wire(worker.tcp, zmq.REQ))
    wait_for(lambda: wire.info()["connections"]["used"] == 1, "the count to settle")


def test_a_run_of_cut_handshakes_is_explained(connect, keep):
    with pytest.raises(Failure, match=r"^timeout: .*needs a key, or a balancer"):
        connect(keep(Relay([SimpleNamespace(port=free_port())])).tcp, timeout=3)


def test_a_balancer_with_no_worker_is_not_taken_for_a_wrong_key(start_worker, connect, tmp_path):
    for name in "worker", "client":
        run("gpu-sum", "keygen", tmp_path / name, check=True)
    keys = {"key": f"{tmp_path}/worker.key", "clients": [f"{tmp_path}/client.pub"]}
    worker, pair = start_worker(security=keys), judge.operands("f32", 1000)
    client = connect(
        worker.tcp, key_file=tmp_path / "client.key", worker_key_file=tmp_path / "worker.pub"
    )
    worker.kill()
    with socket.create_server(("127.0.0.1", worker.port)) as balancer:
        balancer.settimeout(30)
        result = client.start_add(*pair)
        for _ in range(20):
            balancer.accept()[0].close()
    worker.start()
    assert_same(result.result(), expected(pair))


@pytest.mark.usefixtures("transport")
def test_lost_chunks_do_not_go_back_to_the_frozen_worker(start_worker, connect):
    frozen, healthy = start_worker(), start_worker()
    healthy.kill()
    client = connect(f"{frozen.tcp},{healthy.tcp}", lanes=4, timeout=4)
    large, small = judge.operands("f32", MIB), judge.operands("f32", 9)
    wait_for(
        lambda: client.add(*large).any() and client.info()["connections"]["used"] == 4,
        "every lane to connect",
    )
    healthy.start()
    frozen.pause()
    assert_same(client.add(*small), expected(small))


def test_small_jobs_that_cannot_be_packed_go_out_together(connect, keep):
    held, enough = [], threading.Event()

    def withhold(request):
        held.append(request)
        if len(held) == 16:
            enough.set()
        return []

    client = connect(keep(FakeWorker(withhold)).tcp, lanes=2)
    client.submit([job(judge.operands("f32", 16), mean=True, tag=tag) for tag in range(100)])
    assert enough.wait(30)


def test_closing_while_a_lane_is_still_dialling(cpu_worker, connect, keep):
    """A listener whose queue is full leaves a new connection unanswered."""
    full = keep(socket.create_server(("127.0.0.1", 0), backlog=0))
    keep(socket.create_connection(full.getsockname()))
    client = connect(f"{cpu_worker.tcp},tcp://127.0.0.1:{full.getsockname()[1]}")
    assert client.info()["state"] == "ready"
    client.close()


def test_a_server_that_hangs_up_before_naming_curve_is_asked_again(connect, keep):
    listener = keep(socket.create_server(("127.0.0.1", 0)))

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as link:
                    if link.recv(64)[1:] == bytes(8) + b"\x7f\3":  # no library starts like this
                        link.sendall(b"\xff" + bytes(8) + b"\x7f\3\1CURVE".ljust(55, b"\0"))

    threading.Thread(target=serve, daemon=True).start()
    with pytest.raises(Failure, match=r"denied: .* the worker needs a key"):
        connect(f"tcp://127.0.0.1:{listener.getsockname()[1]}")
