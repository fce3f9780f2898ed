"""The thread that keeps this process's records fresh in a shared store, between its calls."""

import functools
import threading
from typing import Protocol

from gemini_quota._ledger.account import HEARTBEAT
from gemini_quota._report.log import logger
from gemini_quota._runtime.fork import on_fork


class _Record(Protocol):
    def read(self) -> object: ...
    def close(self) -> None: ...


records: set[_Record] = set()
_running = threading.Lock()


def keep(record: _Record, *, needed: bool) -> None:
    if not needed:
        records.discard(record)
        return
    records.add(record)
    _close_at_exit()
    if _running.acquire(blocking=False):
        try:
            threading.Thread(target=_beat, name="gemini-quota-heartbeat", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down, or has too many threads.
            _running.release()


def refresh() -> None:
    """Blocks. Write whatever this process has yet to report."""
    for record in records.copy():
        try:
            record.read()
        except Exception:
            logger.exception("A record of the ledger could not be refreshed.")
            records.discard(record)


def _beat() -> None:
    while True:
        threading.Event().wait(HEARTBEAT)
        refresh()
        _running.release()
        if not (records and _running.acquire(blocking=False)):
            return


@functools.cache
def _close_at_exit() -> None:
    from multiprocessing.util import Finalize  # Unlike `atexit`, it also runs in a worker process.

    Finalize(None, _close, exitpriority=0)


def _close() -> None:
    for record in records.copy():
        record.close()


def _start_afresh() -> None:
    global _running
    records.clear()
    _close_at_exit.cache_clear()
    _running = threading.Lock()


on_fork(child=_start_afresh)
