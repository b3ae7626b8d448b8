"""Faults in the middle of a call on GPU arrays. Only the stand-in can be held at that point."""

import contextlib
import signal

import pytest

from harness.gpu import ask_all, join, join_anew, lent, order_all, standin_only
from harness.judge import MIB
from harness.programs import wait_for

pytestmark = standin_only


@pytest.fixture
def held(start_worker, tmp_path):
    """A worker whose GPU `hold` can stop. The small steps of an all-reduce are for its CPU."""
    env = {"STANDIN_HOLD": str(tmp_path / "hold")}
    return start_worker("standin", env, pipeline={"cpu_below": "1KiB"}, limits={"device": "600s"})


@pytest.fixture
def hold(tmp_path):
    @contextlib.contextmanager
    def holding(order):
        """Stops the GPU, calls `order`, and waits until that has brought the GPU some work."""
        file = tmp_path / "hold"
        file.touch()
        try:
            order()
            wait_for(lambda: file.stat().st_size, "the GPU to get work")
            yield
        finally:
            file.unlink()

    return holding


def interfere(worker, hold, order, how):
    """Restarts the worker while its GPU has the work that `order` brings."""
    with hold(order):
        if how == "killed":
            worker.kill()
        else:
            worker.signal(signal.SIGTERM)
            wait_for(lambda: "draining" in worker.log, "the drain")
    worker.process.wait()
    worker.start()


HOW = pytest.mark.parametrize("how", ["killed", "stopped"])


@HOW
@pytest.mark.parametrize("places", ["ggg", "bbb"])
def test_a_sum_survives_a_restart(held, hold, start_caller, places, how):
    caller = start_caller(held.ipc, "orders", places)
    assert caller.ask("sum") == "ok"
    interfere(held, hold, lambda: caller.order("sum"), how)
    assert [caller.answer(), caller.ask("sum"), caller.ask("sum")] == ["ok"] * 3
    assert lent(held.info()) == 26 * MIB


@HOW
@pytest.mark.parametrize("places", ["ggg", "bbb"])
@pytest.mark.parametrize("call", ["push", "pull"])
def test_a_total_survives_a_stop_and_is_lost_in_a_crash(
    held, hold, start_caller, call, places, how
):
    caller = start_caller(held.ipc, "orders", places)
    assert [caller.ask("create"), caller.ask("push")] == ["ok"] * 2
    if call == "pull":
        assert caller.ask("pull") == "pulled"
    interfere(held, hold, lambda: caller.order("push" if call == "push" else ""), how)
    assert caller.answer() == ("lost" if how == "killed" else "ok"), caller.message
    if how == "stopped":
        assert caller.pull() == (2 if call == "push" else 1)
    assert [caller.ask("create"), caller.ask("push"), caller.pull()] == ["ok", "ok", 1]


@pytest.mark.parametrize("places", ["gg", "gb"])
def test_an_all_reduce_is_lost_with_its_worker(held, hold, start_caller, places):
    ranks = join(start_caller, held, places)
    interfere(held, hold, lambda: order_all(ranks, "all-reduce"), "killed")
    assert [rank.answer() for rank in ranks] == ["lost", "lost"]
    assert ask_all(ranks, "all-reduce") == ["invalid", "invalid"]
    join_anew(ranks)


def test_an_all_reduce_that_is_being_summed_outlasts_a_stop(held, hold, start_caller):
    ranks = join(start_caller, held, "gb")
    interfere(held, hold, lambda: order_all(ranks, "all-reduce"), "stopped")
    assert [rank.answer() for rank in ranks] == ["ok", "ok"]
    assert ask_all(ranks, "all-reduce") == ["ok", "ok"]


def test_an_all_reduce_times_out_on_a_gpu_that_hangs(held, hold, start_caller):
    ranks = join(start_caller, held, "gg", "-t", 4)
    with hold(lambda: order_all(ranks, "all-reduce")):
        assert [rank.answer() for rank in ranks] == ["timeout", "timeout"]
    join_anew(ranks)


def test_a_rank_that_dies_in_the_sum_leaves_no_wrong_result(held, hold, start_caller):
    ranks = join(start_caller, held, "gb")
    with hold(lambda: order_all(ranks, "all-reduce")):
        ranks[1].kill()
        ranks[1].wait()
    assert ranks[0].answer() == "ok" or "rank 1 left during the sum" in ranks[0].message
    wait_for(lambda: lent(held.info()) == 10 * MIB, "its block to be taken back")
    assert ranks[0].ask("sum") == "ok"


def give_up(caller, how):
    if how == "withdrawn":
        caller.send_signal(signal.SIGUSR1)
    assert caller.answer() == how, caller.message


GIVING_UP = pytest.mark.parametrize(
    ("how", "options"),
    [("withdrawn", ["-i"]), ("timeout", ["-t", 4])],
    ids=["withdrawn", "timeout"],
)


def sum_until_lent(caller, worker):
    """A worker that is slow to lend is not waited for."""
    wait_for(lambda: caller.ask("sum") == "ok" and lent(worker.info()), "a scratch block")


@GIVING_UP
def test_a_scratch_block_that_may_still_be_written_is_replaced(
    held, hold, start_caller, how, options
):
    caller = start_caller(held.ipc, "orders", "ggg", *options)
    sum_until_lent(caller, held)
    with hold(lambda: caller.order("sum")):
        give_up(caller, how)
        caller.order("sum")
        wait_for(lambda: lent(held.info()) == 2 * 26 * MIB, "the caller to ask for another")
    assert caller.answer() == "ok", caller.message
    wait_for(lambda: lent(held.info()) <= 26 * MIB, "the first to be taken back")


@GIVING_UP
def test_a_push_that_was_given_up_does_not_count_the_next_bytes(
    held, hold, start_caller, how, options
):
    caller = start_caller(held.ipc, "orders", "ggg", *options)
    sum_until_lent(caller, held)
    assert [caller.ask("create"), caller.ask("push")] == ["ok", "ok"]
    with hold(lambda: caller.order("push")):
        give_up(caller, how)
        caller.order("sum")
        give_up(caller, how)
    wait_for(lambda: not held.info()["totals"]["transfers"], "the push to end")
    assert caller.pull() == 1


def test_a_block_in_use_is_not_freed_and_outlasts_its_client(held, hold, start_caller):
    caller = start_caller(held.ipc, "orders", "bbb")
    assert caller.ask("sum") == "ok"
    with hold(lambda: caller.order("submit")):
        assert [caller.answer(), caller.ask("free"), caller.ask("close")] == ["ok", "invalid", "ok"]
        assert lent(held.info()) == 30 * MIB
    wait_for(lambda: not lent(held.info()), "its blocks to be taken back")
