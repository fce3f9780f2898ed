"""A guard's options, as its calls use them."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from gemini_quota._ledger.admission import Ask
from gemini_quota._ledger.window import Load, Measure
from gemini_quota._pool.pool import Ledger, ledger_for
from gemini_quota._report.log import log_event, logger
from gemini_quota._runtime.clock import Clock
from gemini_quota._stores.store import Store
from gemini_quota._values.events import Event, EventType
from gemini_quota._values.options import Limits, Shrink
from gemini_quota._values.route import Account, Route

Hook = Callable[[Event], object]

tracked: ContextVar[tuple[list[Event], ...]] = ContextVar("gemini_quota_tracked", default=())

_MOST_POOLS = 64


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    max_wait: float
    fallback_after: float | None
    wait_for_reset: bool
    limits: Mapping[str, Limits]
    shrink: Shrink | None
    store: Store
    pool: str | None
    hooks: Sequence[Hook]
    clock: Clock
    recent_pools: OrderedDict[str, None] = field(default_factory=OrderedDict)
    """The pools of the models most recently put under this guard."""
    _failed_hooks: set[int] = field(default_factory=set)

    def pool_of(self, account: Account, first: Account) -> str:
        """`pool=` names the chain's first credential. Any other keeps its own pool."""
        return self.pool if self.pool and account == first else account.credential

    def adopt(self, first: Account) -> None:
        """Note a chain's pool, so that a retrieval step can ask how pressed it is."""
        pool = self.pool_of(first, first)
        self.recent_pools.pop(pool, None)
        self.recent_pools[pool] = None
        if len(self.recent_pools) > _MOST_POOLS:
            with suppress(KeyError):
                self.recent_pools.popitem(last=False)

    def ledger(self, pool: str) -> Ledger:
        return ledger_for(self.store, self.clock, pool)

    def ask(self, route: Route, load: Load) -> Ask:
        limits = self.limits and (self.limits.get(route.bucket) or self.limits.get(route.name))
        if not limits:
            return Ask(route.bucket, load)
        stated: dict[Measure, int | None] = {"requests": limits.rpm, "input_tokens": limits.tpm}
        declared = {
            measure: max(1, int(round(limit * limits.margin, 6)))
            for measure, limit in stated.items()
            if limit is not None
        }
        return Ask(route.bucket, load, declared, limits.margin)

    def steps(self, pressure: int) -> int:
        """How many times to halve a request under this pressure."""
        return min(pressure, int(self.shrink.max_steps)) if self.shrink else 0

    @property
    def hears_answers(self) -> bool:
        """Whether the one event of a call that goes well is worth making."""
        return bool(self.hooks or tracked.get() or logger.isEnabledFor(logging.DEBUG))

    def emit(self, type: EventType, **details: Any) -> None:
        event = Event(type=type, time=datetime.fromtimestamp(self.clock.now(), UTC), **details)
        log_event(event)
        for events in tracked.get():
            events.append(event)
        for position, hook in enumerate(self.hooks):
            try:
                hook(event)
            except Exception:
                if position not in self._failed_hooks:
                    self._failed_hooks.add(position)
                    logger.exception("An on_event hook failed. Its later failures are not logged.")
