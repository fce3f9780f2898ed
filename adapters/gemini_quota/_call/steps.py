"""The things that a call can do next."""

from msgspec import Struct

from gemini_quota._ledger.permit import Hold, Urgency


class Send(Struct, frozen=True):
    """If the ledger admits it. If not, its hold goes into the history, and we decide again."""

    index: int
    urgency: Urgency = Urgency.NORMAL
    extra: bool = False
    """It would go beside a silent request, and only if the allowance for those has one left."""


class Wait(Struct, frozen=True):
    index: int
    hold: Hold
    seconds: float
    """Until the call decides again, unless it is woken sooner."""
    in_line: bool = True
    """A call that backs off keeps nobody else waiting."""
    counts: bool = True
    """Against `max_wait`."""


class Listen(Struct, frozen=True):
    """For the requests in flight, for so long at most."""

    seconds: float


class Fail(Struct, frozen=True):
    pass


Step = Send | Wait | Listen | Fail
