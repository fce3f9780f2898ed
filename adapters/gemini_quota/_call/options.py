"""What the user has chosen for a call."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from gemini_quota._pool.accounts import AccountClient
from gemini_quota._values.options import Budget, Limits, Shrink, check_numbers, number
from gemini_quota._values.price import Price
from gemini_quota._values.route import model_name

Priority = Literal["normal", "background"]

DEFAULT_MAX_WAIT = 135
"""Seconds. It outlasts two windows of a limit by the minute, and leaves time for six tries."""
FOREVER = 10**9
"""A `max_wait` that never ends: about thirty years."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options of one call. `QuotaGuard` describes those that the user sets."""

    max_wait: float = number(DEFAULT_MAX_WAIT)
    fallback_after: float | None = number(None, example=5)
    wait_for_reset: bool = False
    deadline: float | None = number(None, least=0.001, example=30)
    priority: Priority = "normal"
    limits: Mapping[str, Limits] = field(default_factory=dict)
    budget: Budget | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)
    shrink: Shrink | None = None
    tenant: str | None = None
    """The digest of the call's tenant. Calls without one share the tenant `None`."""
    tenant_budget: Budget | None = None
    """The budget that this tenant has to itself."""
    accounts: tuple[AccountClient, ...] = ()
    """The spending accounts of the jobs that the call is a part of."""
    job_ends: float = math.inf
    """When the first timeout of the call's jobs passes, on the guard's monotonic clock."""

    def __post_init__(self) -> None:
        check_numbers(self)
        if self.priority not in ("normal", "background"):
            raise ValueError(f'priority must be "normal" or "background"; got {self.priority!r}.')
        if not isinstance(self.budget, Budget | None):
            raise TypeError(
                "budget must be a Budget(…), as in budget=Budget(day=50), or a plain function that "
                f"returns a Budget or None; got a {type(self.budget).__name__}."
            )
        if not isinstance(self.tenant_budget, Budget | None):
            raise TypeError(
                "tenant_budget must be a Budget(…), or a plain function that takes the tenant and "
                f"returns a Budget or None; got a {type(self.tenant_budget).__name__}."
            )

    @property
    def is_capped(self) -> bool:
        """Whether the user has given the call a budget of any kind."""
        return bool(self.budget or self.tenant_budget or self.accounts)

    def steps(self, pressure: int) -> int:
        """Return how many times to halve a request under this spend pressure."""
        return min(pressure, int(self.shrink.max_steps)) if self.shrink else 0


def as_shrink(shrink: object) -> Shrink | None:
    if not isinstance(shrink, Shrink | bool):
        raise TypeError("shrink must be a Shrink(…), or False to only wait.")
    return Shrink() if shrink is True else shrink or None


def by_model(option: str, values: Any, kind: type, example: str) -> dict[str, Any]:
    values = {} if values is None else values
    if not isinstance(values, Mapping) or not all(
        isinstance(model, str) and isinstance(value, kind) for model, value in values.items()
    ):
        raise TypeError(
            f"{option} maps model names to {kind.__name__}, "
            f'as in {option}={{"gemini-flash-latest": {example}}}.'
        )
    return {model_name(model): value for model, value in values.items()}
