"""A store for the processes of one host, which also outlives them."""

import random
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemini_quota._ledger.state import PoolState
from gemini_quota._report.log import logger
from gemini_quota._runtime.fork import on_fork
from gemini_quota._runtime.private_files import create_private
from gemini_quota._stores.codec import decode, encode
from gemini_quota._stores.shared import TIMEOUT, SharedStore
from gemini_quota._stores.store import LIFETIME, MOST_RECORDS, Change, Copy, T

_SCHEMA = """
CREATE TABLE IF NOT EXISTS {} (pool TEXT PRIMARY KEY, state BLOB NOT NULL, expires REAL NOT NULL)
"""
_TABLE, _COUNTS_TABLE = "gemini_quota", "gemini_quota_counts"
_READ = "SELECT CAST(state AS BLOB) FROM {} WHERE pool = ?"
_NAMES = "SELECT pool FROM {} WHERE expires > ?"
_SWEEP = f"""
DELETE FROM {_TABLE} WHERE expires <= ? OR pool IN (
    SELECT pool FROM {_TABLE} ORDER BY rowid DESC LIMIT -1 OFFSET ?
)
"""
_SWEEPS_WHILE_FILLING = 10
"""A sweep reads the whole table, so only one new pool in many pays for one."""


class SqliteStore(SharedStore):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._inode = 0
        self._lock = threading.Lock()
        super().__init__(f"sqlite:///{path}")
        on_fork(before=self._before_fork, parent=self._lock.release, child=self._lock.release)

    def fault(self) -> Exception | None:
        """Why the file cannot be written, if it cannot. One that is only busy can be."""
        try:
            with self._transaction("IMMEDIATE") as db:
                db.execute(f"DELETE FROM {_TABLE} WHERE pool IS NULL")
        except (OSError, sqlite3.Error) as error:
            return None if _code(error) == "SQLITE_BUSY" else error
        return None

    def _transact(
        self, copy: Copy, change: Change[T], clock: Callable[[], float]
    ) -> tuple[PoolState, T]:
        with self._transaction("IMMEDIATE") as db:
            # Decoding is spared if nobody else has written since this process did.
            text, written = _text(db, _TABLE, copy.name), copy.mirror
            old = written[1] if written and written[0] == text else _decoded(db, copy.name, text)
            new, result = change(old, clock())
            if (new_text := encode(new)) != text:
                row = copy.name, new_text, time.time() + LIFETIME
                db.execute(f"REPLACE INTO {_TABLE} VALUES (?, ?, ?)", row)
                dice = random.SystemRandom()
                if not text and dice.random() * MOST_RECORDS < _SWEEPS_WHILE_FILLING:
                    db.execute(_SWEEP, (time.time(), MOST_RECORDS))
        copy.mirror = new_text, new
        return new, result

    def _read(self, name: str) -> PoolState:
        with self._transaction("DEFERRED") as db:
            return _decoded(db, name, _text(db, _TABLE, name))

    def _names(self) -> set[str]:
        with self._transaction("DEFERRED") as db:
            queries = map(_NAMES.format, (_TABLE, _COUNTS_TABLE))
            return {name for query in queries for (name,) in db.execute(query, (time.time(),))}

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                with self._connect() as db:
                    db.execute(f"BEGIN {mode}")
                    yield db
            except Exception as error:
                self._disconnect()
                if self.is_default and _code(error) in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                    self._set_aside()
                raise

    def _set_aside(self) -> None:
        """Make way for a new file, which running processes then restore. A user's file stays."""
        with suppress(OSError):
            if self._is_same_file():  # Otherwise another process has done it.
                self.path.replace(damaged := self.path.with_suffix(".damaged"))
                logger.warning("The ledger was damaged, and has been moved to %s.", damaged)
                for suffix in "-wal", "-shm":
                    Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def _connect(self) -> sqlite3.Connection:
        if self._db and not self._is_same_file():
            self._disconnect()  # The file has been deleted or replaced, and others use the new one.
        if self._db is None:
            create_private(self.path)
            self._db = sqlite3.connect(
                self.path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False
            )
            self._inode = self.path.stat().st_ino
            # This fails at once if another process is doing the same, which is as good.
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            for table in (_TABLE, _COUNTS_TABLE):
                self._db.execute(_SCHEMA.format(table))
        return self._db

    def _is_same_file(self) -> bool:
        try:
            return self.path.stat().st_ino == self._inode
        except FileNotFoundError:
            return False

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _before_fork(self) -> None:
        """No connection may cross a fork, least of all in the middle of an operation."""
        self._lock.acquire()
        self._disconnect()


def _code(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _decoded(db: sqlite3.Connection, name: str, text: bytes) -> PoolState:
    return decode(name, text, lambda _: _text(db, _COUNTS_TABLE, name))


def _text(db: sqlite3.Connection, table: str, name: str) -> bytes:
    row = db.execute(_READ.format(table), (name,)).fetchone()
    return bytes(row[0]) if row else b""
