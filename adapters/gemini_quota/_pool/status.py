"""The ledger, as people read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from gemini_quota._ledger.account import Account
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.state import POOL, PoolState
from gemini_quota._ledger.window import Period, total
from gemini_quota._values.diagnosis import Kind

_REPLACED = 60.0
"""Once normal calls have declared only other budgets for this many seconds, one is not shown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BudgetStatus:
    """How much of one budget is used, in estimated dollars."""

    scope: str
    """`"pool"` or `"tenant"`."""
    period: str
    """`"ten minutes"`, `"day"` or `"month"`."""
    limit: float
    """The budget, with its margin applied."""
    spent: float
    left: float
    renews_at: datetime | None
    """`None` for ten minutes, which roll."""
    stopped: bool
    """It has stopped a call in its current period."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelStatus:
    """What is known about one model of one pool. Every cost is in estimated dollars."""

    pool: str
    model: str
    state: Literal["open", "paced", "closed", "probing"]
    """`probing` means that its closure is over, and the next request will show if it is back."""
    kind: Kind | None
    """Why it is closed."""
    reopens_at: datetime | None
    rpm: int | None
    tpm: int | None
    pressure: int
    """How many steps the pool's requests are made smaller by, because of the spend limit."""
    rpd: int | None = None
    """The requests a day that Google has stated in a refusal."""
    requests_today: int = 0
    """Since midnight Pacific, by the tenant that was asked about, or else by everybody."""
    cost_today: float = 0.0
    pool_cost_ten_minutes: float = 0.0
    pool_cost_today: float = 0.0
    pool_cost_month: float = 0.0
    spend_limit: float | None = None
    """The pool's dollars in ten minutes, where that limit has been learned."""
    tenant_cost_today: float | None = None
    tenant_cost_month: float | None = None
    budgets: tuple[BudgetStatus, ...] = ()


def describe(
    pool: str,
    state: PoolState,
    now: float,
    budgets: Sequence[Limit] = (),
    tenant: tuple[Account, Sequence[Limit]] | None = None,
    payer: Account | None = None,
) -> list[ModelStatus]:
    """A status for each model in use. `tenant` is a tenant's account and its budgets."""
    account, spend_limit = state.account, state.meter(POOL, now).estimates.get("dollars")
    whose, tenant_budgets = tenant or (account, ())
    left = [each for each in _budgets(payer or account, budgets, now) if each.renews_at]
    left += [each for each in _budgets(account, budgets, now) if not each.renews_at]
    left += _budgets(whose, tenant_budgets, now) if tenant else []

    def status(model: str) -> ModelStatus:
        meter, today = state.meter(model, now), whose.day_of(model, now)
        paces = {measure: round(each.amount) for measure, each in meter.estimates.items()}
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
            rpd=meter.daily_limit,
            pressure=state.pressure(now),
            requests_today=round(total(today, "requests")),
            cost_today=round(total(today, "dollars"), 6),
            pool_cost_ten_minutes=_cost(account, Period.TEN_MINUTES, now),
            pool_cost_today=_cost(account, Period.DAY, now),
            pool_cost_month=_cost(account, Period.MONTH, now),
            spend_limit=round(spend_limit.amount, 2) if spend_limit else None,
            tenant_cost_today=_cost(whose, Period.DAY, now) if tenant else None,
            tenant_cost_month=_cost(whose, Period.MONTH, now) if tenant else None,
            budgets=tuple(left),
        )

    days = (item for book in account.books.values() for item in book.today.items())
    month_ends = Period.MONTH.end(now)
    known = {name for name, day in days for b in day if Period.MONTH.end(b.until - 1) == month_ends}
    known |= set(state.meters)
    in_use = {name for name, meter in state.meters.items() if meter.expires > now}
    in_use |= {name for name in known if account.day_of(name, now)}
    # A pool that is idle today still has a month's spending to show.
    idle = known if _cost(account, Period.MONTH, now) else set()
    return [status(name) for name in sorted(in_use - {POOL} or idle - {POOL})]


def _budgets(account: Account, own: Sequence[Limit], now: float) -> list[BudgetStatus]:
    """Those of the guard that asks. If it has none, those that other guards have lately used."""
    declared = {each.limit: each for each in account.budgets if each.until > now}
    in_use = (k for k, b in declared.items() if not 0 < b.normal_at < account.normal_at - _REPLACED)
    return [
        BudgetStatus(
            scope=limit.scope.value,
            period=limit.period.value,
            limit=round(limit.amount, 6),
            spent=(spent := round(account.dollars(limit.period, now), 6)),
            left=round(max(0.0, limit.amount - spent), 6),
            renews_at=None
            if limit.period.seconds
            else datetime.fromtimestamp(limit.period.end(now), UTC),
            stopped=limit in declared and declared[limit].stopped,
        )
        for limit in own or in_use
    ]


def _cost(account: Account, period: Period, now: float) -> float:
    return round(account.own_dollars(period, now), 6)
