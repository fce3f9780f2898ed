"""What a wrapper asks of its guard, apart from an answer."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from gemini_quota._call import drive
from gemini_quota._call.blocks import Block, inside
from gemini_quota._call.call import Call
from gemini_quota._call.exchange import Attempt, Exchange
from gemini_quota._call.reporter import free_report
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._ledger import prices
from gemini_quota._runtime.interrupt import Scopes
from gemini_quota._sdk.tier import plain_name, split_tier
from gemini_quota._values.price import Usage
from gemini_quota._values.route import Project, model_name


def adopt(guard: QuotaGuard, first: Project, models: Iterable[str] = ()) -> None:
    """Tell a guard of a wrapper that is being built, whose first model is of this account."""
    check_prices(guard, models)
    policy = policy_of(guard)
    policy.adopt(first)
    if policy.own_options.deadline:
        prices.load()  # Loading takes half a second, which the first call may not have.


def check_prices(guard: QuotaGuard, models: Iterable[str]) -> None:
    """Raise if the guard has a budget and one of these models, named with any tier, no price."""
    policy = policy_of(guard)
    options, now = policy.own_options, policy.clock.now()
    for model in models if options.budget or policy.tenant_budget else ():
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
    """Give the calls in this block a tenant and a label. `None` keeps that of the user's blocks.

    For a stream, create the generator in the block and read it outside.
    """
    if tenant is None and label is None:
        return nullcontext()
    return inside(Block(tenant=tenant, label=label))


def scopes_of(guard: QuotaGuard) -> Scopes:
    """Those through which Ctrl-C reaches a call of this guard that starts now."""
    return policy_of(guard).scopes


def has_deadline(guard: QuotaGuard) -> bool:
    return bool(policy_of(guard).deadline)


def one_deadline(guard: QuotaGuard, start: float | None = None) -> AbstractContextManager[float]:
    """A block whose calls share one deadline. It yields a `start` with which to resume it."""
    return policy_of(guard).one_deadline(start)


def declared_tokens(guard: QuotaGuard, model: str) -> float | None:
    """Return the input tokens a minute that the user allows a model, with or without a tier."""
    declared, entry = policy_of(guard).options.limits, model_name(model)
    limits = declared.get(entry) or declared.get(plain_name(entry))
    return limits.tpm * limits.margin if limits and limits.tpm else None


def servable(guard: QuotaGuard, exchange: Exchange[Any]) -> range:
    """Return the models whose cached answers will do: the one that would answer now, or better."""
    call = Call(policy_of(guard), exchange)
    return _up_to(drive.drive(call, call.destination(), _nothing), guard, exchange)


async def aservable(guard: QuotaGuard, exchange: Exchange[Any]) -> range:
    call = Call(policy_of(guard), exchange)
    return _up_to(await drive.adrive(call, call.destination(), _nothing), guard, exchange)


def cached_report(guard: QuotaGuard, exchange: Exchange[Any], index: int) -> dict[str, Any]:
    """Return the report of an answer that a framework's cache holds for this model."""
    return free_report(policy_of(guard), exchange, index)


def _up_to(destination: int | None, guard: QuotaGuard, exchange: Exchange[Any]) -> range:
    # Background work is a job that may be resumed, and must buy nothing twice.
    any_will_do = destination is None or policy_of(guard).options.priority == "background"
    return range(len(exchange.routes) if any_will_do else (destination or 0) + 1)


def _nothing(attempt: Attempt) -> NoReturn:
    raise AssertionError("Nothing is sent to find a destination.")
