"""Arrays on a GPU, through tests/programs/gpu_caller, which checks every result.

A word such as "ghb" gives the place of each array: h for the host's memory, s for a shared block, g
for the caller's own GPU memory, and b for a GPU block.
"""

import re
import subprocess

import pytest

from harness.gpu import ask_all, join, join_anew, lent, order_all, standin_only
from harness.judge import MIB
from harness.programs import LIBRARY, wait_for
from harness.wire import Channel


def test_the_library_needs_no_cuda():
    linked = subprocess.run(["ldd", LIBRARY], capture_output=True, text=True, check=True).stdout
    assert "libzmq" in linked and "libcuda" not in linked


def test_sums_of_arrays_in_any_places(lender, start_caller):
    info = start_caller(lender.ipc, "sums", "ggg", "bbb", "hbg", "bgsh").finish()
    assert lent(info) > 24 * MIB  # the scratch block for a large pair
    wait_for(lambda: not lent(lender.info()), "the scratch block to be given back")


def test_pushes_and_pulls_in_any_places(gpu, start_worker, start_caller):
    worker = start_worker(gpu, pipeline={"cpu_below": "704KiB"})  # so small totals are on the CPU
    assert lent(start_caller(worker.ipc, "totals", "ghg", "bbb").finish())


@pytest.mark.parametrize("places", ["ggb", "gbhs", "g"])
def test_all_reduce_in_any_places(lender, start_caller, places):
    for rank in [
        start_caller(lender.ipc, "all-reduce", places, rank) for rank in range(len(places))
    ]:
        rank.finish()
    if places == "ggb":  # joining, the small array, the opening step, the vote, and one large part
        assert lender.info()["groups"]["sums"] == 5


def test_ranks_with_no_channel_send_large_parts_on_the_socket(
    gpu, start_worker, start_caller, keep
):
    worker = start_worker(gpu, limits={"connections": 16})
    for number in range(8):
        keep(Channel(worker.ipc_path, client=1 + number))
    for rank in [start_caller(worker.ipc, "all-reduce", "gb", rank) for rank in range(2)]:
        assert rank.finish()["transport"] == "socket"
    assert worker.info()["groups"]["sums"] == 5


def test_a_group_goes_on_after_a_restart(lender, start_caller):
    ranks = [start_caller(lender.ipc, "all-reduce", "gb", rank, "twice") for rank in range(2)]
    assert [rank.stdout.readline() for rank in ranks] == ["summed\n"] * 2
    lender.stop()
    lender.start()
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    for rank in ranks:
        rank.finish()


@pytest.mark.parametrize("way", ["socket", "cpu"])
def test_the_same_program_works_through_the_host(gpu, start_worker, start_caller, request, way):
    if way == "socket":
        request.getfixturevalue("socket_only")
    worker = start_worker("cpu" if way == "cpu" else gpu)
    scenes = ["sums", "gbhg"], ["totals", "ghb"], ["all-reduce", "gb", 0], ["all-reduce", "gb", 1]
    for caller in [start_caller(worker.ipc, *scene) for scene in scenes]:
        assert not lent(caller.finish())


def test_blocks_are_zeroed_limited_and_checked(gpu, start_worker, start_caller):
    worker = start_worker(gpu, limits={"gpu_memory": "16MiB"})
    assert not lent(start_caller(worker.ipc, "rules").finish())
    assert "left of limits.gpu_memory" in worker.log


def test_a_block_outlasts_the_worker_that_lent_it(lender, start_caller):
    caller = start_caller(lender.ipc, "twice")
    assert caller.stdout.readline() == "summed\n"
    lender.kill()
    lender.start()
    caller.stdin.write("\n")
    assert lent(caller.finish())  # a new scratch block


def test_callers_that_are_killed_in_mid_sum_cost_nobody_else(lender, start_caller):
    other = start_caller(lender.ipc, "twice")
    assert other.stdout.readline() == "summed\n"
    before = lent(lender.info())
    for place in "gb":
        done = sum(lender.bytes_added().values())
        victim = start_caller(lender.ipc, "for-ever", place)
        lender.await_work(done + 50 * MIB)
        victim.kill()
        wait_for(lambda: lent(lender.info()) == before, "its blocks to be taken back")
    other.stdin.write("\n")
    other.finish()


