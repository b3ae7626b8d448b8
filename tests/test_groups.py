"""All-reduce through the library, with a client and a thread for each rank."""

import ctypes as c
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import judge
from harness.judge import KIB, MIB, TYPES, assert_same, expected
from harness.library import Failure, Group, call, job
from harness.programs import run, wait_for
from harness.relay import Relay

PART = 256 * KIB
BOTH_TRANSPORTS = pytest.mark.usefixtures("transport")


def together(function, *columns):
    """Calls it for each rank at once. Returns the results, with a Failure for any that fails."""
    with ThreadPoolExecutor(len(columns[0])) as threads:
        futures = [threads.submit(function, *row) for row in zip(*columns, strict=True)]
    return [f.exception() if isinstance(f.exception(), Failure) else f.result() for f in futures]


def join(clients, name="job"):
    ranks = range(len(clients))
    groups = together(lambda client, rank: Group(client, name, rank, len(ranks)), clients, ranks)
    assert all(isinstance(group, Group) for group in groups), groups
    return groups


@pytest.fixture
def form(connect):
    """Makes a group of that size, with Client's other arguments."""
    return lambda size, *args, **options: join([connect(*args, **options) for _ in range(size)])


def in_place(group, array, **how):
    return group.all_reduce(array, array, **how)


def check(groups, arrays, **how):
    reference = expected(arrays, **how)
    for result in together(lambda group, array: group.all_reduce(array, **how), groups, arrays):
        assert not isinstance(result, Failure), result
        assert_same(result, reference)


def assert_all_fail(outcomes, status, *causes):
    for failure in outcomes:
        assert isinstance(failure, Failure) and failure.status == status, failure
        assert all(cause in failure.message for cause in causes), failure


@BOTH_TRANSPORTS
@pytest.mark.parametrize("size", [2, 5])
def test_every_type_and_length(worker, form, size):
    groups = form(size, worker.tcp)
    for turn, (name, dtype) in enumerate(TYPES.items()):
        part = PART // dtype.itemsize
        for count in 0, 1, [1001, part, part + 1, 3 * part - 1][turn % 4]:
            check(groups, judge.operands(name, count, size, seed=count))


@BOTH_TRANSPORTS
def test_means_widening_and_special_floats_have_the_bits_of_a_sum(worker, form):
    groups, count = form(3, worker.ipc), PART + 7
    for name, how in [
        ("bf16", {"mean": True}),
        ("f32", {}),
        ("f16", {"out_type": "f32", "mean": True}),
        ("u8", {"out_type": "u64"}),
        ("i8", {"overflow": "saturate"}),
    ]:
        check(groups, [judge.any_bits(name, count, seed) for seed in range(3)], **how)


def test_operands_are_taken_in_rank_order_whoever_comes_first(worker, form):
    def after_higher_ranks(group, array, rank):
        wait_for(lambda: worker.info()["groups"]["waiting_parts"] == 2 - rank, "the higher ranks")
        return group.all_reduce(array)

    arrays = [np.array([value]) for value in (1.0, 2.0**53, -(2.0**53))]
    assert together(after_higher_ranks, form(3, worker.tcp), arrays, range(3)) == [0, 0, 0]


def test_ranks_of_every_kind_in_one_group(worker, connect, keep):
    routes = worker.ipc, worker.tcp, keep(Relay([worker])).tcp, worker.ipc
    clients = [connect(route, lanes=lanes) for lanes, route in enumerate(routes, 1)]
    arrays = judge.operands("f32", MIB + 3, 4)
    reference = expected(arrays)
    arrays[0], arrays[2] = clients[0].share(arrays[0]), clients[2].share(arrays[2])
    together(in_place, join(clients), arrays)
    for array in arrays:
        assert_same(array, reference)


