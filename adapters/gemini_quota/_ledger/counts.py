"""A pool's counts and money. Stores keep them beside the state, where version 0.1 never looks."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.midnight import next_midnight, next_month, pacific
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.window import Window

SPEND_WINDOW = 10 * MINUTE
SPEND_LIMIT_MEMORY = 7 * 24 * HOUR


class Charge(NamedTuple):
    at: float
    dollars: float


Charges = tuple[Charge, ...]
"""Ten minutes of them, in buckets, oldest first."""


class ModelCounts(Struct, frozen=True):
    day_ends: float = 0.0
    requests: int = 0
    dollars: float = 0.0
    normal: Window = ()
    """What normal calls have used in the last few minutes."""
    background_due: float = 0.0
    """When background work, evenly spread, would send next."""


class Money(Struct, frozen=True):
    """`day` and `month` include the estimates of requests in flight."""

    day_ends: float = 0.0
    day: float = 0.0
    month_ends: float = 0.0
    month: float = 0.0
    reserved: Charges = ()
    normal: Charges = ()
    background: Charges = ()
    normal_at: float = 0.0
    """When a normal call was last seen, to the minute."""
    background_due: float = 0.0
    limit: float | None = None
    """The spend limit, as learned."""
    refused_at: float = 0.0
    tested_at: float = 0.0


class Counts(Struct, frozen=True):
    models: Mapping[str, ModelCounts] = {}
    money: Money = Money()
    versions: Mapping[str, str] = {}
    """The model behind each name, as its replies say."""

    def of(self, model: str, now: float) -> ModelCounts:
        counts = self.models.get(model) or ModelCounts()
        if now < counts.day_ends:
            return counts
        return replace(counts, day_ends=next_midnight(now, pacific()), requests=0, dollars=0.0)

    def money_at(self, now: float) -> Money:
        """Less what has expired."""
        money, start = self.money, now - SPEND_WINDOW
        if now >= money.day_ends:
            money = replace(money, day_ends=next_midnight(now, pacific()), day=0.0)
        if now >= money.month_ends:
            money = replace(money, month_ends=next_month(now, pacific()), month=0.0)
        if money.limit and now > money.refused_at + SPEND_LIMIT_MEMORY:
            money = replace(money, limit=None)
        for name in ("reserved", "normal", "background"):
            if (charges := getattr(money, name)) and charges[0].at <= start:
                money = replace(money, **{name: tuple(c for c in charges if c.at > start)})
        return money

    def with_model(self, model: str, counts: ModelCounts, money: Money) -> "Counts":
        recent = {name: c for name, c in self.models.items() if c.day_ends >= counts.day_ends}
        return Counts(recent | {model: counts}, money, self.versions)

    def shared_name(self, model: str) -> str:
        """Names for one model share its quota, under whichever of them answered first."""
        version = self.versions.get(model, model)
        return next((name for name, behind in self.versions.items() if behind == version), model)

    @property
    def expires(self) -> float:
        return max(self.money.month_ends, self.money.refused_at + SPEND_LIMIT_MEMORY) + HOUR


NO_COUNTS = Counts()
