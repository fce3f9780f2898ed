"""The record of submitted jobs, from which an interrupted program collects its answers.

It is one SQLite file in the user's state directory. It holds the jobs' names and a digest of each
row's request and tenant, and no prompt, answer or key. Equal requests have one row each.

A row belongs to the run (the process) that submitted or claimed it, and no other run takes it.

- A run that finishes deletes its rows, so a later run gets fresh samples.
- A run that ends early frees its rows, also those whose answers it has received, because the same
  program will ask for all of them again.
- A run that is killed can do neither. It holds a lock on a file while it lives, so the next run
  can tell that it is dead, and frees its rows for it.
"""

import secrets
import sqlite3
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from multiprocessing.util import Finalize
from pathlib import Path
from typing import NamedTuple

from gemini_quota._ledger.remedy import HOUR
from gemini_quota._runtime.fork import on_fork
from gemini_quota._runtime.private_files import create_private
from gemini_quota._stores.home import state_directory

_FORMAT = 1
_SCHEMA = (
    """CREATE TABLE jobs (display_name TEXT PRIMARY KEY, size INTEGER, created REAL, name TEXT,
        file TEXT, collected REAL)""",
    """CREATE TABLE rows (job TEXT REFERENCES jobs ON DELETE CASCADE, key TEXT, digest BLOB,
        run TEXT, ledger TEXT, booked REAL, PRIMARY KEY (job, key))""",
    "CREATE INDEX claims ON rows (run, digest)",
    f"PRAGMA user_version = {_FORMAT}",
)
_KEPT = 6 * 7 * 24 * HOUR
"""How long Gemini keeps a job's results."""
_RERUN_WITHIN = 24 * HOUR
"""A run that died with every answer received has probably finished, as a worker that its pool
terminates has. Its answers are kept only this long, for the case that it had not."""


@dataclass(slots=True)
class Submission:
    display_name: str
    """Ours, and recorded before the job is created, so that a lost reply does not lose the job."""
    size: int
    created: float
    name: str | None = None
    """Gemini's, once we have heard it."""
    file: str | None = None


class Entry(NamedTuple):
    """A row's place in a job."""

    job: str
    key: str
    digest: bytes
    booked: float | None = 0.0
    """The dollars that the ledger already holds for it, or `None` once it is settled."""

    @property
    def origin(self) -> str:
        return f"{self.job}/{self.key}"


