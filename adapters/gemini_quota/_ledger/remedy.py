"""The remedy for each kind of error, as data."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from gemini_quota._values.diagnosis import Kind

MINUTE = 60.0
HOUR = 3600.0

OUTAGE_RETRIES = 3
STREAK = 3
"""Failures in a row that make one caller's trouble everybody's."""
_LONGEST_BACKOFF = 20.0


class Action(Enum):
    """What a refused call does."""

    WAIT = auto()
    """Queue until the ledger reopens the model."""
    BACK_OFF = auto()
    """Sleep alone and try again: one such failure says little about other calls."""
    NEXT_MODEL = auto()
    RAISE = auto()


@dataclass(frozen=True, slots=True)
class Remedy:
    action: Action
    closes: Literal["model", "pool"] = "model"
    closed_for: float | None = None
    """`None` where the error or the calendar decides."""
    passes: bool = False
    """It ends soon by itself, so a call with nothing else to try may wait for that."""
    probe_gap: float = 30.0
    """How long a silent probe keeps the next one back."""


# A 429 comes back at once, so a probe that is silent for a few seconds is being served.
_WINDOW_GAP = 5.0
_OUTAGE = Remedy(Action.BACK_OFF, closed_for=30.0, passes=True)
_CALLERS_PROBLEM = Remedy(Action.RAISE)

REMEDIES = {
    Kind.RATE_LIMIT: Remedy(Action.WAIT, passes=True, probe_gap=_WINDOW_GAP),
    Kind.SPEND_RATE: Remedy(Action.WAIT, closes="pool", passes=True, probe_gap=_WINDOW_GAP),
    Kind.DAILY_QUOTA: Remedy(Action.NEXT_MODEL),
    Kind.ZERO_QUOTA: Remedy(Action.NEXT_MODEL, closed_for=HOUR),
    Kind.MODEL_UNAVAILABLE: Remedy(Action.NEXT_MODEL, closed_for=HOUR),
    Kind.BILLING: Remedy(Action.NEXT_MODEL, closes="pool", closed_for=MINUTE),
    Kind.OVERLOADED: _OUTAGE,
    Kind.CAPACITY: _OUTAGE,
    Kind.NETWORK: _OUTAGE,
    Kind.UNKNOWN_429: Remedy(Action.BACK_OFF, passes=True),
    Kind.CONTEXT_OVERFLOW: _CALLERS_PROBLEM,
    Kind.AUTH: _CALLERS_PROBLEM,
    Kind.BAD_REQUEST: _CALLERS_PROBLEM,
    Kind.STORAGE_QUOTA: _CALLERS_PROBLEM,
    Kind.OTHER: _CALLERS_PROBLEM,
}


def server_delay(retry_after: float | None, jitter: float) -> float:
    """The least that the server asked for. `jitter`, from 0 to 1, only ever adds."""
    if retry_after is None:
        return 0.0
    # RetryInfo rounds down, so "0s" can mean 0.9 s.
    rounding = 1.0 if retry_after == int(retry_after) else 0.0
    return retry_after + rounding + 0.05 + 0.2 * jitter


def backoff(failures: int, retry_after: float | None, jitter: float) -> float:
    """About 2, 4, 8, 16, 20, 20… seconds, and never less than the server's delay."""
    step = min(2.0 ** min(failures, 10), _LONGEST_BACKOFF)
    return max(step * (0.9 + 0.2 * jitter), server_delay(retry_after, jitter))
