"""What a call and the batch tier tell each other about one request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gemini_quota._report.advice import SkipReason
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.interrupt import Scopes
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind


class Verdict(NamedTuple):
    """Why the batch tier will not serve a request, where the server's error does not say it."""

    skip_reason: SkipReason
    cause: Diagnosis
    is_final: bool = False
    """No fallback is tried, because the user has stopped the job or may still be billed for it."""


_ADD_STANDARD = "name the model without @batch as a fallback"

NOT_PAID = Verdict(
    SkipReason("the Batch API is only for paid projects", f"Enable billing, or {_ADD_STANDARD}."),
    Diagnosis(Kind.ZERO_QUOTA),
)
EXPIRED = Verdict(
    SkipReason("its batch job expired without results", f"Run it again, or {_ADD_STANDARD}."),
    Diagnosis(Kind.CAPACITY),
)
CANCELLED = Verdict(
    SkipReason("its batch job was cancelled or deleted", "Run it again to submit a new job."),
    Diagnosis(Kind.OTHER),
    is_final=True,
)
NO_ROOM = Verdict(
    SkipReason(
        "the Batch API keeps refusing the job although its queue is empty",
        f"Check that the project is on a paid tier, or {_ADD_STANDARD}.",
    ),
    Diagnosis(Kind.UNKNOWN_429),
)
UNREACHABLE = Verdict(
    SkipReason("the Batch API keeps failing", f"Try again later, or {_ADD_STANDARD}."),
    Diagnosis(Kind.OVERLOADED),
)
LOST_TOUCH = Verdict(
    SkipReason("its batch job can no longer be checked", "Run it again to collect the job."),
    Diagnosis(Kind.NETWORK),
    is_final=True,
)
TOO_LATE = Verdict(
    SkipReason("the deadline is too near for a batch job", "Allow a longer deadline."),
    Case.DEADLINE.diagnosis,
)


@dataclass(slots=True, kw_only=True)
class Ticket:
    """Goes with an attempt on the batch tier. The call sets the first fields, the tier the rest."""

    clock: Clock
    scopes: Scopes
    tenant: str | None
    until: float
    """When the call stops waiting for the answer, on the monotonic clock."""
    has_fallback: bool
    patience: float
    """Seconds for which the call puts up with a Batch API that accepts no job."""
    reserved: float
    """The dollars that the ledger holds for the request."""
    ledger_is_shared: bool
    announce: Callable[[str], object]
    """Emits a `wait` event with this sentence."""
    on_submit: Callable[[], object]
    """Makes the reservation count as spent, should this process die."""

    submitted: bool = False
    """Whether this attempt has put a row into a job, so that Gemini may bill it."""
    origin: str | None = None
    """Names the row that answered."""
    verdict: Verdict | None = None
    settled_share: float = 0.0
    """The share of the answer whose cost an interrupted run has booked in full."""
    booked: float = 0.0
    """The dollars that an interrupted run has reserved for the rest of the answer."""

    def left_to_book(self, dollars: float) -> float:
        return dollars * (1 - self.settled_share) - self.booked
