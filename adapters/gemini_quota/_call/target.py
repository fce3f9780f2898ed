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
from gemini_quota._pool.payer import Payer
from gemini_quota._pool.pool import Pool
from gemini_quota._pool.wait_queue import LineName
from gemini_quota._report.log import warn_once
from gemini_quota._values.price import Usage
from gemini_quota._values.route import SEARCHING, Route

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
        payer: Payer,
        index: int,
        size: PromptSize,
    ) -> None:
        self.index, self.estimate = index, size
        self.route = route = spec.routes[index]
        self.pool = policy.pool(policy.pool_of(route.project, spec.home))
        self.model = self.pool.model(route.variant or route.meter)
        self.notes = notes_on(route.project.credential, route.name)
        self._options, self._spec, self._policy, self._payer = options, spec, policy, payer
        self._line: LineName | None = None
        self._answered_before = self.model.answers, self.model.dollars

    @cached_property
    def _paying_pool(self) -> Pool:
        return self._policy.pool(self._payer.pool)

    @cached_property
    def party(self) -> Party:
        """The guard and the tenant each have one account for all models, which the payer keeps."""
        options, payer = self._options, self._paying_pool
        accounts = list(options.accounts)
        if options.tenant or options.tenant_budget:
            limits = tuple(budget_limits(options.tenant_budget, Scope.TENANT))
            accounts.append(AccountClient(payer.tenant(options.tenant or ""), Scope.TENANT, limits))
        if payer.name != self.pool.name:
            limits = tuple(b for b in budget_limits(options.budget) if not b.period.seconds)
            accounts.append(AccountClient(payer.ledger, Scope.POOL, limits))
        return Party(options.tenant or "", tuple(accounts))

    @property
    def load(self) -> Load:
        """The request's size, which answers since the call began may have corrected."""
        tokens = self.notes.sizes.input(self.estimate, self.route.cache)
        return Load(self._spec.requests, tokens)

    def line(self, ask: Ask | None = None) -> LineName:
        """The line that the call waits in for this model. Its first ask decides that."""
        self._line = self._line or LineName.of(ask or self.ask())
        return self._line

    def ask(
        self, urgency: Urgency = Urgency.NORMAL, *, was_refused: bool = False, may_cap: bool = False
    ) -> Ask:
        route, options, sizes = self.route, self._options, self.notes.sizes
        limits = options.limits.get(route.entry) or options.limits.get(route.meter)
        payer = "" if self._paying_pool.name == self.pool.name else self._paying_pool.name
        budgets = (b for b in budget_limits(options.budget) if b.period.seconds or not payer)
        usage, batch = sizes.expected(self.estimate, route, self._spec), route.tier == "batch"
        expected = round(self.cost(usage) or 0.0, 9)
        cost, floor = Cost(1, expected, expected * (not batch), 0.0, expected), math.inf
        # Background work may come under the budget of the normal calls.
        if self.is_capped or options.priority == "background":
            cost = self._with_bounds(cost, usage)
            floor = self._worst(sizes.lowest_cap(self._spec)) if may_cap and not batch else floor
        return Ask(
            route.entry if batch else route.meter,
            Load(self._spec.requests, usage.input_tokens, expected),
            limits=(*model_limits(None if batch else limits), *budgets),
            cost=cost,
            floor=floor if floor < cost.most else math.inf,
            payer=payer,
            has_budget=bool(options.budget or options.tenant_budget),
            budget_varies=callable(self._policy.budget),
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

    def cap_for(self, ask: Ask) -> int:
        """The output cap that keeps a request within the worst case that a budget has allowed."""
        a_token = self._worst(1) - self._worst(0)
        return self.notes.sizes.lowest_cap(self._spec) + int((ask.cost.most - ask.floor) / a_token)

    def _worst(self, cap: int | None = None) -> float:
        """The most that the request can cost, with this output cap or else with its own."""
        largest = self.notes.sizes.largest(self.estimate, self.route, self._spec, cap)
        return self.cost(largest) or 0.0

    def _with_bounds(self, cost: Cost, usage: Usage) -> Cost:
        certain = usage.input_tokens - self.notes.sizes.guessed(self.estimate)
        least, most = self.cost(Usage(certain, 0, usage.cached_tokens)) or 0.0, self._worst()
        if self.route.tier == "batch":
            # A job takes minutes or hours, so rows cannot go a few at a time. Those that have been
            # answered while this one waited are a sample of its dataset, and narrow its worst case.
            answers = self.model.answers - self._answered_before[0]
            mean = (self.model.dollars - self._answered_before[1]) / max(1, answers)
            most = min(most, max(cost.most, mean) + most * _SURPRISES / (answers + _SURPRISES))
        return cost._replace(least=least, most=most)

    @property
    def is_capped(self) -> bool:
        """Whether the user has given the call a budget of any kind."""
        options = self._options
        return bool(options.budget or options.tenant_budget or options.accounts)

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
            regional=route.project.regional,
            maps=route.tools & SEARCHING == {"google_maps"},
        )

    def check_price(self) -> None:
        if self.is_capped and self.cost(Usage(0, 0)) is None:
            raise ValueError(
                f"A Budget or max_cost needs the price of {self.route.name}. {self._add_a_price}"
            )

    def warn_of_no_price(self) -> None:
        name = self.route.name
        warn_once(name, f"{name} has no price, so its cost is not counted. {self._add_a_price}")

    @property
    def _add_a_price(self) -> str:
        return f'Pass prices={{"{self.route.name}": Price(input=…, output=…)}} to QuotaGuard.'
