"""Jobs that run in the background, and their futures."""

import concurrent.futures
import os
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from gpusum import _native
from gpusum._errors import InvalidError
from gpusum._latch import LONGEST_SLEEP, Latch

Result = TypeVar("Result")


class Future(concurrent.futures.Future[Result]):
    """The outcome of a submitted job. It is a concurrent.futures.Future that can also be awaited.

    The job has begun, so cancel() does nothing. Ctrl-C in result() or exception() withdraws all
    that the client has submitted, as Client.withdraw() does.
    """

    def __init__(self, background: "Background") -> None:
        super().__init__()
        self._background = background
        self._finished = Latch()
        self.add_done_callback(Future._end_waits)
        self.set_running_or_notify_cancel()

    def result(self, timeout: float | None = None) -> Result:
        self._background.wait(self._finished, timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._background.wait(self._finished, timeout)
        return super().exception(0)

    def __await__(self) -> Generator[Any, None, Result]:
        import asyncio  # here, since it is slow to import

        return asyncio.wrap_future(self).__await__()

    @staticmethod
    def _end_waits(future: Any) -> None:
        future._finished.open()


class Background:
    """A client's submitted jobs. While there are any, a thread completes their futures.

    That thread is not a daemon, so the interpreter's exit waits for them.
    """

    def __init__(self, client: _native.Handle) -> None:
        self._client: _native.Handle | None = client
        self._process = os.getpid()
        # The lock guards the fields below. `with` takes it directly, because Ctrl-C can end `with`
        # on a Condition and leave its lock held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._has_new_jobs = False  # jobs were submitted since the thread last looked
        self._closed = False

    def submit(
        self,
        jobs: Sequence[tuple[object, Callable[[], Any]]],
        start: Callable[[tuple["_native.Holder", ...]], None],
    ) -> list[Future[Any]]:
        """Each job comes with what to call for its result. `start` hands them to the library."""
        self._check_process()
        holders = tuple((job, finish, Future[Any](self)) for job, finish in jobs)
        with self._withdrawing_on_ctrl_c(), self._lock:
            if self._closed:
                raise InvalidError("the client is closed")
            client = self._client
            self._announce_jobs(client)
            start(holders)
            # Again, since a signal's handler may have run meanwhile and let the thread end.
            self._announce_jobs(client)
            return [future for *_, future in holders]

    def withdraw(self) -> None:
        """It goes on until there are no jobs, so it also withdraws those that come meanwhile."""
        self._check_process()
        with self._lock:
            while self._thread and self._client:
                _native.withdraw(self._client)
                if self._changed.wait_for(self._nothing_to_wait_for, LONGEST_SLEEP):
                    break

    def close(self, withdraws: bool) -> None:
        if self._process != os.getpid():
            return
        self._closed = True
        try:
            if withdraws:
                self.withdraw()
            with self._withdrawing_on_ctrl_c(), self._lock:
                while not self._nothing_to_wait_for():
                    self._changed.wait(LONGEST_SLEEP)
        finally:
            # While the thread runs, withdraw() needs the client. The thread drops it when it ends.
            if not self._thread:
                self._client = None

    def wait(self, finished: Latch, timeout: float | None) -> None:
        """Waits for the latch of a future."""
        self._check_process()
        if finished.is_open:
            return
        if self._thread is threading.current_thread():
            raise InvalidError("a future's callback cannot wait for another future of its client")
        with self._withdrawing_on_ctrl_c():
            finished.wait(timeout)

    @contextmanager
    def _withdrawing_on_ctrl_c(self) -> Iterator[None]:
        """Ctrl-C leaves this block only once the library has let go of every array."""
        try:
            yield
        except KeyboardInterrupt:
            self.withdraw()
            raise

    def _check_process(self) -> None:
        if self._process != os.getpid():
            raise InvalidError("a client and its futures do not cross fork(); connect anew")

    def _nothing_to_wait_for(self) -> bool:
        """A future's callback runs on the thread, which cannot wait for itself."""
        return self._thread in (None, threading.current_thread())

    def _announce_jobs(self, client: _native.Handle | None) -> None:
        self._has_new_jobs = True
        if not self._thread:
            thread = threading.Thread(
                target=self._run, args=[client], name="gpusum-futures", daemon=False
            )
            thread.start()
            self._thread = thread

    def _run(self, client: _native.Handle) -> None:
        while self._take_new_jobs():
            while outcomes := _native.collect(client):
                for (_, finish, future), error in outcomes:
                    _complete(future, finish, error)

    def _take_new_jobs(self) -> bool:
        with self._lock:
            had_new_jobs, self._has_new_jobs = self._has_new_jobs, False
            if not had_new_jobs:
                self._thread = None
                if self._closed:
                    self._client = None
                self._changed.notify_all()
            return had_new_jobs


def _complete(future: Future[Any], finish: Callable[[], Any], error: Exception | None) -> None:
    try:
        result = None if error else finish()
    except Exception as failure:
        error = failure
    # A callback may raise even SystemExit, and the other futures must still be completed.
    try:
        if error:
            future.set_exception(error)
        else:
            future.set_result(result)
    except BaseException:
        traceback.print_exc()
