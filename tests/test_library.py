"""libgpusum's interface: batches, threads, arguments and what it exports."""

import ctypes as c
import re
import select
import shutil
import subprocess

import numpy as np
import pytest

from harness import judge
from harness.judge import MIB, TYPES, assert_same, expected
from harness.library import FUNCTIONS, Client, Completion, Failure, Job, call, job, library
from harness.programs import LIBRARY, ROOT
from harness.worker import free_port

HEADER = (ROOT / "client/include/gpusum.h").read_text()
BOTH_TRANSPORTS = pytest.mark.usefixtures("transport")
needs_nm = pytest.mark.skipif(not shutil.which("nm"), reason="nm is not installed")


def readable(client, seconds=0):
    poller = select.poll()
    poller.register(client, select.POLLIN)
    return bool(poller.poll(1000 * seconds))


@BOTH_TRANSPORTS
def test_a_batch_of_mixed_jobs(worker, connect):
    client, rng = connect(worker.tcp), np.random.default_rng(0)
    arena, jobs = judge.Arena(np.empty(32 * MIB, np.uint8)), []
    for tag in range(400):
        count = 300_001 if tag % 100 == 50 else rng.choice([0, 1, 7, 1000, 1025])
        arrays = judge.operands(rng.choice(list(TYPES)), count, 3 if tag % 7 == 0 else 2, tag)
        jobs.append(job(arrays, arena.place(np.ones_like(arrays[0]), tag % 16), tag=tag))
    client.submit(jobs)
    assert client.collect() == dict.fromkeys(range(400))
    for made in jobs:
        assert_same(made.result, expected(made.arrays))
    arena.check_guards()


@BOTH_TRANSPORTS
def test_packed_pairs_each_have_their_own_outcome(worker, connect):
    client, jobs = connect(worker.tcp), []
    for tag in range(600):
        a, b = judge.operands("i16", 100 + tag % 3, seed=tag)
        if tag % 5 < 2:
            a[tag % 100 :], b[tag % 100 :] = 30_000, 30_000
        jobs.append(job([a, b], tag=tag, overflow="saturate" if tag % 35 == 0 else "error"))
    client.submit(jobs)
    outcomes = client.collect()
    for tag, made in enumerate(jobs):
        if tag % 5 < 2 and tag % 35:
            assert (outcomes[tag].status, outcomes[tag].element) == ("range", tag % 100)
            assert re.search(rf"\b{tag % 100}\b", outcomes[tag].message)
        else:
            assert outcomes[tag] is None
            assert_same(made.result, expected(made.arrays, overflow="saturate"))


@BOTH_TRANSPORTS
def test_small_pairs_travel_packed(worker, connect):
    client = connect(worker.tcp)
    a, b = (array.reshape(5000, -1) for array in judge.operands("f32", 5000 * 256))
    reference, before = a + b, worker.info()["requests"]["ok"]
    client.submit([job([a[tag], b[tag]], a[tag], tag=tag) for tag in range(5000)])
    assert client.collect() == dict.fromkeys(range(5000))
    assert_same(a, reference)
    assert worker.info()["requests"]["ok"] - before < 100


def test_a_batch_with_a_bad_job_starts_none(cpu_worker, connect):
    client = connect(cpu_worker.tcp)
    jobs = [job(judge.operands("u8", 9)) for _ in range(5)]
    jobs[3].type = 99
    with pytest.raises(Failure, match=r"^invalid: .*\b3\b.*type 99"):
        client.submit(jobs)
    assert client.wait() == []
    assert not any(made.result.any() for made in jobs)


@BOTH_TRANSPORTS
def test_the_lists_of_a_job_are_copied(start_worker, connect):
    worker = start_worker()
    client, arrays = connect(worker.tcp), judge.operands("f32", MIB, 3)
    made = job(arrays, weights=[1, 2, 3])
    worker.pause()
    client.submit([made])
    made.weights[1], made.operands[1] = 0, None
    worker.resume()
    assert client.collect() == {0: None}
    assert_same(made.result, expected(arrays, weights=[1, 2, 3]))


