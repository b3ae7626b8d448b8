"""Checked pushes from tests/programs/total_soak.c, a process for each pusher, under faults.

It takes the options of tests/test_soak.py, and goes on until it has --soak-requests pushes.
"""

import random
import signal
import subprocess
import time
from collections import Counter

import numpy as np
import pytest

from harness.library import Failure
from harness.programs import BIN, wait_for
from harness.relay import Relay
from harness.sanitizer import assert_no_report
from harness.totals import Total, create


class Pushers:
    """Every other one is behind a relay, and so on the socket."""

    def __init__(self, routes, folder, seed):
        self.routes, self.folder, self.seed = routes, folder, seed
        self.counts = np.memmap(folder / "counts", np.uint64, "w+", shape=(4096, 2))
        self.processes, self.started = {}, 0

    def start(self):
        number, self.started = self.started, self.started + 1
        words = self.seed, self.routes[number % 2], number, self.folder / "counts"
        with (self.folder / f"{number}.log").open("w") as log:
            self.processes[number] = subprocess.Popen(
                [BIN / "total_soak", *map(str, words)], stdin=subprocess.PIPE, stderr=log
            )

    def kill(self, number):
        with self.processes.pop(number) as process:
            process.kill()

    def logs(self):
        return [(self.folder / f"{number}.log").read_text() for number in range(self.started)]

    def acknowledged(self):
        assert all(process.poll() is None for process in self.processes.values()), self.logs()
        return int(self.counts.sum())

    def advance(self):
        goal = self.acknowledged() + 20 * len(self.processes)
        wait_for(lambda: self.acknowledged() >= goal, "pushes to succeed", 120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for number in list(self.processes):
            self.kill(number)


def check(total, counts):
    """The pull is the sum of just the pushes that it names, and has all that were acknowledged."""
    acknowledged = {
        (number, k) for number, count in enumerate(counts.tolist()) for k in range(count)
    }
    pulled = total.pull(wait=1)
    named = {tuple(map(int, who.split("."))) for who in pulled.who}
    assert pulled.pushes == pulled.weight == len(named) and acknowledged <= named
    factor = sum(1000003 * number + k + 1 for number, k in named)
    assert np.array_equal(pulled.data, factor * np.arange(1, pulled.data.size + 1))


@pytest.mark.long
@pytest.mark.timeout(0)  # its length is an option
def test_every_push_counts_once_until_a_crash_which_every_call_reports(
    start_worker, connect, keep, tmp_path, pytestconfig
):
    option, done = pytestconfig.option, Counter()
    rng = random.Random(option.soak_seed)
    # There is room for only a few large pushes at once.
    settings = {"limits": {"stall": "1s"}, "totals": {"memory": "24MiB"}}
    worker = start_worker(option.soak_device, env={"STANDIN_DELAY_US": "20"}, **settings)
    relay, client = keep(Relay([worker])), connect(worker.tcp, timeout=120)
    totals = [create(client, name) for name in ("small", "large")]
    pushers = keep(Pushers([worker.tcp, relay.tcp], tmp_path, option.soak_seed))
    for _ in range(option.soak_ranks):
        pushers.start()

    def freeze(process, longest):
        process.send_signal(signal.SIGSTOP)
        time.sleep(rng.uniform(0, longest))
        process.send_signal(signal.SIGCONT)

    def reload():
        worker.configure(pipeline={"streams": rng.randint(1, 3), "slot_size": "64KiB"}, **settings)
        assert worker.reload()

    events = {
        "cut": lambda: relay.cut_often(rng),
        "reload": reload,
        "restart": lambda: (worker.stop(), worker.start()),
        "frozen worker": lambda: freeze(worker.process, 0.2),
        "frozen pusher": lambda: freeze(rng.choice(list(pushers.processes.values())), 1.5),
        "killed pusher": lambda: (
            pushers.kill(rng.choice(list(pushers.processes))),
            pushers.start(),
        ),
    }
    end = time.monotonic() + option.soak_seconds / 3
    while not done or time.monotonic() < end or pushers.acknowledged() < option.soak_requests:
        for name in rng.sample(list(events), len(events)):
            pushers.advance()
            events[name]()
            done[name] += 1
            for index, total in enumerate(totals):
                check(total, pushers.counts[:, index])
    print(f"\n{pushers.acknowledged():,} pushes from {pushers.started} processes; {dict(done)}")

    worker.kill()
    worker.start()
    for number, process in pushers.processes.items():
        assert process.wait(120) == 1 and pushers.logs()[number].startswith("lost: ")
    for call in totals[0].pull, lambda: Total(client, "large"):
        with pytest.raises(Failure, match=r"lost: .* a worker ended without saving it"):
            call()
    assert_no_report(str(pushers.logs()))
