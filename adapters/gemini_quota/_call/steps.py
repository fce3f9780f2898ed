"""The things that a call can do next."""

from dataclasses import dataclass

from gemini_quota._ledger.permit import Hold, Urgency


@dataclass(frozen=True, slots=True)
class Send:
    """If the ledger admits it. If not, its hold goes into the history, and we decide again."""

    index: int
    urgency: Urgency = Urgency.NORMAL
    extra: bool = False
    """Beside a silent request to the same model, if the allowance has one left."""


@dataclass(frozen=True, slots=True)
class Wait:
    index: int
    hold: Hold
    seconds: float
    """Until the call decides again, unless it is woken sooner."""
    in_line: bool = True
    """A call that backs off keeps nobody else waiting."""
    counts: bool = True
    """Against `max_wait`."""


@dataclass(frozen=True, slots=True)
class Listen:
    """For the requests in flight, for so long at most."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Fail:
    pass


Step = Send | Wait | Listen | Fail
