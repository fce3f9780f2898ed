"""`QuotaGuard`: how long to wait, what may be cut, and whom to tell."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from gemini_quota._call.options import DEFAULT_MAX_WAIT, Options
from gemini_quota._call.policy import Hook, Policy, tracked
from gemini_quota._pool.status import ModelStatus, describe
from gemini_quota._runtime.clock import WALL_CLOCK, Clock
from gemini_quota._stores import open_store
from gemini_quota._stores.memory import MemoryStore
from gemini_quota._values.events import Event
from gemini_quota._values.options import Limits, Shrink, require_number
from gemini_quota._values.route import model_name


class QuotaGuard:
    """The options of the calls that it guards.

    It is cheap, and holds no knowledge of its own: guards on one store share one ledger.

    Args:
        max_wait: Seconds that one call may spend waiting, in all. 660 rides out a spend window.
        fallback_after: Take the next model sooner than wait this long for one.
        wait_for_reset: When every model's day is spent, wait for the reset instead of raising.
        limits: Known limits by model name, to pace by from the first call. Others are learned.
        shrink: What may be made smaller under a spend limit. `False` only waits.
        store: `"sqlite:///path"`, `"redis://host"` or a `MemoryStore()`. By default
            `$GEMINI_QUOTA_STORE`, else this process's memory.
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
        limits: Mapping[str, Limits] | None = None,
        shrink: Shrink | bool = True,
        store: str | MemoryStore | None = None,
        pool: str | None = None,
        on_event: Hook | Sequence[Hook] | None = None,
        clock: Clock | None = None,
    ) -> None:
        require_number("max_wait", max_wait, least=0, example=130)
        if fallback_after is not None:
            require_number("fallback_after", fallback_after, least=0, example=5)
        if not isinstance(shrink, Shrink | bool):
            raise TypeError("shrink must be a Shrink(…), or False to only wait.")
        if pool is not None and not (isinstance(pool, str) and pool.strip()):
            raise ValueError('pool must be a name for the Google project, such as "prod".')
        if clock is not None and not isinstance(clock, Clock):
            raise TypeError("clock must be a gemini_quota.testing.VirtualClock.")
        self._store_argument = store
        options = Options(
            max_wait=max_wait,
            fallback_after=fallback_after,
            wait_for_reset=wait_for_reset,
            limits=_checked_limits({} if limits is None else limits),
            shrink=Shrink() if shrink is True else shrink or None,
        )
        self._policy = Policy(
            options,
            store=open_store(store, clock or WALL_CLOCK),
            pool_name=pool,
            hooks=_checked_hooks(on_event),
            clock=clock or WALL_CLOCK,
        )

    @contextmanager
    def track(self) -> Iterator[list[Event]]:
        """Collect the events of the calls made in this block, and in the tasks that it starts."""
        events: list[Event] = []
        token = tracked.set((*tracked.get(), events))
        try:
            yield events
        finally:
            tracked.reset(token)

    def status(self, pool: str | None = None) -> list[ModelStatus]:
        """Each model that the store has heard of lately, in one pool or in all.

        Raises `ConnectionError` if a shared store cannot be read.
        """
        policy = self._policy
        for own in policy.recent_pools:
            policy.pool(own).ledger.read()
        states = policy.store.snapshot()
        now = policy.clock.now() + policy.store.skew
        names = sorted(name for name in states if pool in (None, name))
        return [status for name in names for status in describe(name, states[name], now)]

    def reset(self, pool: str | None = None) -> None:
        """Forget what was learned about one pool, or all, for every user of the store.

        Raises `ConnectionError` if a shared store cannot be written.
        """
        policy = self._policy
        pools = {*policy.store.snapshot(), *policy.recent_pools} if pool is None else {pool}
        policy.store.clear(pool)
        for name in pools:
            policy.pool(name).forget()

    def __repr__(self) -> str:
        policy = self._policy
        return (
            f"QuotaGuard(max_wait={policy.options.max_wait}, "
            f"fallback_after={policy.options.fallback_after}, "
            f"pool={policy.pool_name!r}, store={policy.store!r})"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        policy = self._policy
        rebuild = functools.partial(
            type(self),
            max_wait=policy.options.max_wait,
            fallback_after=policy.options.fallback_after,
            wait_for_reset=policy.options.wait_for_reset,
            limits=policy.options.limits,
            shrink=policy.options.shrink or False,
            store=self._store_argument,
            pool=policy.pool_name,
            on_event=policy.hooks,
            clock=None if policy.clock is WALL_CLOCK else policy.clock,
        )
        return rebuild, ()


def policy_of(guard: QuotaGuard) -> Policy:
    return guard._policy


def _checked_limits(limits: Any) -> dict[str, Limits]:
    if not isinstance(limits, Mapping) or not all(
        isinstance(model, str) and isinstance(value, Limits) for model, value in limits.items()
    ):
        raise TypeError(
            "limits maps model names to Limits, "
            'as in limits={"gemini-flash-latest": Limits(rpm=15)}.'
        )
    return {model_name(model): value for model, value in limits.items()}


def _checked_hooks(on_event: Any) -> tuple[Hook, ...]:
    if on_event is None:
        return ()
    hooks = tuple(on_event) if isinstance(on_event, list | tuple) else (on_event,)
    if not all(callable(hook) and not inspect.iscoroutinefunction(hook) for hook in hooks):
        raise TypeError("on_event must be a plain (not async) function of an Event, or a list.")
    return hooks