def test_threads_share_a_client_and_its_scratch_blocks(lender, start_caller):
    caller = start_caller(lender.ipc, "threads", "totals", "ggg", "ggg", "gbg", "bbb", "hgb")
    assert caller.answer() == "started"
    wait_for(lambda: lender.info()["totals"]["pulls"] >= 15 or caller.poll(), "pulls", 120)
    caller.order()
    caller.finish()
    wait_for(lambda: not lent(lender.info()), "the scratch blocks to be given back")


def test_threads_go_on_through_restarts(lender, start_caller):
    caller = start_caller(lender.ipc, "threads", "sums", "ggg", "ggg", "gbb", "hgg")
    assert caller.answer() == "started"
    for end in lender.kill, lender.stop, lender.kill:
        lender.await_work(100 * MIB)
        end()
        lender.start()
    caller.order()
    caller.finish()


def test_another_worker_takes_over(gpu, start_worker, start_caller):
    workers = [start_worker(gpu) for _ in range(2)]
    caller = start_caller(
        ",".join(worker.ipc for worker in workers), "threads", "sums", "ggg", "bbb"
    )
    assert caller.answer() == "started"
    workers[0].await_work(50 * MIB)
    workers[0].kill()
    workers[1].await_work(sum(workers[1].bytes_added().values()) + 50 * MIB)
    caller.order()
    assert not lent(caller.finish())


def test_idle_scratch_blocks_make_room_for_a_block(gpu, start_worker, start_caller):
    worker = start_worker(gpu, limits={"gpu_memory": "32MiB"})
    caller = start_caller(worker.ipc, "orders", "ggg")
    assert caller.ask("sum") == "ok" and lent(worker.info()) == 26 * MIB
    assert [caller.ask("alloc") for _ in range(4)] == ["ok", "ok", "ok", "limit"]
    assert caller.ask("sum") == "ok"


def test_a_frozen_worker_costs_only_the_calls_that_meet_it(lender, start_caller):
    caller = start_caller(lender.ipc, "orders", "ggg", "-t", 4)
    assert caller.ask("sum") == "ok"
    lender.pause()
    assert caller.ask("sum") == "timeout"
    lender.resume()
    assert caller.ask("sum") == "ok"


@pytest.mark.parametrize("places", ["gb", "gh"])
def test_a_crash_at_any_point_of_an_all_reduce_gives_no_wrong_result(lender, start_caller, places):
    ranks = join(start_caller, lender, places, "-t", 4)
    done = sum(lender.bytes_added().values())
    order_all(ranks, "\n".join(["all-reduce"] * 20))
    lender.await_work(done + 50 * MIB)
    lender.kill()
    lender.start()
    for rank in ranks:
        statuses = " ".join(rank.answer() for _ in range(20)) + " "
        assert re.fullmatch("(ok )*((lost|timeout) (invalid )*)?", statuses)
    join_anew(ranks)


def test_a_forked_child_neither_ends_a_loan_nor_prolongs_it(lender, start_caller):
    caller = start_caller(lender.ipc, "orders", "bgg")
    assert [caller.ask(line) for line in ("sum", "fork", "sum")] == ["ok"] * 3
    assert lent(lender.info()) == 28 * MIB
    caller.kill()
    wait_for(lambda: not lent(lender.info()), "its blocks to be taken back")
    caller.stdin.close()
    assert not caller.stderr.read()


@standin_only
@pytest.mark.parametrize("devices", ["cuda:0 cuda:1", "cuda:1 cuda:0", "cpu cuda:1"])
def test_a_worker_lends_on_one_of_two_gpus(gpu, start_worker, start_caller, devices):
    worker = start_worker(gpu, env={"STANDIN_GPUS": "2"}, devices=devices.split())
    first = worker.info()["devices"][0]["name"]
    for number in range(2):
        ranks = [
            start_caller(worker.ipc, "orders", "gbg", n, 2, "-g", n & number) for n in range(2)
        ]
        assert ask_all(ranks, "join") + ask_all(ranks, "all-reduce") == ["ok"] * 4
        assert [ranks[1].ask(line) for line in ("sum", "create", "push")] == ["ok"] * 3
        assert ranks[1].pull() == 1
        ranks[0].finish()
        assert bool(lent(ranks[1].finish())) or first != f"cuda:{number}"
