"""Well-behaved work that goes on while a test does something else."""

import threading

from harness import judge
from harness.programs import wait_for


class Load:
    """Adds a pair again and again, checking each sum. Leaving the block raises any failure."""

    def __init__(self, client, count=300_001):
        self.client, self.pair = client, judge.operands("f32", count)
        self.sums, self.stopping = 0, threading.Event()

    def run(self):
        reference = judge.expected(self.pair)
        while not self.stopping.is_set():
            judge.assert_same(self.client.add(*self.pair), reference)
            self.sums += 1

    def advance(self):
        """Waits for the end of a sum that began after this call."""
        goal = self.sums + 2
        wait_for(lambda: self.sums >= goal or self.future.done(), "a sum under load", 120)
        if self.future.done():
            self.future.result()

    def __enter__(self):
        self.future = self.client.threads.submit(self.run)
        self.advance()
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.advance()
        finally:
            self.stopping.set()
        self.future.result()
