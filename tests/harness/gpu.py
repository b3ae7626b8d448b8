"""Drives tests/programs/gpu_caller."""

import json
import subprocess

import pytest

standin_only = pytest.mark.parametrize("gpu", ["standin"], indirect=True)


class Caller(subprocess.Popen):
    def finish(self):
        """Gives the worker's info as the caller last saw it."""
        output, errors = self.communicate(timeout=120)
        assert (self.returncode, errors) == (0, "")
        return json.loads(output)

    def order(self, line=""):
        """For the scene "orders"."""
        print(line, file=self.stdin, flush=True)

    def answer(self):
        """Gives the status, and keeps the message."""
        line = self.stdout.readline()
        assert line, self.stderr.read()
        status, _, self.message = line.rstrip().partition(" ")
        return status

    def ask(self, line=""):
        self.order(line)
        return self.answer()

    def pull(self):
        """Gives the number of pushes."""
        assert (self.ask("pull"), self.ask()) == ("pulled", "ok"), self.message
        return int(self.message)

    def __exit__(self, *raised):
        self.kill()
        super().__exit__(*raised)


def order_all(callers, line):
    for caller in callers:
        caller.order(line)


def ask_all(callers, line):
    order_all(callers, line)
    return [caller.answer() for caller in callers]


def join(start_caller, worker, places, *options):
    """Gives ranks that have had one all-reduce, and so have their scratch blocks."""
    ranks = [
        start_caller(worker.ipc, "orders", place + "hh", rank, len(places), *options)
        for rank, place in enumerate(places)
    ]
    join_anew(ranks)
    return ranks


def join_anew(ranks):
    for line in "join", "all-reduce", "all-reduce":
        assert set(ask_all(ranks, line)) == {"ok"}, [rank.message for rank in ranks]


def lent(info):
    return info["gpu_memory"]["used"]
