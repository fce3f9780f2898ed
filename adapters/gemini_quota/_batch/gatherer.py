"""The gatherer of one model and account: it turns rows into jobs, and jobs into outcomes."""

import math
import secrets
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from gemini_quota._batch import faults
from gemini_quota._batch.api import BatchApi, Operation
from gemini_quota._batch.backlog import Backlog, is_passing
from gemini_quota._batch.faults import Fault
from gemini_quota._batch.lobby import Lobby
from gemini_quota._batch.record import Entry, Record, Submission
from gemini_quota._batch.rows import Job, Row
from gemini_quota._call import ticket
from gemini_quota._classify import classify
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._pool import heartbeat
from gemini_quota._report.advice import cause as in_words
from gemini_quota._report.advice import counted
from gemini_quota._report.log import warn_once
from gemini_quota._runtime.clock import Clock

_LARGEST_INLINE = 2_000_000
"""Bytes. Gemini takes 20 MB, but repeats an inline job's results in every listing of the jobs."""
_MOST_VECTORS = 5_000
"""In one job. Their results are about 200 MB of JSON."""
_FEW_ROWS = 100
"""More than the frameworks' pools of workers hold by default."""
_LONGEST_POLL = MINUTE
_LISTED_WITHIN = MINUTE
"""A job that Gemini's list still lacks after this long was never created."""
_OUTAGE, _REFUSAL = 24 * HOUR, 5 * MINUTE
"""How long polling goes on through passing errors, and through others, such as a revoked key."""


