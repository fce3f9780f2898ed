"""A waiting caller, its rows, and the jobs that hold them."""

import hashlib
import json
from dataclasses import dataclass, field

from gemini_quota._batch.api import BatchApi
from gemini_quota._batch.faults import Fault
from gemini_quota._batch.record import Entry, Submission
from gemini_quota._call.ticket import Ticket
from gemini_quota._runtime.clock import Bell
from gemini_quota._sdk.request import Request
from gemini_quota._values.tenant import keys_for


class Caller:
    """One request, which waits until each of its rows has an outcome."""

    def __init__(self, ticket: Ticket, request: Request, address: str, loop: object) -> None:
        self.ticket, self.api = ticket, BatchApi(request.client)
        self.loop = loop
        """The event loop that it waits on, or `None` for a thread."""
        self.bell = Bell()
        self.rows = []
        for row, digest in zip(request.rows, request.digests, strict=True):
            body = json.dumps(row).encode()
            # Version 0.2 recorded a row under its body, with the ids of its tool calls in it.
            keys = (keys_for(_key(address, each), ticket.tenant) for each in (digest, body))
            self.rows.append(Row(self, body, sum(keys, ())))
        self.missing = len(self.rows)
        self.has_left = False
        self.was_interrupted = True
        """Whether it has left before each of its rows had an outcome."""
        self.breakdown: Exception | None = None
        """An error of our own, such as a full disk, that ends the wait."""


@dataclass(slots=True, eq=False)
class Row:
    caller: Caller
    body: bytes
    digests: tuple[bytes, ...]
    """Those under which the record may hold an answer for it."""
    entry: Entry | None = None
    """Its place in a job, while it has one."""
    is_collected: bool = False
    """Whether an interrupted run has submitted it, and not this caller."""
    outcome: bytes | Fault | None = None

    @property
    def digest(self) -> bytes:
        return self.digests[0]

    @property
    def reserved(self) -> float:
        return self.caller.ticket.reserved / len(self.caller.rows)

    def finish(self, outcome: bytes | Fault) -> None:
        self.outcome = outcome
        self.caller.missing -= 1


@dataclass(slots=True, eq=False)
class Job:
    submission: Submission
    due: float
    """When to poll it next, on the monotonic clock."""
    rows: dict[str, Row] = field(default_factory=dict)
    """Those that this process is waiting for, by their keys."""
    seen_running: bool = False
    """Whether this process has created it or seen it run. If not, its errors are old news."""
    creation_error: Exception | None = None
    polls: int = 0
    failing_since: float | None = None
    unwanted: int = 0
    """How many of its rows have gone to another model."""

    def say(self, sentence: str) -> None:
        """Emit one event for the whole job, through the first of its calls."""
        if row := next(iter(self.rows.values()), None):
            row.caller.ticket.announce(sentence)


def _key(address: str, request: bytes) -> bytes:
    """A job belongs to one project, so its rows are recorded under that project's address."""
    return hashlib.blake2b(address.encode() + request, digest_size=16).digest()
