"""Ends a run that hangs in a test's teardown, or in the interpreter's exit.

pytest-timeout fails a test that hangs, and pytest's `faulthandler_timeout` ends the process if that
does not help. Both stop their timers when a test fails, so this starts another for what follows.
"""

import faulthandler
import os
import sys

import pytest

_STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[_STDERR] = os.dup(sys.stderr.fileno())  # A test's own is captured.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    _start_timer(item.config)


def pytest_unconfigure(config):
    _start_timer(config)


def _start_timer(config):
    if seconds := float(config.getini("faulthandler_timeout")) / 4:
        faulthandler.dump_traceback_later(seconds, exit=True, file=config.stash[_STDERR])
