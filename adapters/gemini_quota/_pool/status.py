"""The ledger, as people read it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from gemini_quota._ledger.money import settled
from gemini_quota._ledger.state import PoolState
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
    requests_today: int = 0
    """Since midnight Pacific, by everybody on the store."""
    cost_today: float = 0.0
    """Estimated dollars, as are the pool's figures below."""
    pool_cost_ten_minutes: float = 0.0
    pool_cost_today: float = 0.0
    pool_cost_month: float = 0.0
    spend_limit: float | None = None
    """Dollars in ten minutes, where it has been learned."""


def describe(pool: str, state: PoolState, now: float) -> list[ModelStatus]:
    used_today = (name for name, counts in state.counts.models.items() if counts.day_ends > now)
    return [_describe(pool, state, model, now) for model in sorted({*state.models, *used_today})]


def _describe(pool: str, state: PoolState, model: str, now: float) -> ModelStatus:
    entry, counts = state.current(model, now), state.counts.of(model, now)
    money = state.counts.money_at(now)
    closures = state.closures((None, model), now).values()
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
        requests_today=counts.requests,
        cost_today=round(counts.dollars, 6),
        pool_cost_ten_minutes=round(settled(money), 6),
        pool_cost_today=round(money.day, 6),
        pool_cost_month=round(money.month, 6),
        spend_limit=money.limit and round(money.limit, 2),
    )
