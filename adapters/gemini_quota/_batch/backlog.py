"""The rows that wait to be submitted, and what to do when Gemini refuses a job.

Gemini limits the tokens in a model's queue, but does not state the limit. A full queue, a job that
could never fit and sometimes a free key all get the same bare 429. They are told apart by what
else is running: behind other jobs we wait, and with the queue empty we halve the job.
"""

import math
import random
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from gemini_quota._batch import faults
from gemini_quota._batch.api import BatchApi, Operation
from gemini_quota._batch.faults import Fault
from gemini_quota._batch.rows import Row
from gemini_quota._call import ticket
from gemini_quota._classify import classify
from gemini_quota._ledger.remedy import MINUTE, Action, remedy_for
from gemini_quota._report.advice import cause as in_words
from gemini_quota._report.advice import counted
from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Diagnosis, Kind

_MOST_BYTES = 100_000_000
"""In one job. Gemini takes 2 GB, but a job is built in memory and uploaded again when refused."""
_MOST_RUNNING = 100
"""Gemini's limit on a project's jobs."""
_LONGEST_PAUSE = 5 * MINUTE
_ALL_INVALID_AFTER = 8
"""When so many rows, picked at random, are each invalid, the fault is in what all rows share."""


def is_passing(cause: Diagnosis) -> bool:
    return remedy_for(cause).action in (Action.WAIT, Action.BACK_OFF)


class Backlog:
    def __init__(self, model: str, clock: Clock, most_rows: float) -> None:
        self._model, self._now, self._most_rows = model, clock.monotonic, most_rows
        self._size = most_rows
        self._pauses = self._invalid = 0
        self._failing_since = math.inf
        self.rows: deque[Row] = deque()
        self.not_before = 0.0

    def take(self) -> list[Row]:
        """Remove and return the rows for the next job."""
        rows: list[Row] = []
        room = _MOST_BYTES
        while self.rows and len(rows) < self._size and room > 0:
            rows.append(self.rows.popleft())
            room -= len(rows[-1].body)
        return rows

    def put_back(self, rows: Iterable[Row]) -> None:
        self.rows.extendleft(reversed(list(rows)))

    def prune(self) -> None:
        """Drop the rows that nobody waits for."""
        self.rows = deque(r for r in self.rows if r.outcome is None and not r.caller.has_left)

    def accepted(self) -> None:
        # A job of one row was the end of a search that showed size not to be the cause.
        self._size = self._most_rows if self._size == 1 else min(2 * self._size, self._most_rows)
        self._pauses, self._invalid, self._failing_since = 0, 0, math.inf

    def room_was_made(self) -> None:
        self.not_before = 0.0

    def refused(self, rows: Sequence[Row], error: Exception, api: BatchApi) -> None:
        """Put the job's rows back, and then pause, split the job, or fail rows."""
        self.put_back(rows)
        cause = classify(error)
        if cause.status == 429 and is_passing(cause):
            self._no_room(rows, error, api)
        elif cause.code == "FAILED_PRECONDITION" and cause.kind is Kind.BAD_REQUEST:
            self._fail(self.rows, faults.of_exception(error, ticket.NOT_PAID))
        elif cause.status in (400, 413) and cause.kind in (Kind.BAD_REQUEST, Kind.CONTEXT_OVERFLOW):
            self._isolate(rows, faults.of_exception(error))
        elif is_passing(cause) or cause.status is None:
            self._be_patient(self.rows, faults.of_exception(error, ticket.UNREACHABLE))
            self._pause(in_words(cause), cause.retry_after)
        else:
            self._fail(self.rows, faults.of_exception(error))

    def _no_room(self, rows: Sequence[Row], error: Exception, api: BatchApi) -> None:
        jobs = _running(api)
        # Gemini may list a job under the model behind our alias, so one row waits for any job.
        in_the_way = [job for job in jobs if job.metadata.model == self._model or len(rows) == 1]
        if in_the_way or len(jobs) >= _MOST_RUNNING:
            self._failing_since = math.inf
            self._pause("the batch queue is full")
        elif len(rows) > 1:
            self._size, self.not_before = math.ceil(len(rows) / 2), self._now() + 1
        else:
            # Much smaller rows still get their chance, in case this one can never fit.
            alike = [row for row in self.rows if 2 * len(row.body) > len(rows[0].body)]
            self._be_patient(alike, faults.of_exception(error, ticket.NO_ROOM))
            self._pause("the Batch API refuses even one row")

    def _isolate(self, rows: Sequence[Row], fault: Fault) -> None:
        """One invalid row makes Gemini reject its whole job, so we halve the job to find it."""
        self._size = math.ceil(len(rows) / 2)
        if len(rows) == 1:
            self._invalid += 1
            self._fail(self.rows if self._invalid >= _ALL_INVALID_AFTER else rows, fault)
            self.rows = deque(random.Random(0).sample(list(self.rows), len(self.rows)))

    def _be_patient(self, rows: Iterable[Row], fault: Fault) -> None:
        self._failing_since = min(self._failing_since, self._now())
        lasted = self._now() - self._failing_since
        self._fail([row for row in rows if lasted >= row.caller.ticket.patience], fault)

    def _pause(self, why: str, at_least: float | None = None) -> None:
        if not self.rows:
            return
        if not self._pauses:
            waiting = f"waiting to submit {counted(len(self.rows), 'row')}"
            self.rows[0].caller.ticket.announce(f"{why}; {waiting}.")
        self._pauses += 1
        pause = min(2.0 ** min(self._pauses, 10), _LONGEST_PAUSE)
        self.not_before = self._now() + max(pause, at_least or 0)

    def _fail(self, rows: Iterable[Row], fault: Fault) -> None:
        for row in rows:
            row.finish(fault)
        self.prune()
        if not self.rows:
            self._size = self._most_rows
            self.accepted()


def _running(api: BatchApi) -> list[Operation]:
    """Without the list we assume that nothing runs, which at worst makes jobs smaller."""
    with suppress(Exception):
        return [job for job in api.jobs() if not job.has_ended]
    return []