class Record:
    """This run's view of the record. Every method blocks."""

    def __init__(self, directory: Path) -> None:
        self.path, self._runs = directory / "batch-jobs.db", directory / "batch-runs"
        self._run = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._alive: sqlite3.Connection | None = None
        self.waiting: set[object] = set()
        """The callers that are waiting now."""
        self.abandoned: set[bytes] = set()
        """The digests of rows whose callers were interrupted, and have not come back."""

    def add(self, job: Submission, rows: Iterable[tuple[Entry, bool]]) -> None:
        """With each row comes whether its ledger is shared, and so outlives this run."""
        with self._transaction() as db:
            db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, NULL)", astuple(job))
            db.executemany(
                "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)",
                ((*e[:3], self._run, self._ledger(shared), e.booked) for e, shared in rows),
            )

    def note_name(self, job: Submission) -> None:
        with self._transaction() as db:
            db.execute("UPDATE jobs SET name=? WHERE display_name=?", (job.name, job.display_name))

    def note_collected(self, job: Submission, now: float) -> None:
        name = job.display_name
        with self._transaction() as db:
            db.execute("UPDATE jobs SET collected=?, file=NULL WHERE display_name=?", (now, name))
            db.execute("UPDATE rows SET booked=NULL WHERE job=? AND +run=?", (name, self._run))

    def forget(self, entries: Iterable[Entry]) -> None:
        """Remove rows that have no answer to collect."""
        with self._transaction() as db:
            db.executemany("DELETE FROM rows WHERE job=? AND key=?", (e[:2] for e in entries))

    def forget_kept(self, origins: Collection[str]) -> None:
        """Remove the rows whose answers a resume file holds, so that none is served twice."""
        if not (origins and self.path.exists()):
            return
        with self._transaction() as db:
            for place in (origin.split("/") for origin in origins):
                query = "SELECT digest FROM rows WHERE job=? AND key=?"
                self.abandoned.difference_update(db.execute(query, place).fetchone() or ())
                db.execute("DELETE FROM rows WHERE job=? AND key=?", place)

    def free(self, entries: Iterable[Entry]) -> None:
        """Let any run claim these rows, this one too."""
        with self._transaction() as db:
            change = "UPDATE rows SET run=NULL, booked=? WHERE job=? AND key=?"
            db.executemany(change, ((entry.booked, *entry[:2]) for entry in entries))

    @contextmanager
    def claims(
        self, now: float
    ) -> Iterator[Callable[[Sequence[bytes], bool], tuple[Submission, Entry] | None]]:
        """Yields a function that takes the oldest free row of the first digest that has one.

        The row then gets the first of the digests, which makes it its collector's own.
        """
        query = """SELECT rows.rowid, key, ledger, booked, display_name, size, created, name, file
            FROM rows JOIN jobs ON job=display_name WHERE run IS NULL AND digest=?
            ORDER BY rows.rowid LIMIT 1"""

        def claim(digests: Sequence[bytes], shared: bool) -> tuple[Submission, Entry] | None:
            oldest = (db.execute(query, (digest,)).fetchone() for digest in digests)
            if not (found := next(filter(None, oldest), None)):
                return None
            rowid, key, ledger, booked, *job = found
            if ledger != (ours := self._ledger(shared)):
                booked = 0.0
            change = "UPDATE rows SET run=?, ledger=?, booked=?, digest=? WHERE rowid=?"
            db.execute(change, (self._run, ours, booked, digests[0], rowid))
            return Submission(*job), Entry(job[0], key, digests[0], booked)

        with self._transaction() as db:
            self._free_dead_runs(db, now)
            db.execute(
                """DELETE FROM jobs WHERE created < ?
                OR NOT EXISTS (SELECT 1 FROM rows WHERE job=display_name)""",
                (now - _KEPT,),
            )
            yield claim

    def uncollected(self) -> set[str]:
        """The display names of the jobs whose results no run has fetched."""
        with self._transaction() as db:
            query = (
                "SELECT DISTINCT job FROM rows, jobs WHERE job=display_name AND collected IS NULL"
            )
            return {name for (name,) in db.execute(query)}

    def forget_free(self, now: float) -> int:
        """Remove the rows of every run that ended early. Returns how many there were."""
        with self._transaction() as db:
            self._free_dead_runs(db, now)
            return db.execute("DELETE FROM rows WHERE run IS NULL").rowcount

    def _end_run(self) -> None:
        assert self._alive
        # Python sets `last_value` for an exception that ends the program. In an interactive
        # session, which has `ps1`, it is only the last typing error.
        crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
        if self.path.exists():
            with suppress(RuntimeError), self._transaction() as db:
                self._let_go(db, self._run, free=bool(crashed or self.waiting or self.abandoned))
        self._alive.close()

    def _ledger(self, shared: bool) -> str:
        return "shared" if shared else self._run

    def _free_dead_runs(self, db: sqlite3.Connection, now: float) -> None:
        for path in self._runs.iterdir():
            if path.name != self._run and (lock := _take_lock(path)):
                lock.close()
                (last,) = db.execute(
                    """SELECT max(coalesce(collected, ?)) FROM rows, jobs
                    WHERE job=display_name AND run=?""",
                    (now, path.name),
                ).fetchone()
                if last is None:  # Not before, since this transaction may yet be rolled back.
                    path.unlink(missing_ok=True)
                else:
                    self._let_go(db, path.name, free=now - last < _RERUN_WITHIN)

    def _let_go(self, db: sqlite3.Connection, run: str, *, free: bool) -> None:
        db.execute(
            f"{'UPDATE rows SET run=NULL' if free else 'DELETE FROM rows'} WHERE run=?", (run,)
        )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            create_private(self.path)
            with self._lock, closing(sqlite3.connect(self.path, timeout=120)) as db, db:
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("BEGIN IMMEDIATE")
                self._prepare(db)
                yield db
        except (OSError, sqlite3.Error) as error:
            raise RuntimeError(
                f"The record of batch jobs, {self.path}, cannot be used: {error}. It keeps rows "
                "from being paid for twice. Set GEMINI_QUOTA_HOME to keep it in another folder."
            ) from None

    def _prepare(self, db: sqlite3.Connection) -> None:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                db.execute(statement)
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) != _FORMAT:
            raise sqlite3.DatabaseError(
                f"it has format {version}, and this version reads {_FORMAT}"
            )
        # Inside the transaction, so that no other run sees the file before it is locked.
        if not self._alive:
            create_private(self._runs / self._run)
            self._alive = _take_lock(self._runs / self._run)
            # Unlike `atexit`, this also runs in a worker process, and never in a forked child.
            Finalize(None, self._end_run, exitpriority=0)


_records: dict[Path, Record] = {}
on_fork(child=_records.clear)


def current_record() -> Record:
    directory = state_directory()
    return _records.get(directory) or _records.setdefault(directory, Record(directory))


def _take_lock(path: Path) -> sqlite3.Connection | None:
    """SQLite's lock works on every system, and ends with its process however that ends."""
    db = sqlite3.connect(path, timeout=0, check_same_thread=False)
    try:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        db.close()
        return None
    return db
