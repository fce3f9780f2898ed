"""The cost and the end of a whole job, from its answers so far and the limits that are known.

The remaining calls are taken to be like the answered ones. They go at the pace seen so far, or
slower where a limit by the minute requires it. Each day, the models of a chain take what their
daily quotas and the budgets allow, and the rest waits for midnight Pacific.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gemini_quota._call.reporter import Ending
from gemini_quota._call.target import Target
from gemini_quota._ledger.midnight import next_midnight, next_month, pacific
from gemini_quota._pool.status import ModelStatus, describe
from gemini_quota._values.price import Usage

_PAUSE = 15 * 60
"""Longer than any rolling limit makes calls wait, so a gap of these seconds is not their pace."""
_MOST_DAYS = 3660
"""A job that needs more than ten years is given no end."""


@dataclass(frozen=True, slots=True)
class Forecast:
    """An estimate for all of a job's `calls`."""

    cost: float | None
    """Dollars, including those already spent. `None` if a model has no price."""
    finishes_at: datetime | None
    """In UTC. `None` if only replayed answers have been seen, or if a limit never lets it end."""


class Sample:
    """The answers that one chain of models has given in this run."""

    def __init__(self) -> None:
        self.calls = self.input_tokens = self.output_tokens = 0
        self.dollars = self.seconds = self.last_at = 0.0
        self.is_priced = True
        self.calls_by_model, self.dollars_by_model = Counter[str](), dict[str, float]()
        self.latest: Ending

    def add(self, ending: Ending, now: float) -> None:
        event, model = ending.event, ending.event.model
        gap = now - self.last_at if self.calls else ending.seconds
        self.seconds += gap if gap < _PAUSE else ending.seconds - event.wait
        self.latest, self.last_at = ending, now
        self.is_priced &= event.cost is not None
        self.calls += ending.calls
        self.input_tokens += event.input_tokens
        self.output_tokens += event.output_tokens
        self.dollars += event.cost or 0.0
        self.calls_by_model[model] += ending.calls
        self.dollars_by_model[model] = self.dollars_by_model.get(model, 0.0) + (event.cost or 0.0)

    def price(self, target: Target) -> float:
        """The dollars of an average call to one model."""
        if calls := self.calls_by_model[target.route.entry]:
            return self.dollars_by_model[target.route.entry] / calls
        usage = Usage(self.input_tokens // self.calls, self.output_tokens // self.calls)
        return target.cost(usage) or 0.0


def forecast(samples: Sequence[Sample], left: int, spent: float, now: float) -> Forecast:
    """Chains run side by side. Each keeps its share of the calls and of the budgets."""
    calls, dollars = (sum(getattr(each, name) for each in samples) for name in ("calls", "dollars"))
    ends = now
    for sample in samples:
        share = sample.dollars / dollars if sample.dollars else 1.0
        cost, end = _rest(sample, left * sample.calls / calls, share, now)
        spent, ends = spent + cost, max(ends, end)
    return Forecast(
        round(spent, 6) if all(sample.is_priced for sample in samples) else None,
        datetime.fromtimestamp(ends, UTC) if ends < math.inf else None,
    )


class _Model:
    """What one model of a chain can take."""

    def __init__(self, sample: Sample, target: Target, left: float, share: float, now: float):
        options, route, self.pool = sample.latest.options, target.route, target.pool.name
        known = {each.model: each for each in describe(self.pool, target.pool.ledger.seen, now)}
        self.status: ModelStatus | None = known.get(route.name)
        declared = options.limits.get(route.entry) or options.limits.get(route.name)

        def limit(name: str) -> float:
            figures = getattr(declared, name, None), getattr(self.status, name, None)
            lowest = min(filter(None, figures), default=math.inf)
            return lowest * (declared.margin if declared else 1.0)

        self.price, self.daily = sample.price(target), limit("rpd")
        self.left_today = self.daily - (self.status.requests_today if self.status else 0)
        budgets = filter(None, (options.budget, options.tenant_budget))
        spend = [each.ten_minutes * each.margin for each in budgets if each.ten_minutes]
        windows = (
            (limit("rpm"), 60),
            (limit("tpm") * sample.calls / max(1, sample.input_tokens), 60),
            (_affordable(min([limit("spend_limit"), *spend]) * share, self.price), 600),
        )
        # A limit does not slow a job that fits into one of its windows.
        paces = [calls / seconds for calls, seconds in windows if calls < left + sample.calls]
        self.pace = min([sample.calls / max(sample.seconds, 0.001), *paces])
        """Calls a second."""


def _rest(sample: Sample, left: float, share: float, now: float) -> tuple[float, float]:
    """Return the cost of a chain's remaining calls, and the time at which they end."""
    targets, options, mean = (
        sample.latest.targets,
        sample.latest.options,
        sample.dollars / sample.calls,
    )
    models = [_Model(sample, target, left, share, now) for target in targets]
    if targets[0].route.tier == "batch":  # A batch job takes about as long at any size.
        models[0].pace, models[0].daily = max(left, 1) / max(sample.latest.seconds, 1), math.inf
        models[0].left_today = math.inf
    if models[0].daily == math.inf:
        models[0].price = mean  # Its fallbacks will go on answering as often as they have.
    budgets = [each for each in (options.budget, options.tenant_budget) if each]
    day = share * min((each.day * each.margin for each in budgets if each.day), default=math.inf)
    month = share * min((b.month * b.margin for b in budgets if b.month), default=math.inf)
    status, cost, month_ends = models[0].status, 0.0, next_month(now, pacific())
    day_left = day - share * (status.pool_cost_today if status else 0.0)
    month_left = month - share * (status.pool_cost_month if status else 0.0)
    for _ in range(_MOST_DAYS):
        midnight = next_midnight(now, pacific())
        for model in models:
            affordable = _affordable(min(day_left, month_left), model.price)
            calls = max(0, min(left, model.left_today, affordable, (midnight - now) * model.pace))
            dollars, model.left_today = calls * model.price, model.daily
            left, now, cost = left - calls, now + calls / model.pace, cost + dollars
            day_left, month_left = day_left - dollars, month_left - dollars
            if left < 0.5:
                return cost, now
        now, day_left = midnight, day
        if now >= month_ends:
            month_left, month_ends = month, next_month(now, pacific())
    return cost + left * mean, math.inf


def _affordable(dollars: float, price: float) -> float:
    return dollars / price if price else math.inf
