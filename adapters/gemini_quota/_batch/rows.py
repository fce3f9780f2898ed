"""A waiting caller, its rows, and the jobs that hold them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from gemini_quota._batch.api import BatchApi
from gemini_quota._batch.faults import Fault
from gemini_quota._batch.record import Entry, Submission
from gemini_quota._call.ticket import Ticket
from gemini_quota._runtime.clock import Bell
from gemini_quota._values.tenant import keys_for


class Caller:
    """One request of the SDK's, which waits until each of its rows has an outcome."""

    def __init__(
        self, ticket: Ticket, api: BatchApi, bodies: Sequence[bytes], address: str, loop: object
    ) -> None:
        self.ticket, self.api = ticket, api
        self.loop = loop
        """The event loop that it waits on, or `None` for a thread."""
        self.bell = Bell()
        self.rows = [
            Row(self, body, keys_for(_digest(address, body), ticket.tenant)) for body in bodies
        ]
        self.missing = len(bodies)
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


def count_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _digest(address: str, body: bytes) -> bytes:
    return hashlib.blake2b(address.encode() + body, digest_size=16).digest()