@BOTH_TRANSPORTS
def test_the_descriptor_is_readable_while_completions_wait(start_worker, connect):
    worker = start_worker()
    client, pair = connect(worker.tcp), judge.operands("f32", 5)
    client.submit([])
    client.add(*pair)
    assert not readable(client) and client.wait() == []

    worker.pause()
    client.submit([job(pair, tag=tag) for tag in (7, 8, 2**64 - 1)])
    assert client.wait(timeout_ms=0) == client.wait(timeout_ms=20) == []
    assert not readable(client)
    worker.resume()
    tags = set()
    for _ in range(3):
        assert readable(client, 60)
        [(tag, failure)] = client.wait(capacity=1, timeout_ms=0)
        assert failure is None
        tags.add(tag)
    assert tags == {7, 8, 2**64 - 1} and not readable(client)


@BOTH_TRANSPORTS
def test_many_threads_on_one_client(worker, connect):
    client = connect(worker.ipc, chunk_size=65536)

    def work(seed):
        jobs = []
        for turn, type_name in enumerate(TYPES):
            a, b = judge.operands(type_name, 3 ** ((seed + turn) % 11), seed=seed)
            shared = client.share(a)
            assert_same(client.add(shared, b, shared), expected([a, b]))
            client.free(shared)
            jobs.append(job([a, b], tag=100 * seed + turn))
            client.submit(jobs[-1:])
            assert client.info()["state"] == "ready"
        return jobs, client.collect()

    results = list(client.threads.map(work, range(8)))
    jobs = [made for some, _ in results for made in some]
    outcomes = [outcome for _, some in results for outcome in some.items()]
    assert sorted(outcomes) == [(made.tag, None) for made in jobs]
    for made in jobs:
        assert_same(made.result, expected(made.arrays))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"type": 0}, "type 0"),
        ({"type": -1}, "type"),
        ({"type": 256 + 11}, "type 267"),
        ({"out_type": 5}, "i32"),
        ({"overflow": 3}, "overflow"),
        ({"a": None}, "NULL"),
        ({"b": None}, "NULL"),
        ({"out": None}, "NULL"),
        ({"count": 2**62}, "count|elements"),
        ({"count": 2**64 - 1}, "count|elements"),
        ({"weights": (c.c_double * 2)(1, np.nan)}, "weight"),
        ({"weights": (c.c_double * 2)(1, -1), "mean": True}, "zero"),
        ({"operands": (c.c_void_p * 2)(64, 64), "operand_count": 2}, "pair|both|either"),
        *(
            ({"a": None, "b": None, "operands": (c.c_void_p * 1025)(), "operand_count": n}, cause)
            for n, cause in [(0, "operands"), (3, "NULL"), (1025, "1024"), (2**32 + 2, "operands")]
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_job_is_refused_with_its_cause(cpu_worker, connect, fields, cause):
    client, pair = connect(cpu_worker.tcp), judge.operands("f32", 9)
    made = job(pair)
    for name, value in fields.items():
        setattr(made, name, value)
    with pytest.raises(Failure, match=rf"^(invalid|limit): .*({cause})"):
        client.run(made)
    assert not made.result.any()
    assert_same(client.add(*pair), expected(pair))


def test_an_output_that_partly_overlaps_an_operand_is_refused(cpu_worker, connect):
    client, a = connect(cpu_worker.tcp), np.ones(20, np.uint16)
    with pytest.raises(Failure, match=r"^invalid: .*overlap"):
        client.add(a[:10], a[:10], a[9:19])
    with pytest.raises(Failure, match=r"^invalid: .*overlap"):
        client.sum([a[:10], a[:10]], out=a.view(np.uint32), out_type="u32")
    assert (client.add(a[:10], a[:10], a[10:]) == 2).all()


def test_null_arguments(cpu_worker, connect):
    handle, count = connect(cpu_worker.tcp).handle, c.c_size_t()
    for name, *arguments in [
        ("connect", None, cpu_worker.tcp.encode(), None),
        ("sum", None, c.byref(job(judge.operands("u8", 1)))),
        ("sum", handle, None),
        ("submit", handle, None, 1),
        ("wait", handle, None, 1, c.byref(count), 0),
        ("wait", handle, c.byref(Completion()), 1, None, 0),
        ("alloc", handle, 1, None),
        ("info", handle, None),
    ]:
        with pytest.raises(Failure, match=r"^invalid"):
            call(name, *arguments)
    call("add", handle, 1, None, None, None, 0)
    call("free", handle, None)
    library().gpusum_close(None)
    assert library().gpusum_add(handle, 0, None, None, None, 1, None) == 1
    assert library().gpusum_add(handle, 1, None, None, None, 0, None) == 0


def test_too_many_jobs_are_refused_before_any_is_read(cpu_worker, connect):
    with pytest.raises(Failure, match=r"^limit"):
        call("submit", connect(cpu_worker.tcp).handle, c.byref(Job()), 2**22 + 1)


@pytest.mark.parametrize(
    "endpoint", ["127.0.0.1:1", "udp://127.0.0.1:1", "inproc://x", "tcp://127.0.0.1", "ipc://"]
)
def test_a_malformed_endpoint_is_named(endpoint):
    with pytest.raises(Failure, match=rf"^invalid: .*{endpoint}"):
        Client(endpoint, timeout=2)


@pytest.mark.parametrize(
    ("name", "value"),
    [("size", 0), ("timeout", -1), ("timeout", np.nan), ("lanes", 65), ("chunk_size", 65 * MIB)],
)
def test_a_bad_option_is_named(cpu_worker, name, value):
    with pytest.raises(Failure, match=rf"^invalid: .*{name}"):
        Client(cpu_worker.tcp, **{name: value})


def test_endpoints_as_people_type_them(cpu_worker, connect, monkeypatch):
    monkeypatch.setenv("GPUSUM_ENDPOINT", cpu_worker.ipc)
    by_name = f"tcp://localhost:{cpu_worker.port}"
    for endpoints in None, by_name, f"{cpu_worker.tcp}, {cpu_worker.ipc}":
        assert connect(endpoints).info()["state"] == "ready"


def test_with_no_worker_connect_names_the_endpoint(tmp_path):
    for endpoint in f"tcp://127.0.0.1:{free_port()}", f"ipc://{tmp_path}/none":
        with pytest.raises(Failure, match=rf"^timeout: .*{re.escape(endpoint)}"):
            Client(endpoint, timeout=0.2)


@needs_nm
@pytest.mark.parametrize("suffix", [".so", ".a"])
def test_only_the_public_functions_are_exported(suffix):
    path = LIBRARY.with_suffix(suffix)
    table = "--dynamic" if suffix == ".so" else "--extern-only"
    listing = subprocess.check_output(["nm", table, "--defined-only", path], text=True)
    exported = set(re.findall(r"^\w+ [^A] (\w+)", listing, re.MULTILINE))
    assert exported == set(re.findall(r"GPUSUM_API .*?(\w+)\(.*[;,]", HEADER)) == set(FUNCTIONS)


@needs_nm
def test_the_library_cannot_print_exit_or_reach_cuda():
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", LIBRARY], text=True)
    used = set(re.findall(r"^\s+\w (\w+)", listing, re.MULTILINE))
    forbidden = {"printf", "puts", "perror", "stdout", "stderr", "exit", "_exit", "__assert_fail"}
    forbidden |= {"signal", "sigaction", "mallopt", "setrlimit", "setlocale", "setenv", "umask"}
    assert "zmq_socket" in used and not used & forbidden
    assert not any(name.startswith("cuda") for name in used)
