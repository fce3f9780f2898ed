"""What a call asks of the ledger, and the three replies that it can get."""

from collections.abc import Mapping
from enum import IntEnum

from msgspec import Struct

from gemini_quota._ledger.state import Claim, Closure, Scope
from gemini_quota._ledger.window import Load, Measure
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Budget


class Urgency(IntEnum):
    """How hard a request presses on a model that may or may not be able to take it."""

    NORMAL = 0
    EAGER = 1
    """It probes a model that is down as soon as anybody may."""
    INSISTENT = 2
    """It goes whatever we have inferred, unless the server or the user has named a limit."""


class Ask(Struct, frozen=True):
    model: str
    load: Load
    declared: Mapping[Measure, int] = {}
    """The user's limits, less their margin."""
    margin: float = 1.0
    daily: int | None = None
    """The user's requests a day, less their margin."""
    guessed_tokens: int = 0
    """What of `load` is for media of unknown size."""
    cost: float = 0.0
    """Estimated, in dollars."""
    budget: Budget | None = None
    background: bool = False
    variant: str | None = None
    """Names the model with a tier or a tool, which may be refused while plain requests pass."""
    urgency: Urgency = Urgency.NORMAL
    was_refused: bool = False
    refusal_times: Mapping[Kind, float] = {}
    """The longest that this model's recent refusals took to arrive."""
    line: str = ""
    """Names the queue that it waits in, among those of every process."""
    arrived: float = 0.0
    behind: Claim | None = None
    """The calls that wait behind it there."""

    @property
    def certain_load(self) -> Load:
        return Load(self.load.requests, self.load.input_tokens - self.guessed_tokens)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return (None, self.model, self.variant) if self.variant else (None, self.model)


class Permit(Struct, frozen=True):
    """Leave to send one request. It goes back to the ledger with the outcome."""

    ask: Ask
    """Under the name that its model's quota is counted by."""
    sent: float
    booked: float
    """The time of its reservation."""
    day_ends: float = 0.0
    pressure: int = 0
    probing: Closure | None = None
    beyond: Mapping[Measure, int] = {}
    """For each learned limit that it exceeds, what the window already held."""
    beyond_dollars: float | None = None
    nearly_spent: str | None = None
    """A budget of which little is left."""


class Hold(Struct, frozen=True):
    """Why a request may not be sent yet."""

    cause: Diagnosis
    wait: float
    """Seconds until it should be over; 0 where another request's outcome decides."""
    recheck: float
    """Seconds until asking again could get another reply."""
    skip: bool = False
    """Another model is the better remedy, where there is one."""
    limits: Mapping[Measure, int] = {}
    """The minute limits in force, for judging the wait of a queue."""
    uncertain: float = 0.0
    """What of `wait` rests on a learned limit that a test may yet raise."""
    settled: bool = True
    """No test of `limits` is due."""
    contested: bool = False
    """Another client may be using the rest of the limit, and would have to share it."""
    queued: bool = False
    """Other calls of this process are ahead, and will wake this one."""


class TooLarge(Struct, frozen=True):
    """No wait would make the request fit this model's minute limit, or the budget."""

    cause: Diagnosis


Admission = Permit | Hold | TooLarge
