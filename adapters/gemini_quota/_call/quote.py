"""What a request is expected to use and the most that it can cost, as the ledger is told."""

import math
from collections.abc import Sequence

from gemini_quota._call.candidate import Candidate
from gemini_quota._ledger.account import Cost
from gemini_quota._ledger.ask import Ask, Urgency
from gemini_quota._ledger.limit import model_limits
from gemini_quota._ledger.window import Load
from gemini_quota._pool.wait_queue import LineName
from gemini_quota._values.price import Usage

ADD_A_PRICE = 'Pass prices={{"{}": Price(input=…, output=…)}} to QuotaGuard.'
_SAMPLE = Usage(1_000, 1_000)
"""A request by which to compare the prices of two models."""
_SURPRISES = 3
"""After n answers with no outlier, at most 3/n of the rest are outliers, with 95% confidence."""


def check_price(candidate: Candidate) -> None:
    if candidate.spec.options.is_capped and candidate.cost(Usage(0, 0)) is None:
        name = candidate.route.name
        advice = ADD_A_PRICE.format(name)
        raise ValueError(f"A Budget or max_cost needs the price of {name}. {advice}")


def ask_for(
    candidate: Candidate, later: Sequence[Candidate], urgency: Urgency, *, may_cap: bool
) -> Ask:
    spec, route, notes, batch = candidate.spec, candidate.route, candidate.notes, candidate.is_batch
    options, usage = spec.options, notes.expected(candidate.size, route, spec)
    limits = options.limits.get(route.entry) or options.limits.get(route.meter)
    expected, guessed = round(candidate.cost(usage) or 0.0, 9), notes.guessed(candidate.size)
    least, most, floor = expected, expected, math.inf
    # Background work may come under the budget of the normal calls.
    if options.is_capped or options.priority == "background":
        least = candidate.cost(Usage(usage.input_tokens - guessed, 0, usage.cached_tokens)) or 0.0
        most = _worst_of_row(candidate, expected) if batch else _worst(candidate)
        floor = _worst(candidate, notes.lowest_cap(spec)) if may_cap and not batch else floor
    own = later and (candidate.cost(_SAMPLE) or 0.0)
    cheaper_follows = own and any((other.cost(_SAMPLE) or math.inf) < own for other in later)
    ask = Ask(
        route.entry if batch else route.meter,
        Load(spec.requests, usage.input_tokens, expected),
        limits=(*model_limits(None if batch else limits), *candidate.budgets),
        cost=Cost(1, expected * (not batch), 0.0, most),
        least=least,
        floor=floor if floor < most else math.inf,
        payer="" if candidate.payer is candidate.pool else candidate.payer.name,
        has_budget=bool(options.budget or options.tenant_budget),
        budget_varies=callable(spec.policy.budget),
        margin=limits.margin if limits else 1.0,
        guessed_tokens=guessed,
        background=options.priority == "background",
        tenant=options.tenant or "",
        batch=batch,
        spend_limited=not route.project.vertex,
        place_in_chain=candidate.index if cheaper_follows else None,
        variant=route.variant,
        urgency=urgency,
        was_refused=candidate.failures > 0,
    )
    candidate.line = candidate.line or LineName.of(ask, candidate.accounts)
    return ask


def cap_for(candidate: Candidate, ask: Ask) -> int:
    """The output cap that keeps a request within the worst case that a budget has allowed."""
    a_token = _worst(candidate, 1) - _worst(candidate, 0)
    return candidate.notes.lowest_cap(candidate.spec) + int((ask.cost.most - ask.floor) / a_token)


def _worst(candidate: Candidate, cap: int | None = None) -> float:
    """The most that the request can cost, with this output cap or else with its own."""
    largest = candidate.notes.largest(candidate.size, candidate.route, candidate.spec, cap)
    return candidate.cost(largest) or 0.0


def _worst_of_row(candidate: Candidate, expected: float) -> float:
    """A job takes minutes or hours, so rows cannot go a few at a time.

    Those that were answered while this one waited are a sample of its dataset, and narrow its
    worst case.
    """
    traffic, before, most = candidate.model.traffic, candidate.answered_before, _worst(candidate)
    answers = traffic.answers - before[0]
    mean = (traffic.dollars - before[1]) / max(1, answers)
    return min(most, max(expected, mean) + most * _SURPRISES / (answers + _SURPRISES))
