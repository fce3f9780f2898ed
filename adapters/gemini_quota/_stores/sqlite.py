"""A store for the processes of one host, which also outlives them."""

import random
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemini_quota._runtime.fork import on_fork
from gemini_quota._stores.codec import Records
from gemini_quota._stores.shared import TIMEOUT, Lifetimes, SharedStore
from gemini_quota._stores.store import MOST_POOLS

_TABLES = ("gemini_quota", "gemini_quota_counts")
_SCHEMA = """
CREATE TABLE IF NOT EXISTS {} (pool TEXT PRIMARY KEY, state BLOB NOT NULL, expires REAL NOT NULL)
"""
_READ = "SELECT CAST(state AS BLOB) FROM {} WHERE pool = ? AND expires > ?"
_READ_ALL = "SELECT pool, CAST(state AS BLOB) FROM {} WHERE expires > ?"
_SWEEP = """
DELETE FROM {0} WHERE expires <= ? OR pool IN (
    SELECT pool FROM {0} ORDER BY expires DESC LIMIT -1 OFFSET ?
)
"""
_SWEEPS_WHILE_FILLING = 10
"""A sweep reads the whole table, so only one new pool in many pays for one."""


class SqliteStore(SharedStore):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        super().__init__(f"sqlite:///{path}")
        on_fork(before=self._before_fork, parent=self._lock.release, child=self._lock.release)

    def _swap(self, pool: str, expected: Records, new: Records, lifetimes: Lifetimes) -> Records:
        with self._transaction("DEFERRED" if new == expected else "IMMEDIATE") as db:
            now = time.time()
            rows = [db.execute(_READ.format(table), (pool, now)).fetchone() for table in _TABLES]
            found = Records(*(row[0] if row else b"" for row in rows))
            for table, old, record, lifetime in zip(_TABLES, found, new, lifetimes, strict=True):
                if found == expected and record != old:
                    db.execute(
                        f"REPLACE INTO {table} VALUES (?, ?, ?)", (pool, record, now + lifetime)
                    )
                    if (
                        not old
                        and random.SystemRandom().random() * MOST_POOLS < _SWEEPS_WHILE_FILLING
                    ):
                        db.execute(_SWEEP.format(table), (now, MOST_POOLS))
        return found

    def _records(self) -> dict[str, Records]:
        with self._transaction("DEFERRED") as db:
            states, counts = (
                dict(db.execute(_READ_ALL.format(t), (time.time(),))) for t in _TABLES
            )
        return {
            pool: Records(states.get(pool, b""), counts.get(pool, b"")) for pool in states | counts
        }

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._connect() as db:
                    db.execute(f"BEGIN {mode}")
                    yield db
            except Exception:
                self._disconnect()
                raise

    def _connect(self) -> sqlite3.Connection:
        if self._db is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(
                self.path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False
            )
            # This fails at once if another process is doing the same, which is as good.
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            for table in _TABLES:
                self._db.execute(_SCHEMA.format(table))
        return self._db

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _before_fork(self) -> None:
        """No connection may cross a fork, least of all in the middle of an operation."""
        self._lock.acquire()
        self._disconnect()