class Gatherer:
    """Callers wait in its `lobby`, and the leading ones call `work` when it is `due`."""

    def __init__(self, model: str, clock: Clock, record: Record, *, embeds: bool) -> None:
        self._route = f"{model}:{'asyncBatchEmbedContent' if embeds else 'batchGenerateContent'}"
        self._clock, self._now, self.record, self._embeds = clock, clock.monotonic, record, embeds
        self.lobby = Lobby(clock)
        self._unused: deque[Entry] = deque()
        # Only `work` touches the rest, under this lock.
        self._working = threading.Lock()
        self._backlog = Backlog(model, clock, _MOST_VECTORS if embeds else math.inf)
        self._jobs: dict[str, Job] = {}
        self._gathered: deque[int] = deque(maxlen=3)
        self._next_work = math.inf

    def give_back(self, entry: Entry) -> None:
        """Let a later call collect an answer that never reached the user."""
        self.record.abandoned.add(entry.digest)
        self._unused.append(entry)

    @property
    def due(self) -> float:
        return min(self._next_work, self.lobby.gathering_ends)

    def work(self, api: BatchApi) -> None:
        """Blocks. It does whatever is due, so a second leader finds nothing left to do."""
        with self._working:
            try:
                self._work(api)
            except Exception as error:
                self.lobby.break_down(error)
            submits = self._backlog.not_before if self._backlog.rows else math.inf
            self._next_work = min([submits, *(job.due for job in self._jobs.values())])
        self.lobby.wake()

    def _work(self, api: BatchApi) -> None:
        self._free_unused_rows()
        if self._now() >= self.lobby.gathering_ends:
            self._take_arrivals()
        for job in list(self._jobs.values()):
            if job.rows and self._now() >= job.due:
                self._poll(api, job)
        self._jobs = {name: job for name, job in self._jobs.items() if job.rows}
        self._backlog.prune()
        if self._backlog.rows and self._now() >= self._backlog.not_before:
            self._submit(api, self._backlog.take())
        for row in _late(self._backlog.rows, self._backlog.not_before):
            row.finish(faults.TOO_LATE)

    def _free_unused_rows(self) -> None:
        while self.lobby.unanswered:
            caller = self.lobby.unanswered.popleft()
            for row in caller.rows:
                if entry := row.entry:
                    if job := self._jobs.get(entry.job):
                        job.rows.pop(entry.key, None)
                    # The ledger keeps an interrupted call's reservation, but not a failed one's.
                    kept = caller.was_interrupted and not row.is_collected
                    self._unused.append(entry._replace(booked=row.reserved) if kept else entry)
        if self._unused:
            self.record.free([self._unused.popleft() for _ in range(len(self._unused))])

    def _take_arrivals(self) -> None:
        rows = self.lobby.take_arrivals()
        self._warn_if_held_back(len(rows))
        adopted: dict[Job, None] = {}
        with self.record.claims(self._clock.now()) as claim:
            for row in rows:
                if not (found := claim(row.digests, row.caller.ticket.ledger_is_shared)):
                    self._backlog.rows.append(row)
                    continue
                submission, row.entry = found
                job = self._jobs.setdefault(submission.display_name, Job(submission, self._now()))
                job.rows[row.entry.key], row.is_collected, adopted[job] = row, True, None
        for job in adopted:
            job.say(f"collecting {counted(len(job.rows), 'row')} from a job of an interrupted run.")

    def _warn_if_held_back(self, count: int) -> None:
        """Three small gatherings of the same size in a row are the mark of a pool of workers."""
        self._gathered.append(count)
        if 0 < count < _FEW_ROWS and self._gathered.count(count) == self._gathered.maxlen:
            warn_once(
                self._route,
                f"Batch jobs hold only {count} of your calls each, and every job takes minutes. "
                "Start all the calls at once: use abatch() or asyncio.gather(), and raise any "
                "max_concurrency or num_workers.",
            )

    def _submit(self, api: BatchApi, rows: list[Row]) -> None:
        label = f"gemini-quota-{secrets.token_hex(10)}"
        bodies = {str(key): row.body for key, row in enumerate(rows)}
        file = None
        # Inline embeddings come back without their keys.
        if self._embeds or sum(map(len, bodies.values())) > _LARGEST_INLINE:
            try:
                file = api.upload(bodies, label)
            except Exception as error:
                self._backlog.refused(rows, error, api)
                return
        submission = Submission(label, len(rows), self._clock.now(), file=file)
        job = Job(submission, self._now(), dict(zip(bodies, rows, strict=True)), seen_running=True)
        for key, row in job.rows.items():
            row.entry, row.is_collected = Entry(label, key, row.digest), False
            row.caller.ticket.submitted = True
            row.caller.ticket.on_submit()
        heartbeat.refresh()
        self.record.add(submission, map(_as_recorded, rows))
        self._jobs[label] = job
        try:
            submission.name = api.create(self._route, label, file or bodies)
        except Exception as error:
            status = classify(error).status
            if status and status < 500 and status not in (408, 499):
                self._never_created(api, job, error)
                return
            # The job may exist all the same. Polling looks for it by its display name.
            job.creation_error, submission.created = error, self._clock.now()
            job.say("the reply to a new batch job was lost; looking for the job.")
            self._backlog.not_before = self._now() + _LISTED_WITHIN
        else:
            self._created(job)
        self._schedule(job)

    def _created(self, job: Job) -> None:
        self.record.note_name(job.submission)
        self._backlog.accepted()
        job.say(f"waiting for a batch job of {counted(job.submission.size, 'row')}.")

    def _never_created(self, api: BatchApi, job: Job, error: Exception | None) -> None:
        rows = self._withdraw(job, job.rows.values())
        api.discard_file(job.submission.file)
        for row in rows:
            row.caller.ticket.submitted = False
        if error:
            self._backlog.refused(rows, error, api)
        else:
            self._backlog.put_back(rows)

    def _poll(self, api: BatchApi, job: Job) -> None:
        self._schedule(job)
        submission = job.submission
        try:
            operation = api.get(submission.name) if submission.name else _find(api, submission)
            results = api.results(operation) if operation and operation.has_ended else None
        except Exception as error:
            self._poll_failed(api, job, error)
        else:
            job.failing_since = None
            if not operation:
                if self._clock.now() - submission.created >= _LISTED_WITHIN:
                    self._never_created(api, job, job.creation_error)
                return
            if not submission.name:
                submission.name = operation.name
                self._created(job)
            if results is not None:
                outcomes = {k: faults.outcome_of(results.get(k), operation) for k in job.rows}
                self._end(api, job, outcomes)
            job.seen_running = True
        self._hand_over_late_rows(api, job)

    def _poll_failed(self, api: BatchApi, job: Job, error: Exception) -> None:
        cause = classify(error)
        if job.failing_since is None:
            job.failing_since = self._now()
            job.say(f"a batch job cannot be checked, because {in_words(cause)}; trying again.")
        passing = is_passing(cause) or cause.status is None
        if self._now() - job.failing_since < (_OUTAGE if passing else _REFUSAL):
            return
        if cause.status == 404:
            self._end(api, job, dict.fromkeys(job.rows, faults.CANCELLED))
            return
        # The rows stay in the record, so that a later run can still collect them.
        rows, job.rows = job.rows.values(), {}
        for row in rows:
            row.finish(faults.of_exception(error, ticket.LOST_TOUCH))

    def _end(self, api: BatchApi, job: Job, outcomes: dict[str, bytes | Fault]) -> None:
        api.discard_file(job.submission.file)
        self.record.note_collected(job.submission, self._clock.now())
        self._backlog.room_was_made()
        rows = dict(job.rows)
        self._withdraw(job, (rows[key] for key in rows if isinstance(outcomes[key], Fault)))
        job.rows = {}
        for key, row in rows.items():
            if row.entry or job.seen_running:
                row.finish(outcomes[key])
            else:
                self._backlog.rows.append(row)

    def _hand_over_late_rows(self, api: BatchApi, job: Job) -> None:
        """Let calls go to their fallbacks in time, and cancel a job that all of them have left."""
        if not (late := _late(job.rows.values(), job.due)):
            return
        self._withdraw(job, late)
        job.unwanted += len(late)
        if job.unwanted == job.submission.size and job.submission.name:
            with suppress(Exception):  # The calls have no time to try again.
                api.cancel(job.submission.name)
            api.discard_file(job.submission.file)
        for row in late:
            row.finish(faults.TOO_LATE)

    def _withdraw(self, job: Job, rows: Iterable[Row]) -> list[Row]:
        """Take rows out of their job and out of the record."""
        rows = list(rows)
        if entries := [row.entry for row in rows if row.entry]:
            self.record.forget(entries)
        for row, entry in zip(rows, entries, strict=True):
            del job.rows[entry.key]
            row.entry = None
        return rows

    def _schedule(self, job: Job) -> None:
        job.due = self._now() + min(1.5 ** min(job.polls, 20), _LONGEST_POLL)
        job.polls += 1


def _as_recorded(row: Row) -> tuple[Entry, bool]:
    assert row.entry
    return row.entry._replace(booked=row.reserved), row.caller.ticket.ledger_is_shared


def _late(rows: Iterable[Row], next_chance: float) -> list[Row]:
    """The rows that have another model to go to, and cannot wait for their next chance here."""
    tickets = ((row, row.caller.ticket) for row in rows if row.outcome is None)
    return [row for row, each in tickets if each.has_fallback and each.until <= next_chance]


def _find(api: BatchApi, submission: Submission) -> Operation | None:
    ours = (job for job in api.jobs() if job.metadata.display_name == submission.display_name)
    return api.get(found.name) if (found := next(ours, None)) else None
