"""Totals and their workers: limits, reloads, restarts, crashes, and several endpoints."""

import ctypes as c
import json
import shutil
import signal
import struct

import numpy as np
import pytest

from harness.judge import TYPES
from harness.library import Failure
from harness.programs import BUILD, ROOT, wait_for
from harness.relay import Relay
from harness.sanitizer import RUNTIMES
from harness.totals import PUSH, Facts, Total, create, drop, frames, push
from harness.usage import resident
from harness.wire import Wire
from harness.worker import Worker

MIB = 1 << 20
ONES = np.ones(3)
MODEL = {
    "weight": np.linspace(-1, 1, 60, dtype=np.float32).reshape(3, 20),
    "mask": np.array([0, -np.inf], np.float16),
    "ids": np.arange(5),
    "batches": np.array(4),
}


def files(worker, ending):
    return sorted(worker.folder.glob(f"totals-*/*.{ending}"))


def restart(worker):
    worker.stop()
    worker.start()


def test_limits_on_their_number_contributors_and_memory(start_worker, connect):
    worker = start_worker(totals={"count": 2, "contributors": 1, "memory": "4MiB"})
    client = connect(worker.tcp)
    first, second = create(client), create(client)
    with pytest.raises(Failure, match=r"limit: .* already has 2 totals \(totals.count\)"):
        create(client)
    array = np.ones(MIB // 4, np.float32)
    first.push(array, who="a")
    with pytest.raises(Failure, match=r"limit: .* 1 named contributors \(totals.contributors\)"):
        first.push(array, who="b")
    with pytest.raises(Failure, match=r"limit: tcp.* must stay free for .* totals.memory, 4MiB"):
        second.push(np.ones(MIB // 6, np.float32))
    with pytest.raises(Failure, match=r"limit: .* it needs 2101248 bytes"):
        first.pull(out_type="f64")
    drop(client, first.name)
    second.push(array, who="b")
    assert second.pull().data.min() == 1


def test_a_push_that_would_leave_no_room_for_a_pull_is_refused(start_worker, connect):
    total = create(connect(start_worker(totals={"memory": "2800KiB"}).tcp))
    total.push(np.ones(MIB // 4, np.float16))
    with pytest.raises(Failure, match=r"limit: .* no room for a pull"):
        total.push(np.ones(MIB // 4, TYPES["bf16"]))
    assert total.pull().data.max() == 1


def test_many_pushers_share_room_for_one(start_worker, connect, device):
    worker = start_worker(device, totals={"memory": "7MiB"})
    total, array = create(connect(worker.tcp)), np.ones(600_000, np.float32)
    total.submit([push(array, tag=tag) for tag in range(12)])
    assert total.client.collect() == dict.fromkeys(range(12))
    assert worker.info()["totals"]["memory"]["used"] <= 7 * MIB
    assert total.pull(out_type="f16").data.tolist() == [12] * array.size


def test_a_large_total_does_not_trip_the_memory_guard(start_worker, connect, socket_only):
    worker = start_worker(limits={"memory": "16MiB"})
    total = create(connect(worker.tcp))
    before = worker.info()["resident_memory"]["limit"]
    total.push(np.ones(40 * MIB, np.uint8))
    assert resident(worker.pid, "RssAnon") > 320 * MIB
    wait_for(lambda: worker.info()["resident_memory"]["limit"] >= before + 320 * MIB, "more room")
    total.push(np.ones(40 * MIB, np.uint8))
    assert not any(worker.info()["drops"].values())


def test_a_push_that_the_worker_lets_go_of_starts_over(start_worker, connect, transport):
    worker = start_worker(limits={"stall": "200ms"})
    total, array, reads = create(connect(worker.tcp, lanes=1)), np.arange(200_000.0), []

    def read(_, __, offset, to, size, ___):
        reads.append(offset)
        if len(reads) == 1:
            wait_for(lambda: worker.info()["totals"]["stalled"], "the push to be dropped")
        c.memmove(to, array.ctypes.data + offset, size)
        return 0

    total.push(array, read=read)
    assert reads.count(0) >= 2 and np.array_equal(total.pull().data, array)


def test_a_snapshot_that_is_let_go_of_goes_on_unless_the_total_has_grown(start_worker, connect):
    worker = start_worker()
    total = create(connect(worker.tcp))
    total.push(ONES)
    with total.take(deferred=True) as snapshot:
        restart(worker)
        assert snapshot.read().tobytes() == ONES.tobytes()
        restart(worker)
        total.push(ONES)
        with pytest.raises(Failure, match=r"lost: .* the total has since grown; pull it again"):
            snapshot.read()


def test_a_push_that_times_out_says_whether_it_may_have_counted(start_worker, connect):
    worker = start_worker()
    total = create(connect(worker.tcp, timeout=2))
    worker.pause()
    with pytest.raises(Failure, match="timeout: the push may or may not have counted"):
        total.push(ONES, who="a")
    with pytest.raises(Failure, match=r"timeout: (?!the push may)"):
        total.push({"a": ONES})


def test_totals_outlast_a_reload_and_a_restart(start_worker, connect, keep, device):
    worker = start_worker(device)
    client = connect(worker.tcp)
    names = "../model/é", "frames", "empty"
    model, counts, empty = (create(client, name) for name in names)
    model.push(MODEL, who="a", weight=3, metadata={"format": "pt"})
    model.push(MODEL | {"batches": np.array(8)}, who="b", metadata={"format": "pt"})
    repeated = frames(PUSH, "frames", np.array([2**62, 1]), sender=7)
    assert keep(Wire(worker.tcp)).ask(repeated).status == "ok"
    before = model.pull(mean=True)

    worker.configure(pipeline={"streams": 1})
    assert worker.reload()
    restart(worker)
    assert "loaded 3 total(s)" in worker.log and not files(worker, "saved")
    assert repr(model.pull(mean=True)) == repr(before) and before.data["batches"] == 5
    with pytest.raises(Failure, match="duplicate"):
        model.push(MODEL, who="a")
    assert Facts.of(keep(Wire(worker.tcp)).ask(repeated)).pushes == 1
    counts.push(np.array([1, 1]))
    empty.push(ONES)
    assert counts.pull().data.tolist() == [2**62 + 1, 2]


@pytest.mark.skipif(bool(RUNTIMES), reason="a sanitizer must be the first library to load")
def test_totals_outlast_signals_that_reach_a_profilers_thread(start_worker, connect):
    worker = start_worker(env={"LD_PRELOAD": str(BUILD / "lib/libearly_thread.so")})
    total = create(connect(worker.tcp))
    total.push(ONES)
    assert worker.reload()
    restart(worker)
    assert total.pull().pushes == 1


def test_files_of_version_1_load(start_worker, connect):
    """The files are the fuzzer's seeds. They were written by a worker, and must never change."""
    worker = start_worker()
    create(connect(worker.tcp))
    worker.stop()
    for seed in (ROOT / "tests/fuzz/seeds/saved").iterdir():
        shutil.copy(seed, files(worker, "name")[0].parent)
    client = connect(worker.start().tcp)
    pulled = Total(client, "model").pull(mean=True)
    assert pulled[1:] == (2, 4, ["a", "b"], {"format": "pt"})
    assert repr(pulled.data) == repr(MODEL | {"batches": np.array(5)})
    assert Total(client, "frames").pull(out_type="u32").data.tolist() == [120000, 2]


def test_a_crash_loses_them_and_an_older_copy_never_comes_back(start_worker, connect):
    worker = start_worker()
    client = connect(worker.tcp)
    total, other = create(client), create(client)
    total.push(ONES)
    restart(worker)
    total.push(ONES)
    worker.kill()
    worker.start()
    assert f"total '{total.name}' is lost" in worker.log
    restart(worker)
    for call in total.pull, lambda: total.push(ONES), lambda: Total(client, total.name):
        with pytest.raises(Failure, match=r"lost: .* a worker ended without saving it"):
            call()
    assert [item["lost"] for item in worker.info()["totals"]["items"]] == [True, True]
    create(client, total.name).push(ONES)
    with pytest.raises(Failure, match=r"missing: .* a new total has its name"):
        total.pull()
    drop(client, other.name)
    assert len(files(worker, "name")) == 1


def cut_short(saved):
    saved.rename(saved.with_suffix(".saving"))


def truncate(saved):
    saved.write_bytes(saved.read_bytes()[:-9])


def flip_a_bit(saved):
    data = bytearray(saved.read_bytes())
    data[-20] ^= 1
    saved.write_bytes(data)


@pytest.mark.parametrize("spoil", [cut_short, truncate, flip_a_bit])
def test_a_save_that_is_not_whole_is_reported_and_never_loaded(start_worker, connect, spoil):
    worker = start_worker()
    total = create(connect(worker.tcp))
    total.push(ONES)
    worker.stop()
    spoil(*files(worker, "saved"))
    worker.start()
    assert ("its save was cut short" if spoil is cut_short else "cut off or damaged") in worker.log
    assert len(files(worker, "damaged")) == (spoil is not cut_short)
    with pytest.raises(Failure, match="lost"):
        total.pull()


def test_a_full_disk_is_reported_and_costs_only_the_totals_that_do_not_fit(start_worker, connect):
    worker = start_worker()
    client = connect(worker.tcp)
    unlucky = create(client)
    files(worker, "name")[0].with_suffix(".saving").symlink_to("/dev/full")
    lucky = create(client)
    for total in unlucky, lucky:
        total.push(ONES)
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(60) == 1
    assert f"total '{unlucky.name}' is lost" in worker.log and "No space left" in worker.log
    worker.start()
    assert lucky.pull().pushes == 1
    with pytest.raises(Failure, match="lost"):
        unlucky.pull()


def test_a_worker_that_cannot_load_a_sound_file_does_not_start(start_worker, connect):
    worker = start_worker()
    total = create(connect(worker.tcp))
    total.push(np.ones(MIB // 4))
    worker.stop()
    (saved,) = files(worker, "saved")
    whole = saved.read_bytes()
    later = whole[:8] + struct.pack("<I", 2) + whole[12:]
    for data, memory, cause in (later, "0B", "has version 2"), (whole, "1MiB", "totals.memory"):
        saved.write_bytes(data)
        worker.configure(totals={"memory": memory})
        worker.spawn()
        assert worker.process.poll() == 1 and cause in worker.log
    worker.configure()
    worker.start()
    assert total.pull().pushes == 1


def test_where_they_are_kept(start_worker, connect, tmp_path):
    places = {"STATE_DIRECTORY": "", "XDG_STATE_HOME": str(tmp_path / "xdg")}
    for settings in {}, {"folder": str(tmp_path / "a/b")}, {"save": False}:
        worker = start_worker(env=places, totals=settings)
        create(connect(worker.tcp))
        worker.stop()
    saved = sorted(tmp_path.rglob("*.saved"))
    assert [str(path.parent.parent.relative_to(tmp_path)) for path in saved] == [
        "a/b",
        "xdg/gpu-sum",
    ]
    assert [path.stat().st_mode & 0o777 for path in (saved[0], saved[0].parent)] == [0o600, 0o700]


def test_a_total_that_could_not_be_saved_is_not_created(start_worker, connect):
    client = connect(start_worker(totals={"folder": "/dev/null/state"}).tcp)
    with pytest.raises(
        Failure, match=r"system: .* cannot make /dev/null/state.* totals.save = false"
    ):
        create(client)


@pytest.mark.parametrize("fault", ["STANDIN_FAIL_AFTER", "STANDIN_HANG_AFTER"])
def test_a_gpu_that_fails_in_a_fold_loses_only_its_own_totals(connect, fault):
    settings = {"pipeline": {"cpu_below": "1KiB"}, "limits": {"device": "1s"}}
    with Worker("standin", env={fault: "4"}, **settings) as worker:
        client = connect(worker.tcp)
        on_gpu, on_cpu = create(client), create(client)
        on_cpu.push(ONES)
        on_gpu.push(np.ones(1000))
        failing = client.threads.submit(on_gpu.push, np.ones(1000))
        assert worker.process.wait(60) == 1 and f"total '{on_gpu.name}' is lost" in worker.log
        worker.start()
        assert failing.exception().status == "lost" and on_cpu.pull().pushes == 1


def test_the_trace_shows_copies_and_passes(start_worker, connect, tmp_path):
    worker = start_worker("standin", args=["--trace", tmp_path / "trace.json"])
    total = create(connect(worker.tcp))
    total.push(ONES)
    total.pull()
    worker.stop()
    events = json.loads((tmp_path / "trace.json").read_text())
    spans = [event["name"] for event in events if event["ph"] == "X"]
    assert spans == ["H2D", "check", "fold", "round", "D2H"]


def test_a_name_leads_to_one_worker_whatever_their_order(start_worker, connect):
    workers = [start_worker() for _ in range(3)]
    endpoints = sorted(worker.tcp for worker in workers)
    forward, backward = connect(",".join(endpoints)), connect(",".join(endpoints[::-1]))
    for name in "abc":  # FNV-1a leaves 1, 1 and 0 when divided by 3
        create(forward, name).push(ONES)
        total = Total(backward, name)
        total.submit([push(ONES)])
        assert backward.collect() == {0: None} and total.pull().pushes == 2
    held = {w.tcp: [item["name"] for item in w.info()["totals"]["items"]] for w in workers}
    assert [held[endpoint] for endpoint in endpoints] == [["c"], ["a", "b"], []]


def test_behind_a_balancer_a_total_is_never_split(start_worker, connect, keep):
    workers = [start_worker(), start_worker()]
    create(connect(keep(Relay(workers[:1])).tcp), "tunnelled").push(ONES)
    balancer = keep(Relay(workers))
    with pytest.raises(Failure, match=r"invalid: .* leads to several workers"):
        create(connect(balancer.tcp))
    outcomes = set()
    for _ in range(6):
        try:
            outcomes.add(Total(connect(balancer.tcp, lanes=1), "tunnelled").pull().pushes)
        except Failure as failure:
            outcomes.add(failure.status)
            assert "balancer" in failure.message
    assert outcomes == {1, "missing"}
