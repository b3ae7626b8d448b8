"""A pytest plugin that ends the process when a test hangs where pytest-timeout cannot end it: in a
call through ctypes, or in the teardown after a failure, which cancels that plugin's timer."""

import faulthandler
import os
import threading

import pytest

GRACE = 60  # seconds after the test's own timeout


class Watchdog:
    def __init__(self):
        self.stderr = os.dup(2)  # during a test, descriptor 2 is captured
        self.timer = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_timeout_set_timer(self, item, settings):
        self.timer = threading.Timer(settings.timeout + GRACE, self.give_up, [item.nodeid])
        self.timer.daemon = True
        self.timer.start()

    def pytest_runtest_logfinish(self):
        self.cancel()

    def pytest_enter_pdb(self):
        self.cancel()

    def cancel(self):
        if self.timer:
            self.timer.cancel()

    def give_up(self, test):
        os.write(self.stderr, f"\n{test} hangs:\n".encode())
        faulthandler.dump_traceback(self.stderr)
        os._exit(1)
