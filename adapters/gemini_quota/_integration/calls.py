"""What a wrapper asks of its guard, apart from an answer."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

from gemini_quota._call import blocks
from gemini_quota._call.blocks import Block, inside
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._ledger import prices
from gemini_quota._runtime.interrupt import Scopes
from gemini_quota._sdk.seam import check_sdk
from gemini_quota._sdk.tier import plain_name, split_tier
from gemini_quota._values.price import Usage
from gemini_quota._values.route import Project, model_name
from gemini_quota._wire.invocation import Model


def adopt(guard: QuotaGuard, models: Sequence[Model], home: Project | None = None) -> None:
    """Check the models of a wrapper that is being built, and tell the guard of its project."""
    check_models(guard, models, home)
    policy = policy_of(guard)
    policy.adopt(home or models[0].route.project)
    if policy.own_options.deadline:
        prices.load()  # Loading takes half a second, which the first call may not have.


def check_models(guard: QuotaGuard, models: Sequence[Model], home: Project | None = None) -> None:
    """Raise if a model's SDK cannot be guarded, or if it has no price under a budget."""
    for model in models:
        check_sdk(model.client)
    check_prices(guard, (model.route.name for model in models))
    policy_of(guard).payer(home or models[0].route.project)


def check_prices(guard: QuotaGuard, models: Iterable[str]) -> None:
    policy = policy_of(guard)
    options, now = policy.own_options, policy.clock.now()
    for model in models if policy.budget or policy.tenant_budget else ():
        name, tier = split_tier(model_name(model))
        cost = prices.cost(
            Usage(0, 0), model=name, version=None, tier=tier, overrides=options.prices, at=now
        )
        if cost is None:
            raise ValueError(
                f"A Budget needs the price of {name}. "
                f'Pass prices={{"{name}": Price(input=…, output=…)}} to QuotaGuard.'
            )


def attributed(tenant: str | None, label: str | None) -> AbstractContextManager[None]:
    """Give the calls in this block a tenant and a label. `None` keeps that of the user's blocks."""
    if tenant is None and label is None:
        return nullcontext()
    return inside(Block(tenant=tenant, label=label))


def scopes_of(guard: QuotaGuard) -> Scopes:
    """Those through which Ctrl-C reaches a call of this guard that starts now."""
    return blocks.scopes_of(policy_of(guard).blocks)


def deadline_of(guard: QuotaGuard) -> float | None:
    return policy_of(guard).deadline


def has_caller_cap(guard: QuotaGuard) -> bool:
    """Whether a tenant's budget or a job's `max_cost` may stop a call that starts now."""
    policy = policy_of(guard)
    return bool(policy.tenant_budget) or any(block.account for block in policy.blocks)


def one_deadline(guard: QuotaGuard, start: float | None = None) -> AbstractContextManager[float]:
    """A block whose calls share one deadline. It yields a `start` with which to resume it."""
    return policy_of(guard).one_deadline(start)


def declared_tokens(guard: QuotaGuard, model: str) -> float | None:
    """Return the input tokens a minute that the user allows a model, with or without a tier."""
    declared, entry = policy_of(guard).options.limits, model_name(model)
    limits = declared.get(entry) or declared.get(plain_name(entry))
    return limits.tpm * limits.margin if limits and limits.tpm else None
