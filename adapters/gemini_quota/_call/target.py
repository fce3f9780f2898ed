"""One model of a call's chain, with everything that the call needs to deal with it."""

from dataclasses import dataclass
from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._call.notes import Notes, notes_on
from gemini_quota._call.policy import Policy
from gemini_quota._ledger.permit import Ask
from gemini_quota._ledger.window import Load, Measure
from gemini_quota._pool.model import Model
from gemini_quota._pool.pool import Pool
from gemini_quota._pool.wait_queue import LineName
from gemini_quota._values.options import Limits
from gemini_quota._values.route import Route


@dataclass(frozen=True, slots=True)
class Target:
    index: int
    route: Route
    pool: Pool
    model: Model
    notes: Notes
    ask: Ask
    """With the size that was estimated when the call began."""
    estimate: int

    @classmethod
    def of(cls, policy: Policy, exchange: Exchange[Any], index: int, estimate: int) -> "Target":
        route = exchange.routes[index]
        pool = policy.pool(policy.pool_of(route.account, exchange.routes[0].account))
        notes = notes_on(route.account.credential, route.name)
        limits = policy.options.limits.get(route.bucket) or policy.options.limits.get(route.name)
        load = Load(exchange.requests, notes.corrected(estimate))
        ask = Ask(route.bucket, load, _declared(limits), limits.margin if limits else 1.0)
        return cls(index, route, pool, pool.model(route.bucket), notes, ask, estimate)

    @property
    def line(self) -> LineName:
        return LineName.of(self.ask)

    @property
    def load(self) -> Load:
        """Answers since the call began may have corrected its estimate."""
        return Load(self.ask.load.requests, self.notes.corrected(self.estimate))


def _declared(limits: Limits | None) -> dict[Measure, int]:
    if limits is None:
        return {}
    stated: dict[Measure, int | None] = {"requests": limits.rpm, "input_tokens": limits.tpm}
    return {
        measure: max(1, int(round(limit * limits.margin, 6)))
        for measure, limit in stated.items()
        if limit is not None
    }
