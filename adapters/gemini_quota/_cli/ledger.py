"""`gemini-quota status`, `reset` and `charge`: show and change what the ledger knows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby

import click

from gemini_quota._call import standing
from gemini_quota._cli.terminal import echo_json, heading, json_option, labelled
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._ledger import prices
from gemini_quota._pool.status import BudgetStatus, ModelStatus
from gemini_quota._report.advice import counted, dollars, duration
from gemini_quota._stores import ENVIRONMENT_VARIABLE, default_store
from gemini_quota._stores.sqlite import SqliteStore
from gemini_quota._stores.store import StoreError
from gemini_quota._values.price import Usage

_store_option = click.option(
    "--store",
    envvar=ENVIRONMENT_VARIABLE,
    show_envvar=True,
    metavar="URL",
    help="sqlite:///path or redis://host, as given to the guard. By default, the guard's own file.",
)
_pool_option = click.option("--pool", metavar="NAME", help="One pool, instead of all.")


@click.command()
@_store_option
@_pool_option
@click.option("--tenant", metavar="NAME", help="Show this tenant's spending and budgets.")
@json_option
def status(store: str | None, pool: str | None, tenant: str | None, as_json: bool) -> None:
    """Show which models are closed, the limits learned, the cost and what is left of budgets."""
    with _guard(store) as guard:
        statuses = guard.status(pool, tenant=tenant)
    if as_json:
        models = [asdict(status) | {"cost_today": _cost_today(status)} for status in statuses]
        echo_json({"models": models})
    elif statuses:
        pools = groupby(statuses, key=lambda status: status.pool)
        click.echo("\n\n".join(_as_text(list(models), tenant) for _, models in pools))
    else:
        click.echo("The ledger shows no model in use. If your guard names a store, pass --store.")


@click.command()
@_store_option
@_pool_option
@json_option
def reset(store: str | None, pool: str | None, as_json: bool) -> None:
    """Forget closures, learned limits and pressure, as after raising a quota.

    Today's request counts go too. The money spent is kept, so that budgets still hold.
    """
    with _guard(store) as guard:
        pools = sorted({status.pool for status in guard.status(pool)})
        guard.reset(pool)
    if as_json:
        echo_json({"pools": pools})
    else:
        click.echo(f"Reset {counted(len(pools), 'pool')}. The money spent is kept, for budgets.")


@click.command(context_settings={"ignore_unknown_options": True})  # "-5" is no option.
@click.argument("amount", metavar="DOLLARS", type=float)
@_store_option
@click.option("--pool", metavar="NAME", help="The pool that pays, if the store has several.")
@click.option("--tenant", metavar="NAME", help="Charge this tenant's account, and not the pool's.")
@json_option
def charge(
    amount: float, store: str | None, pool: str | None, tenant: str | None, as_json: bool
) -> None:
    """Book dollars that were spent elsewhere, or with a negative amount give a credit."""
    with _guard(store, pool) as guard:
        if pool and not guard.status(pool):
            raise ValueError(f"The store has no pool {pool}. `gemini-quota status` lists them.")
        payer = standing.charge(policy_of(guard), amount, tenant)
    if as_json:
        echo_json({"pool": payer, "dollars": amount})
    else:
        whose = f"pool {payer}" if tenant is None else f"the tenant {tenant} of pool {payer}"
        click.echo(f"{'Credited' if amount < 0 else 'Charged'} {dollars(abs(amount))} to {whose}.")


@contextmanager
def _guard(store: str | None, pool: str | None = None) -> Iterator[QuotaGuard]:
    if store == "memory://":
        raise click.UsageError(
            "A store in memory belongs to one process. Call the guard's own methods there."
        )
    try:
        if not store:
            default_store(required=True)  # Otherwise an empty store in memory would stand in.
        guard = QuotaGuard(store=store, pool=pool)
        opened = policy_of(guard).store
        if isinstance(opened, SqliteStore) and not opened.path.exists():
            raise StoreError(f"There is no file {opened.path}. An absolute path has four slashes.")
        yield guard
    except (OSError, ValueError, ModuleNotFoundError) as error:
        raise click.ClickException(str(error)) from error


def _as_text(models: list[ModelStatus], tenant: str | None) -> str:
    first = models[0]
    whose = "" if tenant is None else f", calls of the tenant {tenant}"
    pressure = f", under spend pressure (step {first.pressure})" if first.pressure else ""
    limit = first.spend_limit and f"{dollars(first.spend_limit)} in ten minutes, as learned"
    today, month = dollars(first.tenant_cost_today or 0), dollars(first.tenant_cost_month or 0)
    rows = [
        *((status.model, _state(status)) for status in models),
        ("Tenant's cost", None if tenant is None else f"{today} today, {month} this month"),
        ("Estimated cost" if tenant is None else "Pool's cost", _pool_cost(models)),
        ("Spend limit", limit or None),
        *((f"{each.scope.title()}'s budget", _budget(each)) for each in first.budgets),
    ]
    return f"{heading(f'Pool {first.pool}{whose}{pressure}')}\n{labelled(rows)}"


def _budget(budget: BudgetStatus) -> str:
    period = budget.period if budget.renews_at is None else f"the {budget.period}"
    text = f"{dollars(budget.left)} left of {dollars(budget.limit)} for {period}"
    if budget.renews_at:
        text += f", until {budget.renews_at.astimezone():%a %d %b %H:%M %Z}"
    return f"{text}. It has stopped calls." if budget.stopped else text


def _pool_cost(models: list[ModelStatus]) -> str | None:
    first = models[0]
    if not first.pool_cost_month + first.pool_cost_ten_minutes:
        return None
    unpriced = any(_cost_today(status) is None for status in models)
    return (
        f"{dollars(first.pool_cost_ten_minutes)} in ten minutes, "
        f"{dollars(first.pool_cost_today)} today, {dollars(first.pool_cost_month)} this month"
        + (", besides models without a price" if unpriced else "")
    )


def _state(status: ModelStatus) -> str:
    state = f"{status.state} ({status.kind})" if status.kind else status.state
    if back := status.reopens_at:
        left = duration((back - datetime.now(UTC)).total_seconds())
        state += f" until {back.astimezone():%a %H:%M %Z}, in {left}"
    learned = {
        "requests a minute": status.rpm,
        "input tokens a minute": status.tpm,
        "requests a day": status.rpd,
    }
    parts = [state, *(f"{limit:,} {unit}" for unit, limit in learned.items() if limit)]
    if status.requests_today or status.cost_today:
        cost = "no price" if _cost_today(status) is None else dollars(status.cost_today)
        parts.append(f"today {counted(status.requests_today, 'request')}, {cost}")
    return "; ".join(parts)


def _cost_today(status: ModelStatus) -> float | None:
    """Return `None` for a model without a price, whose calls the ledger counts as free."""
    if status.cost_today or not status.requests_today:
        return status.cost_today
    return prices.cost(
        Usage(0, 0), model=status.model, version=None, tier=None, overrides={}, at=time.time()
    )
