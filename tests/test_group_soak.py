"""Checked all-reduces from tests/programs/group_soak.c, a process for each rank, under faults.

It takes the options of tests/test_soak.py.
"""

import random
import re
import signal
import subprocess
import time
from collections import Counter

import pytest

from harness.programs import BIN, wait_for
from harness.relay import Relay
from harness.sanitizer import assert_no_report


class Ranks:
    """Every other rank is behind a relay, and so on the socket."""

    def __init__(self, workers, relay, folder, seed, size, timeout):
        # Ranks agree on which worker is which by the order of their names.
        workers = sorted(workers, key=lambda worker: worker.tcp)
        names = relay.tcp.split(",")
        relay.routes = [[workers[sorted(names).index(name)]] for name in names]
        self.routes = ",".join(worker.tcp for worker in workers), relay.tcp
        self.logs = [folder / f"{rank}.log" for rank in range(size)]
        self.seed, self.timeout, self.processes = seed, timeout, {}

    def start(self, rank):
        words = self.seed, self.routes[rank % 2], rank, len(self.logs), self.timeout
        with self.logs[rank].open("a") as log:
            self.processes[rank] = subprocess.Popen(
                [BIN / "group_soak", *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def kill(self, rank):
        with self.processes[rank] as process:
            process.kill()

    def failures(self):
        return [log.read_text().splitlines() for log in self.logs]

    def successes(self):
        assert all(process.poll() is None for process in self.processes.values()), self.failures()
        self.processes[0].stdin.write(b"?")
        return int(self.processes[0].stdout.readline())

    def advance(self):
        goal = self.successes() + 5
        wait_for(lambda: self.successes() >= goal, "all-reduces to succeed", 120)

    def finish(self):
        for process in self.processes.values():
            process.stdin.close()
        assert not any(process.wait(120) for process in self.processes.values()), self.failures()
        assert_no_report(str(self.failures()))

    def __enter__(self):
        for rank in range(len(self.logs)):
            self.start(rank)
        return self

    def __exit__(self, *_):
        for rank in self.processes:
            self.kill(rank)


@pytest.fixture(params=[1, 3], ids=["one worker", "three workers"])
def workers(request, start_worker, pytestconfig):
    device = pytestconfig.option.soak_device
    return [start_worker(device, env={"STANDIN_DELAY_US": "20"}) for _ in range(request.param)]


@pytest.fixture
def start_ranks(workers, keep, tmp_path, pytestconfig):
    def start(timeout):
        relay, option = Relay(*[[]] * len(workers)), pytestconfig.option
        ranks = Ranks(workers, relay, tmp_path, option.soak_seed, option.soak_ranks, timeout)
        return keep(relay), keep(ranks)

    return start


@pytest.mark.long
@pytest.mark.timeout(0)  # its length is an option
def test_faults_that_pass_fail_no_all_reduce(workers, start_ranks, pytestconfig):
    option, totals = pytestconfig.option, Counter()
    rng, (relay, ranks) = random.Random(option.soak_seed), start_ranks(timeout=60)

    def freeze(process):
        process.send_signal(signal.SIGSTOP)
        time.sleep(rng.uniform(0, 0.2))
        process.send_signal(signal.SIGCONT)

    def reload(worker):
        worker.configure(pipeline={"streams": rng.randint(1, 3), "slot_size": "64KiB"})
        assert worker.reload()

    events = {
        "cut": lambda _: relay.cut_often(rng),
        "reload": reload,
        "restart": lambda worker: (worker.stop(), worker.start()),
        "frozen worker": lambda worker: freeze(worker.process),
        "frozen rank": lambda _: freeze(rng.choice(ranks.processes)),
    }
    ranks.advance()
    end = time.monotonic() + option.soak_seconds / 3
    while not totals or time.monotonic() < end:
        for name in rng.sample(list(events), len(events)):
            events[name](rng.choice(workers))
            totals[name] += 1
            ranks.advance()
    print(f"\n{ranks.successes():,} all-reduces; {dict(totals)}")
    ranks.finish()
    assert not any(ranks.failures())


@pytest.mark.long
@pytest.mark.timeout(0)
def test_a_death_is_named_and_gives_no_wrong_sum(workers, start_ranks, pytestconfig):
    option = pytestconfig.option
    rng, (_, ranks) = random.Random(option.soak_seed), start_ranks(timeout=6)
    ranks.advance()
    for _ in range(max(1, int(option.soak_seconds / 10))):
        dead, known = rng.choice(list(ranks.processes)), list(map(len, ranks.failures()))
        ranks.kill(dead)
        for rank in ranks.processes.keys() - {dead}:
            news = wait_for(lambda r=rank, k=known: ranks.failures()[r][k[r] :], "its failure")
            assert re.match(rf"(timeout|invalid): .* ranks?( \d+,)* {dead}\b", news[0])
        ranks.start(dead)
        ranks.advance()

        worker = rng.choice(workers)
        worker.kill()
        worker.start()
        ranks.advance()
    ranks.finish()
