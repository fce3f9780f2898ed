"""One model of a call's chain, with everything that the call needs to deal with it."""

from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._call.notes import notes_on
from gemini_quota._call.options import Options
from gemini_quota._call.policy import Policy
from gemini_quota._call.sizes import Estimate
from gemini_quota._ledger import prices
from gemini_quota._ledger.permit import Ask, Urgency
from gemini_quota._ledger.window import Load, Measure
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
        """Answers since the call began may have corrected its estimate."""
        tokens = self.notes.sizes.input(self.estimate, self.route.cache)
        return Load(self._exchange.requests, tokens)

    def line(self, ask: Ask | None = None) -> LineName:
        """That of its first ask, for the whole call."""
        self._line = self._line or LineName.of(ask or self.ask())
        return self._line

    def ask(self, urgency: Urgency = Urgency.NORMAL, *, was_refused: bool = False) -> Ask:
        route, options, load, sizes = self.route, self._options, self.load, self.notes.sizes
        limits = options.limits.get(route.entry) or options.limits.get(route.name)
        margin = limits.margin if limits else 1.0

        def within_margin(limit: int | None) -> int | None:
            return limit and max(1, int(round(limit * margin, 6)))

        stated: dict[Measure, int | None] = (
            {"requests": limits.rpm, "input_tokens": limits.tpm} if limits else {}
        )
        output = min(sizes.output, route.max_output or sizes.output) * self._exchange.generates
        return Ask(
            route.name,
            load,
            declared={m: most for m, limit in stated.items() if (most := within_margin(limit))},
            margin=margin,
            daily=within_margin(limits.rpd if limits else None),
            guessed_tokens=sizes.guessed(self.estimate),
            cost=self.cost(Usage(load.input_tokens, round(output), sizes.cached(route.cache))) or 0,
            budget=options.budget,
            background=options.priority == "background",
            variant=route.variant,
            urgency=urgency,
            was_refused=was_refused,
        )

    def cost(
        self, usage: Usage, version: str | None = None, tier: str | None = None
    ) -> float | None:
        """The last reply says what is behind an alias, until this request's own does."""
        name = self.route.name
        return prices.cost(
            usage,
            model=name,
            version=version or self.pool.ledger.seen.counts.versions.get(name),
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