@BOTH_TRANSPORTS
def test_chunks_are_spread_over_endpoints_listed_in_any_order(start_worker, connect):
    workers = [start_worker() for _ in range(3)]
    names = [worker.tcp for worker in workers]
    groups = join([connect(",".join(names[turn:] + names[:turn])) for turn in range(3)])
    for _ in range(3):
        check(groups, judge.operands("f32", 9, 3))
    assert all(worker.info()["groups"]["sums"] for worker in workers)
    check(groups, judge.operands("u8", 12 * PART, 3))
    assert all(worker.bytes_added()["cpu"] // (4 * PART) == 4 for worker in workers)


def test_an_array_of_several_steps_keeps_no_more_than_one(start_worker, form, socket_only):
    worker, arrays = start_worker(), [np.arange(9 * MIB, dtype=np.uint64) for _ in range(2)]
    together(in_place, form(2, worker.ipc), arrays)
    assert (arrays[0][::1001] == np.arange(0, 18 * MIB, 2002)).all()
    assert_same(*arrays)
    assert 8 * MIB <= worker.info()["groups"]["kept_bytes"] < 9 * MIB


def test_sixty_four_ranks_on_a_worker_with_few_channels(start_worker, form):
    groups = form(64, start_worker(limits={"memory": "64MiB"}).ipc, lanes=1)
    check(groups, judge.operands("f32", PART // 2 + 1, 64))


def test_groups_and_sums_share_a_client_without_waiting_for_each_other(cpu_worker, connect):
    clients, pair = [connect(cpu_worker.tcp, lanes=1) for _ in range(2)], judge.operands("u8", MIB)
    first, second = join(clients, "first"), join(clients, "second")
    early = clients[0].threads.submit(first[0].all_reduce, pair[0])
    wait_for(lambda: cpu_worker.info()["groups"]["waiting_parts"], "rank 0 to wait")
    with pytest.raises(Failure, match=r"^invalid: another thread"):
        first[0].all_reduce(pair[0])
    check(second, pair)
    assert_same(clients[0].add(*pair), expected(pair))
    assert_same(first[1].all_reduce(pair[1]), early.result())


def test_a_group_of_one_copies(cpu_worker, connect):
    group, array = Group(connect(cpu_worker.tcp), "alone", 0, 1), np.arange(9.0)
    assert_same(group.all_reduce(array, mean=True), array)
    with pytest.raises(Failure, match=r"^invalid: .*type"):
        group.all_reduce(np.ones(3, np.float32), out_type="f64")


@BOTH_TRANSPORTS
def test_a_late_rank_is_waited_for(start_worker, form):
    worker, arrays = start_worker(), judge.operands("f32", MIB, 2)

    def late(group, array, rank):
        wait_for(lambda: rank == 0 or worker.info()["requests"]["busy"], "rank 0 to be sent back")
        return group.all_reduce(array)

    for result in together(late, form(2, worker.tcp, timeout=8), arrays, range(2)):
        assert_same(result, expected(arrays))


@BOTH_TRANSPORTS
def test_ranks_that_never_join_are_named(cpu_worker, connect):
    clients = [connect(cpu_worker.tcp, timeout=6) for _ in range(2)]
    outcomes = together(lambda client, rank: Group(client, "a\nb", rank, 4), clients, [0, 2])
    assert_all_fail(outcomes, "timeout", "group a?b: ", "waiting for ranks 1, 3")


@BOTH_TRANSPORTS
def test_a_missing_rank_alone_is_named_and_nothing_is_written(cpu_worker, form):
    """Rank 0 has given up by the time that rank 2 does, and the arrays are in blocks."""

    def staggered(group, pause):
        array = group.client.share(np.ones(MIB, np.float32))
        time.sleep(pause)
        with pytest.raises(Failure, match=r"^timeout: .*waiting for rank 1(; .* came and left)?$"):
            in_place(group, array)
        assert (array == 1).all() and (group.client.add(array, array) == 2).all()

    groups = form(3, cpu_worker.ipc, timeout=6)
    groups[1].leave()
    together(staggered, groups[::2], [0, 2])
    with pytest.raises(Failure, match=r"^invalid: .*joined anew.*rank 1"):
        groups[0].all_reduce(np.ones(1))


@pytest.mark.parametrize(
    ("count", "name", "how", "cause"),
    [
        (999, "f32", {}, "a sum of 999 f32"),
        (0, "f32", {}, "a sum of 0 f32"),
        (MIB, "f32", {}, f"a sum of {MIB} f32"),
        (1000, "i32", {}, "a sum of 1000 i32"),
        (1000, "f32", {"mean": True}, "a mean of 1000 f32"),
        (1000, "f32", {"out_type": "f64"}, "a sum of 1000 f32 into f64"),
    ],
)
@pytest.mark.parametrize("odd", [0, 2])
def test_a_rank_that_disagrees_is_named_to_all(cpu_worker, form, odd, count, name, how, cause):
    def reduce(group, rank):
        if rank == odd:
            return group.all_reduce(np.ones(count, TYPES[name]), **how)
        return group.all_reduce(np.ones(1000, np.float32))

    outcomes = together(reduce, form(3, cpu_worker.tcp), range(3))
    assert_all_fail(outcomes, "invalid", f"rank {odd} asks for {cause}, but", "a sum of 1000 f32")


def test_a_wrong_size_or_a_rank_taken_twice(start_worker, connect):
    worker = start_worker()
    client = connect(worker.tcp)
    first = client.threads.submit(Group, client, "job", 0, 2)
    wait_for(lambda: worker.info()["groups"]["waiting_parts"], "rank 0 to wait")
    with pytest.raises(Failure, match=r"^invalid: .*rank 1 gives the group 3 ranks, but rank 0"):
        Group(client, "job", 1, 3)
    second = client.threads.submit(Group, client, "job", 0, 2)
    with pytest.raises(Failure, match=r"^invalid: .*another process has joined as rank 0"):
        first.result()
    last = Group(client, "job", 1, 2)
    check([second.result(), last], judge.operands("f32", 9))


@BOTH_TRANSPORTS
def test_a_name_that_is_used_again_never_gets_the_old_groups_sums(cpu_worker, connect):
    clients = [connect(cpu_worker.tcp) for _ in range(2)]
    for seed in range(3):
        groups = join(clients)
        check(groups, judge.operands("f32", 9, seed=seed))
        for group in groups:
            group.leave()


@BOTH_TRANSPORTS
def test_every_rank_gets_the_first_overflow(worker, form):
    arrays = [np.zeros(2 * MIB, np.uint8) for _ in range(3)]
    arrays[0][MIB + 5 :: 1001] = arrays[2][MIB + 5 :] = 200
    outcomes = together(in_place, form(3, worker.tcp, timeout=6), arrays)
    assert_all_fail(outcomes, "range", f"element {MIB + 5} overflows u8")
    assert {failure.element for failure in outcomes} == {MIB + 5}


@pytest.mark.long
def test_a_rank_that_gave_up_and_reused_its_block_spoils_no_sum(start_worker, connect):
    worker = start_worker()
    hasty, patient = join([connect(worker.ipc, timeout=seconds) for seconds in (3, 8)])
    block = hasty.client.share(np.ones(9))
    call = hasty.client.threads.submit(hasty.all_reduce, block)
    wait_for(lambda: worker.info()["groups"]["waiting_parts"], "rank 0 to wait")
    worker.pause()
    other = patient.client.threads.submit(patient.all_reduce, np.ones(9))
    assert_all_fail([call.exception()], "timeout")
    block[:] = 777
    worker.resume()
    assert_all_fail([other.exception()], "timeout", "rank 0")


def test_a_bad_argument_leaves_the_group_in_step(cpu_worker, form):
    groups, array = form(2, cpu_worker.tcp), np.ones(MIB, np.float32)
    for made, cause in [
        (job([array, array]), "must be NULL"),
        (job([array], weights=[2]), "must be NULL"),
        (job([array[:-1]], array[1:]), "overlaps"),
        (job([array], out_type="f16"), "cannot narrow f32 to f16"),
    ]:
        with pytest.raises(Failure, match=rf"^invalid: .*{cause}"):
            call("all_reduce", groups[0].handle, c.byref(made))
    for arguments in (None, c.byref(job([array]))), (groups[0].handle, None):
        with pytest.raises(Failure, match=r"^invalid: .*NULL"):
            call("all_reduce", *arguments)
    check(groups, [array, array])


@pytest.mark.parametrize(
    ("name", "rank", "size", "cause"),
    [
        ("", 0, 2, "name"),
        ("n" * 128, 0, 2, "127 bytes"),
        ("job", 2, 2, "below"),
        ("job", 2**16, 2, "below"),
        ("job", 0, 0, "below"),
        ("job", 0, 2**16 + 2, "1024"),
    ],
)
def test_a_bad_join_is_refused(cpu_worker, connect, name, rank, size, cause):
    with pytest.raises(Failure, match=rf"^invalid: .*{cause}"):
        Group(connect(cpu_worker.tcp), name, rank, size)


def test_a_failed_gpu_gives_no_rank_a_wrong_sum(start_worker, form):
    worker = start_worker("standin", env={"STANDIN_FAIL_AFTER": "6"})
    groups, arrays = form(3, worker.tcp, timeout=4), judge.operands("f32", MIB, 3)
    reference, before = expected(arrays), [array.copy() for array in arrays]
    assert_all_fail(together(in_place, groups, arrays), "timeout", worker.tcp)
    assert worker.process.wait(30) == 1
    for array, old in zip(arrays, before, strict=True):
        assert ((array == old) | (array == reference)).all()


@pytest.mark.long
def test_ranks_that_share_a_slow_link(cpu_worker, keep, form):
    """It takes longer than the timeout."""
    link, arrays = keep(Relay([cpu_worker], bits_a_second=2e7)), judge.operands("u8", 4 * MIB, 4)
    check(form(4, link.tcp, timeout=5), arrays)
    assert link.carried["up"] / (4 * 4 * MIB) < 1.2


@BOTH_TRANSPORTS
def test_bench_times_an_all_reduce(worker, transport):
    options = ["--all-reduce", 3, "--size", "12,1000004", "--seconds", 0.01, "--json"]
    shared = ["--shared"] * (transport == "shared_memory")
    done = run("gpu-sum", "bench", "--endpoint", worker.tcp, *options, *shared)
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["size"], row["transport"]) for row in rows] == [
        (12, transport),
        (1000004, transport),
    ]
    for row in rows:
        assert row["all_reduce"] and row["sums"] >= 3
        assert row["gb_per_s"] == pytest.approx(6 * row["size"] / row["p50_us"] / 1e3)
