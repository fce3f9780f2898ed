"""One model of a call's chain, with everything that the call needs to deal with it."""

import math
from functools import cached_property

from gemini_quota._call.notes import notes_on
from gemini_quota._call.options import Options
from gemini_quota._call.policy import Policy
from gemini_quota._call.sizes import PromptSize
from gemini_quota._call.spec import CallSpec
from gemini_quota._ledger import prices
from gemini_quota._ledger.account import Cost
from gemini_quota._ledger.limit import Scope, budget_limits, model_limits
from gemini_quota._ledger.permit import Ask, Urgency
from gemini_quota._ledger.window import Load
from gemini_quota._pool.accounts import AccountClient, Party
from gemini_quota._pool.wait_queue import LineName
from gemini_quota._report.log import warn_once
from gemini_quota._values.price import Usage
from gemini_quota._values.route import Route

_SAMPLE = Usage(1_000, 1_000)
"""A request by which to compare the prices of two models."""
_SURPRISES = 3
"""After n answers with no outlier, at most 3/n of the rest are outliers, with 95% confidence."""


class Target:
    def __init__(
        self,
        policy: Policy,
        options: Options,
        spec: CallSpec,
        index: int,
        size: PromptSize,
    ) -> None:
        self.index, self.estimate = index, size
        self.route = route = spec.routes[index]
        self.pool = policy.pool(policy.pool_of(route.project, spec.home))
        self.model = self.pool.model(route.variant or route.meter)
        self.notes = notes_on(route.project.credential, route.name)
        self._options, self._spec, self._policy = options, spec, policy
        self._line: LineName | None = None
        self._answered_before = self.model.answers, self.model.dollars

    @cached_property
    def party(self) -> Party:
        """A tenant has one account for the whole chain, in the pool of the chain's first model."""
        options, policy, first = self._options, self._policy, self._spec.home
        if not (options.tenant or options.tenant_budget):
            return Party("", options.accounts)
        ledger = policy.pool(policy.pool_of(first, first)).tenant(options.tenant or "")
        own = AccountClient(ledger, tuple(budget_limits(options.tenant_budget, Scope.TENANT)))
        return Party(options.tenant or "", (*options.accounts, own))

    @property
    def load(self) -> Load:
        """The request's size, which answers since the call began may have corrected."""
        tokens = self.notes.sizes.input(self.estimate, self.route.cache)
        return Load(self._spec.requests, tokens)

    def line(self, ask: Ask | None = None) -> LineName:
        """The line that the call waits in for this model. Its first ask decides that."""
        self._line = self._line or LineName.of(ask or self.ask())
        return self._line

    def ask(self, urgency: Urgency = Urgency.NORMAL, *, was_refused: bool = False) -> Ask:
        route, options, sizes = self.route, self._options, self.notes.sizes
        limits = options.limits.get(route.entry) or options.limits.get(route.meter)
        usage = sizes.expected(self.estimate, route, self._spec)
        cost, batch = self._cost_of_request(usage), route.tier == "batch"
        return Ask(
            route.entry if batch else route.meter,
            Load(self._spec.requests, usage.input_tokens, cost.expected),
            limits=(*model_limits(None if batch else limits), *budget_limits(options.budget)),
            cost=cost,
            has_budget=bool(options.budget or options.tenant_budget),
            margin=limits.margin if limits else 1.0,
            guessed_tokens=sizes.guessed(self.estimate),
            background=options.priority == "background",
            tenant=options.tenant or "",
            batch=batch,
            spend_limited=not route.project.vertex,
            place_in_chain=self.index if self._cheaper_follows else None,
            variant=route.variant,
            urgency=urgency,
            was_refused=was_refused,
        )

    def _cost_of_request(self, usage: Usage) -> Cost:
        expected, sizes = round(self.cost(usage) or 0.0, 9), self.notes.sizes
        if not self._is_capped:
            return Cost(1, expected, expected, expected, expected)
        certain = usage.input_tokens - sizes.guessed(self.estimate)
        least = self.cost(Usage(certain, 0, usage.cached_tokens)) or 0.0
        most = self.cost(sizes.largest(self.estimate, self.route, self._spec)) or 0.0
        if self.route.tier != "batch":
            # Before the model's first answer, the estimate has nothing to rest on.
            return Cost(1, least, expected, expected if self.model.answers else most, most)
        # A job takes minutes or hours, so rows cannot go a few at a time. Those that have been
        # answered while this one waited are a sample of its dataset, and narrow its worst case.
        answers = self.model.answers - self._answered_before[0]
        usual = max(expected, (self.model.dollars - self._answered_before[1]) / max(1, answers))
        most = min(most, usual + most * _SURPRISES / (answers + _SURPRISES))
        return Cost(1, least, expected, expected, most)

    @property
    def _is_capped(self) -> bool:
        return bool(self._options.budget or any(account.limits for account in self.party.accounts))

    @cached_property
    def _cheaper_follows(self) -> bool:
        later = self._spec.routes[self.index + 1 :]
        others = (self._price(route, _SAMPLE) or math.inf for route in later)
        return any(price < (self.cost(_SAMPLE) or 0.0) for price in others)

    def cost(
        self, usage: Usage, version: str | None = None, tier: str | None = None
    ) -> float | None:
        """Dollars, or `None` without a price. An alias costs what its latest model does."""
        return self._price(self.route, usage, version, tier)

    def _price(
        self, route: Route, usage: Usage, version: str | None = None, tier: str | None = None
    ) -> float | None:
        return prices.cost(
            usage,
            model=route.name,
            version=version or self.pool.ledger.seen.versions.get(route.name),
            tier=tier or route.tier,
            overrides=self._options.prices,
            at=self._policy.clock.now(),
        )

    def check_price(self) -> None:
        if self._is_capped and self.cost(Usage(0, 0)) is None:
            raise ValueError(
                f"A Budget or max_cost needs the price of {self.route.name}. {self._add_a_price}"
            )

    def warn_of_no_price(self) -> None:
        name = self.route.name
        warn_once(name, f"{name} has no price, so its cost is not counted. {self._add_a_price}")

    @property
    def _add_a_price(self) -> str:
        return f'Pass prices={{"{self.route.name}": Price(input=…, output=…)}} to QuotaGuard.'
