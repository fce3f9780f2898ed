"""The things that a call can do next."""

from msgspec import Struct

from gemini_quota._ledger.ask import Hold, Urgency


class Send(Struct, frozen=True):
    """Send to this model if the ledger admits it. If not, record why and decide again."""

    index: int
    urgency: Urgency = Urgency.NORMAL
    extra: bool = False
    """The request goes beside a silent one, and is sent only if `ExtraRequests` allows it."""


class Wait(Struct, frozen=True):
    index: int
    hold: Hold
    seconds: float
    """How long to sleep before deciding again, unless the call is woken sooner."""
    in_line: bool = True
    """Whether to join the model's queue. A call that only backs off keeps nobody else waiting."""
    counts: bool = True
    """Whether the time counts against `max_wait`."""


class Listen(Struct, frozen=True):
    """Wait for an outcome of the requests in flight, for at most this long."""

    seconds: float


class Fail(Struct, frozen=True):
    """Nothing is left to try."""


Step = Send | Wait | Listen | Fail
