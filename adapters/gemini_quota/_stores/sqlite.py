"""A store for the processes of one host, which also outlives them."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from gemini_quota._stores.codec import ABSENT
from gemini_quota._stores.shared import TIMEOUT, SharedStore
from gemini_quota._stores.store import MOST_POOLS

_SCHEMA = """
CREATE TABLE IF NOT EXISTS gemini_quota (
    pool TEXT PRIMARY KEY, state BLOB NOT NULL, expires REAL NOT NULL
)
"""
_READ = "SELECT CAST(state AS BLOB) FROM gemini_quota WHERE pool = ? AND expires > ?"
_READ_ALL = "SELECT pool, CAST(state AS BLOB) FROM gemini_quota WHERE expires > ?"
_SWEEP = """
DELETE FROM gemini_quota WHERE expires <= ? OR pool IN (
    SELECT pool FROM gemini_quota ORDER BY expires DESC LIMIT -1 OFFSET ?
)
"""


class SqliteStore(SharedStore):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        super().__init__(f"sqlite:///{path}")

    def _swap(self, pool: str, expected: bytes, new: bytes, lifetime: float) -> bytes:
        db, now = self._connect(), time.time()
        with db:
            if new != expected:
                db.execute("BEGIN IMMEDIATE")
            row = db.execute(_READ, (pool, now)).fetchone()
            found: bytes = row[0] if row else ABSENT
            if found == expected != new:
                db.execute(
                    "REPLACE INTO gemini_quota VALUES (?, ?, ?)", (pool, new, now + lifetime)
                )
                if not row:
                    db.execute(_SWEEP, (now, MOST_POOLS))
        return found

    def _records(self) -> dict[str, bytes]:
        return dict(self._connect().execute(_READ_ALL, (time.time(),)))

    def _delete(self, pools: list[str]) -> None:
        self._connect().executemany("DELETE FROM gemini_quota WHERE pool = ?", zip(pools))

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
            self._db.execute(_SCHEMA)
        return self._db

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None
