"""The ledger, as people read it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from gemini_quota._ledger.state import POOL, PoolState
from gemini_quota._ledger.window import Period, total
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
    used_today = (name for name in state.account.today if state.account.day_of(name, now))
    recent = (name for name, meter in state.meters.items() if meter.expires > now)
    return [_describe(pool, state, name, now) for name in sorted({*recent, *used_today} - {POOL})]


def _describe(pool: str, state: PoolState, model: str, now: float) -> ModelStatus:
    account, today = state.account, state.account.day_of(model, now)
    paces = {measure: round(e.amount) for measure, e in state.meter(model, now).estimates.items()}
    spend_limit = state.meter(POOL, now).estimates.get("dollars")
    closures = state.closures((POOL, model), now).values()
    closure = max(closures, key=lambda closure: closure.ends, default=None)
    closed = closure is not None and closure.ends > now
    return ModelStatus(
        pool=pool,
        model=model,
        state="closed" if closed else "probing" if closure else "paced" if paces else "open",
        kind=closure.cause.kind if closure else None,
        reopens_at=datetime.fromtimestamp(closure.ends, UTC) if closure and closed else None,
        rpm=paces.get("requests") or None,
        tpm=paces.get("input_tokens") or None,
        pressure=state.pressure(now),
        requests_today=round(total(today, "requests")),
        cost_today=round(total(today, "dollars"), 6),
        pool_cost_ten_minutes=round(account.dollars(Period.TEN_MINUTES, now), 6),
        pool_cost_today=round(account.dollars(Period.DAY, now), 6),
        pool_cost_month=round(account.dollars(Period.MONTH, now), 6),
        spend_limit=round(spend_limit.amount, 2) if spend_limit else None,
    )
