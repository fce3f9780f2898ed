"""The remedy for each kind of error, as data. Other code asks this table, not the kind."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal, NamedTuple

from gemini_quota._ledger.midnight import daily_reset
from gemini_quota._values.cases import RESERVED, Case, case_of
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Kind

MINUTE = 60.0
HOUR = 3600.0

STOCK_TRIES = 6
"""How many requests the stock LangChain model sends, whatever the error."""


class Action(Enum):
    """What a refused call does."""

    WAIT = auto()
    """Queue until the ledger reopens the model."""
    BACK_OFF = auto()
    """Sleep alone and try again. The model closes only when many such failures show it is down."""
    NEXT_MODEL = auto()
    RAISE = auto()


class Strike(NamedTuple):
    """A refusal, from which a delay is worked out."""

    number: int
    """How many refusals in a row there have been, with this one."""
    retry_after: float | None
    jitter: float
    """A random number from 0 to 1."""
    age: float = 0.0
    """Seconds since its request was sent. A task on a stopped loop may read it a day late."""
    now: float = 0.0

    @property
    def server_delay(self) -> float:
        """The delay that the server asked for, with jitter so that callers do not come at once."""
        if self.retry_after is None:
            return 0.0
        # RetryInfo rounds down, so "0s" can mean 0.9 s.
        rounding = 1.0 if self.retry_after == int(self.retry_after) else 0.0
        return min(self.retry_after + rounding + 0.05 + 0.2 * self.jitter, HOUR)


Delay = Callable[[Strike], float]


def _growing(first: float, longest: float, factor: float = 2) -> Delay:
    def delay(strike: Strike) -> float:
        step = min(first * factor ** min(strike.number - 1, 10), longest)
        return max(step * (0.9 + 0.2 * strike.jitter), strike.server_delay)

    return delay


_SOON = _growing(0.25, 16)
_SLOWLY = _growing(2, 20)
RETRY_TIME = sum(_SOON(Strike(number, None, 1.0)) for number in range(1, STOCK_TRIES))
"""The most seconds that a call sleeps between its first `STOCK_TRIES` requests to a model."""


def _until_reset(strike: Strike) -> float:
    return daily_reset(strike.now - strike.age, strike.retry_after) - strike.now + 1 + strike.jitter


@dataclass(frozen=True, slots=True)
class Remedy:
    action: Action
    scope: Literal["call", "process", "model", "pool"] = "model"
    """What the error holds up. `process` means the model, but only for this process."""
    closed_for: Delay = lambda _: HOUR
    """How long the scope stays closed before a request may probe it."""
    retry_in: Delay = _SOON
    """How long a call that backs off sleeps."""
    refused_within: float = 2.0
    """A probe that has not been refused after this long is being served."""
    ends: Literal["soon", "at reset", "unknown"] = "unknown"
    """When the problem ends. A call with nothing else to try waits for one that ends soon."""
    teaches_pace: bool = False
    """The ledger learns a minute limit from the error."""
    raises_pressure: bool = False
    """The error makes later requests shrink."""
    may_fit_cheaper: bool = False
    """It limits dollars, so the pool's cheaper models may still have room."""
    may_depend_on_load: bool = False
    may_be_about: tuple[Literal["name", "tier", "tools"], ...] = ()
    """The parts of a request that may have caused the error, although it does not say so."""
    may_hide: Kind | None = None
    """The kind that the error is taken for if it lasts, and our traffic would explain that."""

    @property
    def covers_pool(self) -> bool:
        """Whether it is no use asking the pool's other models."""
        return self.scope == "pool" and not self.may_fit_cheaper


_OUTAGE = Remedy(
    Action.BACK_OFF,
    closed_for=_growing(5, 150, 3),
    refused_within=3.0,
    ends="soon",
    may_be_about=("tier",),
)
_NO_CAPACITY = replace(_OUTAGE, may_depend_on_load=True)
_CALLERS_PROBLEM = Remedy(Action.RAISE, "call")

REMEDIES = {
    Kind.RATE_LIMIT: Remedy(
        Action.WAIT,
        closed_for=lambda strike: strike.server_delay or _SLOWLY(strike),
        refused_within=0.5,
        ends="soon",
        teaches_pace=True,
    ),
    Kind.SPEND_RATE: Remedy(Action.WAIT, "pool", _SLOWLY, ends="soon", raises_pressure=True),
    Kind.DAILY_QUOTA: Remedy(
        Action.NEXT_MODEL, closed_for=_until_reset, ends="at reset", may_be_about=("tier",)
    ),
    Kind.ZERO_QUOTA: Remedy(Action.NEXT_MODEL, may_be_about=("tier",)),
    Kind.MODEL_UNAVAILABLE: Remedy(Action.NEXT_MODEL, may_be_about=("name",)),
    Kind.BILLING: Remedy(Action.NEXT_MODEL, "pool", closed_for=lambda _: MINUTE),
    Kind.OVERLOADED: _OUTAGE,
    Kind.CAPACITY: _NO_CAPACITY,
    # One host's broken network says nothing about another's.
    Kind.NETWORK: replace(_OUTAGE, scope="process"),
    Kind.UNKNOWN_429: replace(
        _NO_CAPACITY, may_be_about=("tier", "tools"), may_hide=Kind.SPEND_RATE
    ),
    Kind.BUDGET: Remedy(Action.NEXT_MODEL, "pool", ends="at reset", may_fit_cheaper=True),
    Kind.DEADLINE: _CALLERS_PROBLEM,
    Kind.CONTEXT_OVERFLOW: _CALLERS_PROBLEM,
    Kind.AUTH: _CALLERS_PROBLEM,
    Kind.BAD_REQUEST: _CALLERS_PROBLEM,
    Kind.STORAGE_QUOTA: _CALLERS_PROBLEM,
    Kind.OTHER: _CALLERS_PROBLEM,
}

_THIS_REQUEST = Remedy(Action.BACK_OFF, "call", retry_in=_SLOWLY, ends="soon")
_DOLLAR_PACE = Remedy(Action.WAIT, "pool", ends="soon", may_fit_cheaper=True)

_BY_CASE: dict[str | None, Remedy] = {
    IDENTICAL_PAYLOAD: _THIS_REQUEST,
    Case.NOT_READY: _THIS_REQUEST,
    Case.LEARNED_SPEND: _DOLLAR_PACE,
    Case.BUDGET_TEN_MINUTES: _DOLLAR_PACE,
    Case.TENANT_TEN_MINUTES: _DOLLAR_PACE,
    **dict.fromkeys(RESERVED, _DOLLAR_PACE),
    Case.LEDGER_UNREACHABLE: Remedy(Action.WAIT, "pool", ends="soon"),
    Case.JOB_COST: Remedy(Action.NEXT_MODEL, "pool"),
}


def remedy_for(cause: Diagnosis) -> Remedy:
    return _BY_CASE.get(case_of(cause)) or REMEDIES[cause.kind]
