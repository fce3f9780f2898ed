"""`QuotaGuard`, which holds the options of the calls that it guards."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from gemini_quota._call.blocks import Block, inside
from gemini_quota._call.isolation import F, isolated
from gemini_quota._call.options import (
    DEFAULT_MAX_WAIT,
    FOREVER,
    Options,
    Priority,
    as_shrink,
    by_model,
)
from gemini_quota._call.policy import Hook, Policy, PoolBudget, TenantBudget
from gemini_quota._call.standing import Watcher, charge, statuses
from gemini_quota._pool import heartbeat
from gemini_quota._pool.payer import Owner
from gemini_quota._pool.status import ModelStatus
from gemini_quota._runtime.clock import WALL_CLOCK, Clock
from gemini_quota._runtime.passwords import with_password, without_password
from gemini_quota._stores import ENVIRONMENT_VARIABLE, default_store, open_store
from gemini_quota._stores.store import MemoryStore
from gemini_quota._values.events import Event
from gemini_quota._values.options import Limits, Shrink
from gemini_quota._values.price import Price

if TYPE_CHECKING:
    from gemini_quota._job.job import Job


class _BlockOptions(TypedDict, total=False):
    deadline: float | None
    max_wait: float
    fallback_after: float | None
    priority: Priority
    shrink: Shrink | bool
    tenant: str | None


class QuotaGuard:
    """Says how long calls may wait, what they may spend, and who hears of them.

    A guard is cheap to build. What it learns is kept in its store, which other guards share.

    Args:
        max_wait: Seconds that one call may wait in all. 660 outlasts a ten-minute spend limit.
        fallback_after: Seconds to wait for one model before the next one is tried.
        wait_for_reset: Wait for the reset when every model's daily quota is used up.
        deadline: Seconds within which a call answers or raises. For a stream, the longest that
            it goes without a chunk.
        priority: `"background"` takes only what normal calls leave.
        budget: Dollars for all that the guard sends, or a function that returns a `Budget` or
            `None`, which each call asks when it starts.
        tenant_budget: A `Budget` that each tenant has to itself, or a function from the tenant
            to a `Budget` or `None`. Calls without a tenant share the tenant `""`.
        prices: Prices by model name, for a model that is not listed or has other terms.
        limits: Known limits by model name, which apply from the first call. Others are learned.
        shrink: What may be made smaller under a spend limit. `False` only waits.
        store: `"sqlite:///path"`, `"redis://host"` or a `MemoryStore()`. By default
            `$GEMINI_QUOTA_STORE`, else a SQLite file in the user's state directory.
        pool: A name for the Google project that several keys share.
        on_event: A function, or a list of them, to call with each `Event`, on any thread.
        clock: A `gemini_quota.testing.VirtualClock`, in tests.
    """

    def __init__(
        self,
        *,
        max_wait: float = DEFAULT_MAX_WAIT,
        fallback_after: float | None = None,
        wait_for_reset: bool = False,
        deadline: float | None = None,
        priority: Priority = "normal",
        limits: Mapping[str, Limits] | None = None,
        budget: PoolBudget = None,
        tenant_budget: TenantBudget = None,
        prices: Mapping[str, Price] | None = None,
        shrink: Shrink | bool = True,
        store: str | MemoryStore | None = None,
        pool: str | None = None,
        on_event: Hook | Sequence[Hook] | None = None,
        clock: Clock | None = None,
    ) -> None:
        if pool is not None and not (isinstance(pool, str) and pool.strip()):
            raise ValueError('pool must be a name for the Google project, such as "prod".')
        if clock is not None and not isinstance(clock, Clock):
            raise TypeError("clock must be a gemini_quota.testing.VirtualClock.")
        self._store_argument = store or os.environ.get(ENVIRONMENT_VARIABLE, "").strip() or None
        options = Options(
            max_wait=max_wait,
            fallback_after=fallback_after,
            wait_for_reset=wait_for_reset,
            deadline=deadline,
            priority=priority,
            limits=by_model("limits", limits, Limits, "Limits(rpm=15)"),
            budget=None if callable(budget) else budget,
            tenant_budget=None if callable(tenant_budget) else tenant_budget,
            prices=by_model("prices", prices, Price, "Price(input=0.75, output=3.75)"),
            shrink=as_shrink(shrink),
        )
        self._policy = Policy(
            options,
            named_store=open_store(store, clock or WALL_CLOCK),
            pool_name=pool,
            hooks=_checked_hooks(on_event),
            clock=clock or WALL_CLOCK,
            names_store=self._store_argument not in (None, "memory://"),
            budget=budget,
            tenant_budget=tenant_budget,
        )
        for hook in self._policy.hooks:
            if isinstance(hook, Watcher):
                hook.watch(self._policy)
        if (budget or tenant_budget) and not self._policy.named_store:
            default_store(required=True)

    @classmethod
    def batch(cls, **options: Any) -> Self:
        """Build a guard for bulk work, whose calls yield to others and are never made smaller.

        They wait as long as it takes, even for the daily reset. It takes `QuotaGuard`'s keywords.
        """
        patient = {"max_wait": FOREVER, "wait_for_reset": True}
        return cls(**patient | {"priority": "background", "shrink": False} | options)  # type: ignore[arg-type]

    @contextmanager
    def options(self, **options: Unpack[_BlockOptions]) -> Iterator[None]:
        """Set other options for this guard's calls in this block, and in the tasks that it starts.

        `tenant` says whose calls these are. It holds for the calls of every guard in the block.
        """
        allowed = _BlockOptions.__annotations__
        if unknown := ", ".join(options.keys() - allowed):
            raise TypeError(f"A block can set {', '.join(allowed)}; not {unknown}.")
        changes: dict[str, Any] = {**options}
        if "shrink" in options:
            changes["shrink"] = as_shrink(options["shrink"])
        tenant = changes.pop("tenant", None)
        if tenant is None and "tenant" in options:
            tenant = ""
        replace(self._policy.own_options, **changes)  # A bad value raises here, not at a call.
        with inside(Block(policy=self._policy, changes=changes, tenant=tenant)):
            yield

    @contextmanager
    def track(self, label: str | None = None) -> Iterator[list[Event]]:
        """Collect the events of the calls made in this block, and in the tasks that it starts.

        Args:
            label: Marks those events, also in hooks. It should be an id, never a prompt.
        """
        events: list[Event] = []
        with inside(Block(label=label, listener=events.append)):
            yield events

    def job(
        self,
        *,
        max_cost: float | None = None,
        timeout: float | None = None,
        resume: str | os.PathLike[str] | None = None,
        calls: int | None = None,
        progress: bool = False,
    ) -> "AbstractContextManager[Job]":
        """Treat the calls in this block as one piece of work, whichever guard they run in.

        In a script or a notebook, the job also covers this guard's calls in other threads, if they
        have no job or tenant of their own.

        Args:
            max_cost: Dollars for all of the calls. Past that, they raise `QuotaError`.
            timeout: Seconds for all of the calls. Past that they raise, even in mid-answer.
            resume: A file that keeps each answer as it arrives. When the block is run again, those
                answers are replayed without a request, and `max_cost` counts all runs.
            calls: How many calls the whole job will make, for `job.forecast`.
            progress: Show a progress bar on stderr.
        """
        from gemini_quota._job.job import opened  # It loads sqlite3, which few programs need.

        return opened(
            self._policy,
            max_cost=max_cost,
            timeout=timeout,
            resume=resume,
            calls=calls,
            progress=progress,
        )

    @staticmethod
    def isolated(function: F) -> F:
        """Decorate a generator function, sync or async, that yields inside a block.

        Its generators keep their `track`, `options` and `job` blocks in whichever task or thread
        they are resumed, and the code that reads them is never inside those blocks.
        """
        return isolated(function)

    def status(self, pool: str | None = None, *, tenant: str | None = None) -> list[ModelStatus]:
        """Describe each model that has been used lately, in one pool or in all.

        Each status says what is left of the budgets. With `tenant`, it has that tenant's spending.

        Raises `ConnectionError` if a shared store cannot be read.
        """
        policy = self._policy
        heartbeat.refresh()
        for own in policy.recent_pools:
            policy.pool(own).ledger.read()
        states = {name: s for name, s in policy.store.snapshot().items() if pool in (None, name)}
        return statuses(policy, states, tenant)

    def charge(self, dollars: float, tenant: str | None = None) -> None:
        """Book dollars that were spent elsewhere, or with a negative amount give a credit.

        They count for today and this month, in the tenant's account or else in the guard's.

        Raises `ConnectionError`, and books nothing, if a shared store cannot be reached.
        """
        charge(self._policy, dollars, tenant)

    def reset(self, pool: str | None = None) -> None:
        """Forget what was learned about one pool, or all, for every user of the store.

        The money spent stays, so that budgets still hold.

        Raises `ConnectionError` if a shared store cannot be written.
        """
        policy = self._policy
        for name in {*policy.store.snapshot(), *policy.recent_pools}:
            if pool in (None, name):
                policy.pool(name).forget()

    def __repr__(self) -> str:
        policy = self._policy
        return (
            f"QuotaGuard(max_wait={policy.own_options.max_wait}, "
            f"fallback_after={policy.own_options.fallback_after}, "
            f"pool={policy.pool_name!r}, store={policy.named_store!r})"
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name in _KEYWORDS:
            block = f"`with guard.options({name}=…)` or " * (name in _BlockOptions.__annotations__)
            raise AttributeError(
                f"A guard's options are fixed when it is built. Use {block}QuotaGuard({name}=…)."
            )
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        policy = self._policy
        options = {
            field.name: getattr(policy.own_options, field.name)
            for field in fields(Options)
            if field.name in _KEYWORDS
        }
        options |= {"budget": policy.budget, "tenant_budget": policy.tenant_budget}
        options["shrink"] = options["shrink"] or False
        store = self._store_argument
        public = without_password(store) if isinstance(store, str) else store
        options |= {"store": public, "pool": policy.pool_name, "on_event": policy.hooks}
        options["clock"] = None if policy.clock is WALL_CLOCK else policy.clock
        return _unpickled, (type(self), options, public != store, policy.first_owner)


_KEYWORDS = frozenset(inspect.signature(QuotaGuard).parameters)


def _unpickled(
    cls: type[QuotaGuard], options: dict[str, Any], had_password: bool, owner: Sequence[Owner] = ()
) -> QuotaGuard:
    if had_password:
        options["store"] = with_password(options["store"], ENVIRONMENT_VARIABLE)
    policy_of(guard := cls(**options)).first_owner.extend(owner)
    return guard


def policy_of(guard: QuotaGuard) -> Policy:
    return guard._policy


def _checked_hooks(on_event: Any) -> tuple[Hook, ...]:
    if on_event is None:
        return ()
    hooks = tuple(on_event) if isinstance(on_event, list | tuple) else (on_event,)
    if not all(callable(hook) and not inspect.iscoroutinefunction(hook) for hook in hooks):
        raise TypeError("on_event must be a plain (not async) function of an Event, or a list.")
    return hooks
