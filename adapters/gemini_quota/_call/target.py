"""One model of a call's chain, with everything that the call needs to deal with it."""

from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._call.notes import notes_on
from gemini_quota._call.options import Options
from gemini_quota._call.policy import Policy
from gemini_quota._call.sizes import Estimate
from gemini_quota._ledger import prices
from gemini_quota._ledger.limit import budget_limits, model_limits
from gemini_quota._ledger.permit import Ask, Urgency
from gemini_quota._ledger.window import Load
from gemini_quota._pool.wait_queue import LineName
from gemini_quota._report.log import warn_once
from gemini_quota._values.price import Usage


class Target:
    def __init__(
        self, policy: Policy, options: Options, exchange: Exchange[Any], index: int, size: Estimate
    ) -> None:
        self.index, self.estimate = index, size
        self.route = route = exchange.routes[index]
        self.pool = policy.pool(policy.pool_of(route.account, exchange.first_account))
        self.model = self.pool.model(route.variant or route.name)
        self.notes = notes_on(route.account.credential, route.name)
        self._options, self._exchange, self._clock = options, exchange, policy.clock
        self._line: LineName | None = None

    @property
    def load(self) -> Load:
        """The request's size, which answers since the call began may have corrected."""
        tokens = self.notes.sizes.input(self.estimate, self.route.cache)
        return Load(self._exchange.requests, tokens)

    def line(self, ask: Ask | None = None) -> LineName:
        """The line that the call waits in for this model. Its first ask decides that."""
        self._line = self._line or LineName.of(ask or self.ask())
        return self._line

    def ask(self, urgency: Urgency = Urgency.NORMAL, *, was_refused: bool = False) -> Ask:
        route, options, sizes = self.route, self._options, self.notes.sizes
        limits = options.limits.get(route.entry) or options.limits.get(route.name)
        usage = sizes.expected(self.estimate, route, self._exchange)
        return Ask(
            route.name,
            Load(self._exchange.requests, usage.input_tokens, round(self.cost(usage) or 0, 9)),
            limits=(*model_limits(limits), *budget_limits(options.budget)),
            margin=limits.margin if limits else 1.0,
            guessed_tokens=sizes.guessed(self.estimate),
            background=options.priority == "background",
            variant=route.variant,
            urgency=urgency,
            was_refused=was_refused,
        )

    def cost(
        self, usage: Usage, version: str | None = None, tier: str | None = None
    ) -> float | None:
        """Dollars, or `None` without a price. An alias costs what its latest model does."""
        name = self.route.name
        return prices.cost(
            usage,
            model=name,
            version=version or self.pool.ledger.seen.versions.get(name),
            tier=tier or self.route.tier,
            overrides=self._options.prices,
            at=self._clock.now(),
        )

    def check_price(self) -> None:
        if self._options.budget and self.cost(Usage(0, 0)) is None:
            raise ValueError(f"A Budget needs the price of {self.route.name}. {self._add_a_price}")

    def warn_of_no_price(self) -> None:
        name = self.route.name
        warn_once(name, f"{name} has no price, so its cost is not counted. {self._add_a_price}")

    @property
    def _add_a_price(self) -> str:
        return f'Pass prices={{"{self.route.name}": Price(input=…, output=…)}} to QuotaGuard.'
