"""The ledger, as people read it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from gemini_quota._ledger.state import PoolState, unexpired
from gemini_quota._ledger.window import Measure
from gemini_quota._values.diagnosis import Kind


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelStatus:
    """What is known about one model of one pool."""

    pool: str
    model: str
    state: Literal["open", "paced", "closed", "probing"]
    """`probing`: its closure is over, and the next request will show whether it is back."""
    kind: Kind | None
    """Why it is closed."""
    reopens_at: datetime | None
    rpm: int | None
    tpm: int | None
    pressure: int
    """The pool's spend pressure, in steps."""


def describe(pool: str, state: PoolState, now: float) -> list[ModelStatus]:
    return [_describe(pool, state, model, now) for model in sorted(state.models)]


def _describe(pool: str, state: PoolState, model: str, now: float) -> ModelStatus:
    entry = state.current(model, now)
    closures = [closure for closure in (unexpired(state.closure, now), entry.closure) if closure]
    closure = max(closures, key=lambda closure: closure.ends, default=None)
    closed = closure is not None and closure.ends > now

    def learned(measure: Measure) -> int | None:
        return (entry.paces[measure].limit or None) if measure in entry.paces else None

    return ModelStatus(
        pool=pool,
        model=model,
        state="closed" if closed else "probing" if closure else "paced" if entry.paces else "open",
        kind=closure.cause.kind if closure else None,
        reopens_at=datetime.fromtimestamp(closure.ends, UTC) if closure and closed else None,
        rpm=learned("requests"),
        tpm=learned("input_tokens"),
        pressure=state.pressure(now),
    )
