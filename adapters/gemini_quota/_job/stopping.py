"""Ctrl-C in a job stops new requests, and takes effect once the answers under way are kept.

The interrupt is held back in a signal handler, because that is the one place that comes before both
a thread's `KeyboardInterrupt` and asyncio's cancelling, either of which would drop paid requests.
"""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from types import FrameType
from typing import Any

from gemini_quota._job.tally import Tally
from gemini_quota._runtime.interrupt import Scope

_POLL = 0.02

_Handler = Callable[[int, FrameType | None], Any]

_replaced: dict[_Handler, _Handler] = {}
"""For the signal handler of each open job, the handler to which it passes Ctrl-C on."""


@contextmanager
def stopping_cleanly(tally: Tally, scope: Scope) -> Iterator[None]:
    previous: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    # A handler may run in the middle of any lock's use. This queue is made for that.
    pressed, is_open = SimpleQueue[bool](), True

    def take_effect(frame: FrameType | None = None) -> None:
        try:
            _replaced.get(handle, previous)(signal.SIGINT, frame)
        except BaseException:
            scope.interrupted = True
            pressed.put(False)
            raise
        finally:
            tally.is_stopping = False

    def handle(_: int, frame: FrameType | None) -> None:
        if is_open and tally.file and not tally.is_stopping:
            tally.is_stopping = True
            pressed.put(True)
        else:
            take_effect(frame)

    def watch() -> None:
        while pressed.get():
            _await_answers(tally)
            if tally.is_stopping and is_open:
                _interrupt_main_thread()
        if scope.interrupted:
            scope.interrupt()

    threading.Thread(target=watch, name="gemini-quota", daemon=True).start()
    _replaced[handle] = previous
    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        is_open = False
        pressed.put(False)
        # Jobs in tasks may end out of turn, so a later job takes over this one's predecessor.
        previous = _replaced.pop(handle)
        _replaced.update(
            {later: previous for later, to in _replaced.copy().items() if to is handle}
        )
        # A generator's block may end on another thread, which cannot set a handler.
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, previous)
        if tally.is_stopping:
            take_effect()
    if scope.interrupted:
        # A chain's `batch(return_exceptions=True)` returns the interrupt in place of every row.
        raise KeyboardInterrupt


def _await_answers(tally: Tally) -> None:
    # Long enough for an answer twice as slow as any so far, and short enough not to seem hung.
    patience = min(max(10.0, 2 * tally.slowest), 60.0)
    ends = time.monotonic() + patience
    time.sleep(_POLL)  # A call that was just admitted is about to send.
    if tally.under_way:
        sys.stderr.write(
            f"\nStopping. Waiting up to {patience:.0f} s for answers that are already paid for "
            f"({len(tally.under_way)}). Press Ctrl-C again to drop them.\n"
        )
    while tally.under_way and tally.is_stopping and time.monotonic() < ends:
        time.sleep(_POLL)


def _interrupt_main_thread() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:  # Only a signal to that thread ends a wait of its own.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
