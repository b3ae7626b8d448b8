"""A wait that Ctrl-C can end at any moment."""

import math
import threading
import time

# Python sleeps through a signal that comes just before the sleep, or that another thread takes.
# So no sleep is longer than this many seconds.
LONGEST_SLEEP = 0.1


class Latch:
    """It opens once. Ctrl-C can leave the lock of a threading.Event or Condition held, which
    blocks the thread that would set it. Nothing can block open()."""

    def __init__(self) -> None:
        self.is_open = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def open(self) -> None:
        self.is_open = True
        self._gate.release()

    def wait(self, timeout: float | None) -> None:
        """Returns once it is open, or after `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self.is_open and (left := deadline - time.monotonic()) > 0:
            if self._gate.acquire(timeout=min(left, LONGEST_SLEEP)):
                self._gate.release()  # wakes the next thread that waits
