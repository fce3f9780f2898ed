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

from gemini_quota._call.candidate import Candidate
from gemini_quota._call.reporter import Ending
from gemini_quota._ledger.midnight import next_midnight, next_month, pacific
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.window import Period
from gemini_quota._pool.status import ModelStatus, describe
from gemini_quota._values.price import Usage

_PAUSE = 15 * MINUTE
"""No rolling limit makes calls wait this long, so such a gap between answers is left out of the
job's pace."""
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
        self._answering = self._squares = self._weighted_dollars = 0.0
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
        self._answering += (seconds := max(0.0, ending.seconds - event.wait)) * ending.calls
        self._squares += seconds**2 * ending.calls
        self._weighted_dollars += seconds * (event.cost or 0.0)
        self.calls_by_model[model] += ending.calls
        self.dollars_by_model[model] = self.dollars_by_model.get(model, 0.0) + (event.cost or 0.0)

    def correction(self, under_way: float) -> float:
        """Return the factor by which the average call costs more than the average answer so far.

        Short answers arrive first. A call is in flight in proportion to its length, so those under
        way are taken to cost the average of the answers, weighted by their seconds.
        """
        if not (self._answering and self.dollars):
            return 1.0
        dollars = self.dollars + under_way * self._weighted_dollars / self._answering
        return dollars / (self.calls + under_way) / (self.dollars / self.calls)

    def pace(self, under_way: float) -> float:
        """Return the calls a second so far.

        By renewal theory, a caller has done (1 - c²) / 2 calls more than it has finished, where c
        is the coefficient of variation of their durations.
        """
        c_squared = self.calls * self._squares / self._answering**2 - 1 if self._answering else 0.0
        return (self.calls + under_way * max(0, 1 - c_squared) / 2) / max(self.seconds, 0.001)

    def price(self, candidate: Candidate) -> float:
        """The dollars of an average call to one model."""
        if calls := self.calls_by_model[candidate.route.entry]:
            return self.dollars_by_model[candidate.route.entry] / calls
        usage = Usage(self.input_tokens // self.calls, self.output_tokens // self.calls)
        return candidate.cost(usage) or 0.0


def forecast(
    samples: Sequence[Sample], left: int, under_way: int, spent: float, now: float
) -> Forecast:
    """Chains run side by side. Each keeps its share of the calls and of the budgets."""
    calls, dollars = sum(each.calls for each in samples), sum(each.dollars for each in samples)
    ends = now
    for sample in samples:
        part, share = sample.calls / calls, sample.dollars / dollars if sample.dollars else 1.0
        cost, end = _Rest(sample, left * part, under_way * part, share, now).cost_and_end()
        spent, ends = spent + cost, max(ends, end)
    return Forecast(
        round(spent, 6) if all(sample.is_priced for sample in samples) else None,
        datetime.fromtimestamp(ends, UTC) if ends < math.inf else None,
    )


@dataclass(slots=True)
class _Model:
    """What one model of a chain can take."""

    price: float
    pace: float
    """Calls a second."""
    daily: float = math.inf
    left_today: float = math.inf


@dataclass(frozen=True, slots=True)
class _Rest:
    """The calls that one chain has yet to answer."""

    sample: Sample
    calls: float
    under_way: float
    share: float
    """The part of each budget that goes to this chain."""
    now: float

    def cost_and_end(self) -> tuple[float, float]:
        models = list(map(self._model, self.sample.latest.candidates))
        day, day_left = self._budget(Period.DAY)
        month, month_left = self._budget(Period.MONTH)
        left, now, cost, month_ends = self.calls, self.now, 0.0, next_month(self.now, pacific())
        for _ in range(_MOST_DAYS):
            midnight = next_midnight(now, pacific())
            for model in models:
                affordable = _affordable(min(day_left, month_left), model.price)
                in_time = (midnight - now) * model.pace
                calls = max(0, min(left, model.left_today, affordable, in_time))
                dollars, model.left_today = calls * model.price, model.daily
                left, now, cost = left - calls, now + calls / model.pace, cost + dollars
                day_left, month_left = day_left - dollars, month_left - dollars
                if left < 0.5:
                    return cost, now
            now, day_left = midnight, day
            if now >= month_ends:
                month_left, month_ends = month, next_month(now, pacific())
        return cost + left * models[0].price, math.inf

    def _model(self, candidate: Candidate) -> _Model:
        sample, route, status = self.sample, candidate.route, self._status(candidate)
        if route.tier == "batch":  # It has limits of its own, and takes as long at any size.
            return _Model(
                sample.price(candidate), max(self.calls, 1) / max(sample.latest.seconds, 1)
            )
        limits = candidate.spec.options.limits
        declared = limits.get(route.entry) or limits.get(route.meter)

        def limit(name: str) -> float:
            figures = getattr(declared, name, None), getattr(status, name, None)
            lowest: float = min(filter(None, figures), default=math.inf)
            return lowest * (declared.margin if declared else 1.0)

        daily = limit("rpd")
        # Without a daily quota, the fallbacks will go on answering as often as they have.
        is_usual = candidate.index == 0 and daily == math.inf
        price = sample.dollars / sample.calls if is_usual else sample.price(candidate)
        price *= sample.correction(self.under_way)
        dollars = min(limit("spend_limit") * self.share, self._budget(Period.TEN_MINUTES)[0])
        windows = (
            (limit("rpm"), MINUTE),
            (limit("tpm") * sample.calls / max(1, sample.input_tokens), MINUTE),
            (_affordable(dollars, price), 10 * MINUTE),
        )
        # A limit does not slow a job that fits into one of its windows.
        paces = [most / seconds for most, seconds in windows if most < self.calls + sample.calls]
        used = max(0, status.requests_today - self.under_way) if status else 0
        return _Model(price, min([sample.pace(self.under_way), *paces]), daily, daily - used)

    def _budget(self, period: Period) -> tuple[float, float]:
        """Return this chain's dollars in a period, and what is left of them in the current one."""
        first = self.sample.latest.candidates[0]
        budgets = [(tuple(first.budgets), first.pool.ledger)]
        budgets += [(account.limits, account.ledger) for account in first.accounts]
        whole = left = math.inf
        for limits, ledger in budgets:
            for amount in (limit.amount for limit in limits if limit.period is period):
                spent = ledger.seen.account.dollars(period, self.now)
                whole, left = min(whole, amount), min(left, amount - spent)
        return self.share * whole, self.share * left

    def _status(self, candidate: Candidate) -> ModelStatus | None:
        """Read the ledger as this process last saw it, which takes no request to the store."""
        statuses = describe(candidate.pool.name, candidate.pool.ledger.seen, self.now)
        return next((status for status in statuses if status.model == candidate.route.meter), None)


def _affordable(dollars: float, price: float) -> float:
    return dollars / price if price else math.inf
