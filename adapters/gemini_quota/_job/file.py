"""The file of `job(resume=…)`: a SQLite database with the job's answers and its cost so far."""

import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gemini_quota._report.log import warn_once
from gemini_quota._runtime.private_files import create_private
from gemini_quota._values.tenant import keys_for

FORMAT = 1
_APPLICATION_ID = b"gqjb"
_APPLICATION_ID_AT = 68
"""Its offset in a database, from SQLite's description of the file format."""

_CREATE = f"""
BEGIN;
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = {FORMAT};
CREATE TABLE job (cost REAL NOT NULL);
INSERT INTO job VALUES (0);
CREATE TABLE answers (request BLOB NOT NULL, answer BLOB NOT NULL, checksum INTEGER NOT NULL);
COMMIT;
"""


class Answer(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stored answer, or the vector of one text."""

    replies: list[str]
    """Gemini's JSON, with an item for each chunk of a stream."""
    cost: float | None
    tier: str
    fallback: str | None = None
    """The fallback that answered, with its settings. `None` is the model that was asked first."""
    shrunk: dict[str, Any] | None = None
    origin: str | None = None
    """The batch job's row that it came from."""


_decode = msgspec.msgpack.Decoder(Answer).decode


class _Row(NamedTuple):
    id: int
    key: bytes
    fallback: str | None


class JobFile:
    """An open job file. Each answer of an earlier run is handed out once, as a separate sample.

    Every write is a transaction, so a kill at any moment leaves a whole file. The file stays
    locked while it is open, because two runs at once would pay for the same rows.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._pid = Path(path).expanduser().absolute(), os.getpid()
        self._lock = threading.RLock()
        self._unclaimed: dict[bytes, list[_Row]] = {}
        self._failure: Exception | None = None
        self.origins: set[str] = set()
        self.earlier_cost = 0.0
        self.stored = self.claimed = 0
        """How many answers earlier runs have left, and how many of them this run has taken."""
        self.stored_cost = 0.0
        self._database: sqlite3.Connection | None = self._open()

    def check(self) -> None:
        if self._failure:
            raise OSError(
                f"The job's file {self._path} cannot be written ({self._failure}). No more calls "
                "are sent, because their answers would be lost."
            )

    def claim(
        self, requests: Sequence[bytes], tenant: str | None, has_fallback: Callable[[str], object]
    ) -> list[Answer] | int:
        """Take and return a stored answer for each request, if all of them have one.

        Otherwise take none, and return the length of the first run of requests that all have an
        answer, or that all lack one.
        """
        with self._lock:
            if self._is_forked():
                return len(requests)
            found: list[_Row | None] = []
            for request in requests:
                keys = keys_for(request, tenant)
                rows = (row for key in keys for row in self._unclaimed.get(key, ()))
                usable = (row for row in rows if row.fallback is None or has_fallback(row.fallback))
                found.append(next((row for row in usable if row not in found), None))
                if bool(found[-1]) != bool(found[0]):
                    return len(found) - 1
            if not found[0]:
                return len(requests)
            answers = []
            with self._connection() as database:
                for row in filter(None, found):
                    self._unclaimed[row.key].remove(row)
                    query = "SELECT answer FROM answers WHERE rowid = ?"
                    answers.append(_decode(database.execute(query, [row.id]).fetchone()[0]))
            self.claimed += len(answers)
            return answers

    def keep(self, requests: Sequence[bytes], tenant: str | None, answers: list[Answer]) -> None:
        keys = (keys_for(request, tenant)[0] for request in requests)
        pairs = zip(keys, map(msgspec.msgpack.encode, answers), strict=True)
        rows = [(key, answer, zlib.crc32(key + answer)) for key, answer in pairs]
        self._write("INSERT INTO answers VALUES (?, ?, ?)", rows)

    def add_cost(self, dollars: float) -> None:
        if dollars:
            self._write("UPDATE job SET cost = max(0, cost + ?)", [(dollars,)])

    def close(self) -> None:
        with self._lock:
            if self._database and self._pid == os.getpid():
                self._database.close()
                self._database = None

    def _write(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """A failure is raised by the next call, so that this one still returns its paid answer."""
        if self._is_forked():
            return
        try:
            with self._lock, self._connection() as database, database:
                database.executemany(statement, rows)
        except sqlite3.Error as error:
            self._failure = error
            warn_once(self, f"The job's file {self._path} cannot be written: {error}.")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        if self._database:
            yield self._database
        else:  # A call has outlived the block.
            with closing(self._connect()) as database:
                yield database

    def _is_forked(self) -> bool:
        """SQLite forbids the use of a connection that a fork has inherited."""
        if forked := self._pid != os.getpid():
            warn_once(os.getpid(), "A job does not keep or replay the answers of another process.")
        return forked

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=0, check_same_thread=False)

    def _open(self) -> sqlite3.Connection:
        # Check this before reading the header: closing that handle would drop the other's lock.
        if (other := _latest.get(self._path.resolve())) and other._database:
            raise self._refusal("is in use by another job. Give each job a file of its own")
        create_private(self._path)
        with self._path.open("rb") as file:
            header = file.read(_APPLICATION_ID_AT + len(_APPLICATION_ID))
        if header and header[_APPLICATION_ID_AT:] != _APPLICATION_ID:
            raise self._refusal("is not a job's file, or is damaged. Name another file")
        database = self._connect()
        try:
            self._load(database)
        except BaseException as error:
            database.close()
            if getattr(error, "sqlite_errorname", None) == "SQLITE_BUSY":
                raise self._refusal("is in use by another run. Wait for that to end") from None
            if isinstance(error, sqlite3.Error | msgspec.DecodeError | TypeError):
                problem = f"is damaged or cannot be opened ({error}). Name another file"
                raise self._refusal(problem) from error
            raise
        _latest[self._path.resolve()] = self
        return database

    def _load(self, database: sqlite3.Connection) -> None:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            database.executescript(_CREATE)
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
            raise self._refusal(f"has format {version}. Upgrade gemini-quota to read it")
        if database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError("its pages do not fit together")
        self.earlier_cost = float(database.execute("SELECT cost FROM job").fetchone()[0])
        for row, request, data, checksum in database.execute("SELECT rowid, * FROM answers"):
            if zlib.crc32(request + data) != checksum:
                raise sqlite3.DatabaseError("an answer does not match its checksum")
            answer = _decode(data)
            self._unclaimed.setdefault(request, []).append(_Row(row, request, answer.fallback))
            self.origins.update(filter(None, [answer.origin]))
            self.stored, self.stored_cost = self.stored + 1, self.stored_cost + (answer.cost or 0)
        # A write then waits for no disk. A power cut may lose the last answers, but not the file.
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT;"
        )

    def _refusal(self, problem: str) -> ValueError:
        return ValueError(f"{self._path} {problem}. It has been left as it is.")


_latest = weakref.WeakValueDictionary[Path, JobFile]()
