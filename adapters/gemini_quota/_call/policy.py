"""The inside of a guard: the options, the store and the hooks that its calls use."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from gemini_quota._call.blocks import Blocks, current, label_of, tenant_digest_of, tenant_of
from gemini_quota._call.options import Options
from gemini_quota._call.script_job import with_script_job
from gemini_quota._pool.payer import Owner, Payer, payer_for
from gemini_quota._pool.pool import Pool, pool_named
from gemini_quota._report.log import log_event, logger
from gemini_quota._runtime.clock import Clock
from gemini_quota._stores import default_store
from gemini_quota._stores.store import Store
from gemini_quota._values.events import Event, EventType
from gemini_quota._values.options import Budget
from gemini_quota._values.route import Project

Hook = Callable[[Event], object]
PoolBudget = Budget | Callable[[], Budget | None] | None
TenantBudget = Budget | Callable[[str], Budget | None] | None

_shared_start: ContextVar[dict[Clock, float]] = ContextVar("gemini_quota_start")

_MOST_POOLS = 64
"""Bounds the memory of a guard that serves a key for each user."""


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    own_options: Options
    named_store: Store | None
    pool_name: str | None
    hooks: Sequence[Hook]
    clock: Clock
    names_store: bool = False
    """The user has named a store that may outlive a key."""
    budget: PoolBudget = None
    tenant_budget: TenantBudget = None
    first_owner: list[Owner] = field(default_factory=list)
    """A guard with budgets keeps all its money where that of its first model is."""
    _recent_pools: OrderedDict[str, None] = field(default_factory=OrderedDict)
    _failed_hooks: set[int] = field(default_factory=set)

    @property
    def store(self) -> Store:
        return self.named_store or default_store()

    @property
    def blocks(self) -> Blocks:
        """The blocks of a call that starts now."""
        return with_script_job(self, current())

    @property
    def options(self) -> Options:
        """The options of a call that starts now."""
        return self.options_in(self.blocks)

    def current_budget(self) -> Budget | None:
        return self.budget() if callable(self.budget) else self.budget

    def options_in(self, blocks: Blocks) -> Options:
        budget = self.tenant_budget
        if not (blocks or budget or callable(self.budget)):
            return self.own_options
        if callable(budget):
            budget = budget(tenant_of(blocks))
        timers = filter(None, (block.timer for block in blocks))
        time_left = min((ends - clock.monotonic() for clock, ends in timers), default=math.inf)
        changes: dict[str, Any] = self._changes(blocks) | {
            "budget": self.current_budget(),
            "accounts": tuple(block.account for block in blocks if block.account),
            "job_ends": self.clock.monotonic() + time_left,
        }
        return replace(
            self.own_options, **changes, tenant=tenant_digest_of(blocks), tenant_budget=budget
        )

    @property
    def deadline(self) -> float | None:
        """The same as `options.deadline`, but without calling the user's functions."""
        changes: dict[str, float | None] = self._changes(current())
        return changes.get("deadline", self.own_options.deadline)

    def _changes(self, blocks: Blocks) -> dict[str, Any]:
        return {k: v for b in blocks if b.policy is self for k, v in b.changes.items()}

    @property
    def start(self) -> float:
        """The monotonic time from which a call that starts now counts its deadline."""
        return _shared_start.get({}).get(self.clock, self.clock.monotonic())

    @contextmanager
    def one_deadline(self, start: float | None = None) -> Iterator[float]:
        """Count the deadlines of the calls in this block from one moment, and yield that moment.

        It applies to every guard on this clock, because a fallback may have a guard of its own.
        """
        shared = {self.clock: self.start if start is None else start}
        token = _shared_start.set(shared)
        try:
            yield shared[self.clock]
        finally:
            shared.clear()  # A stream that began in the block may go on in a copy of its context.
            _shared_start.reset(token)

    def pool(self, name: str) -> Pool:
        return pool_named(self.store, self.clock, name)

    def pool_of(self, project: Project, first: Project) -> str:
        """Name a project's pool. `pool=` applies only to the project of a chain's first model."""
        return self.pool_name if self.pool_name and project == first else project.credential

    def payer(self, first: Project) -> Payer:
        """Who pays for a chain whose first model is in this project."""
        if self.first_owner:
            owner = self.first_owner[0]
        elif self.pool_name:
            owner = Owner(self.pool_name)
        else:
            owner = Owner.of(first, store_is_named=self.names_store)
        if (self.budget or self.tenant_budget) and not self.first_owner:
            self.first_owner.append(owner)
        return payer_for(self.store, self.clock, owner)

    @property
    def recent_pools(self) -> list[str]:
        """The pools of the models that were most recently put under this guard."""
        return list(self._recent_pools)

    def adopt(self, first: Project) -> None:
        """Note a chain's pool, so that a retrieval step can look up its spend pressure."""
        name = self.pool_of(first, first)
        # Each step is atomic, so a reader on another thread never misses this pool.
        self._recent_pools[name] = None
        with suppress(KeyError):
            self._recent_pools.move_to_end(name)
            if len(self._recent_pools) > _MOST_POOLS:
                self._recent_pools.popitem(last=False)

    def emit(self, type: EventType, blocks: Blocks | None = None, **details: Any) -> Event:
        blocks = self.blocks if blocks is None else blocks
        time = datetime.fromtimestamp(self.clock.now(), UTC)
        event = Event(
            type=type, time=time, label=label_of(blocks), tenant=tenant_digest_of(blocks), **details
        )
        log_event(event)
        for block in blocks:
            if block.listener:
                block.listener(event)
        for position, hook in enumerate(self.hooks):
            try:
                hook(event)
            except Exception:
                if position not in self._failed_hooks:
                    self._failed_hooks.add(position)
                    logger.exception("An on_event hook failed. Its later failures are not logged.")
        return event
