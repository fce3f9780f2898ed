"""`gemini-quota status` and `gemini-quota reset`: a shared store's ledger."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby

import click

from gemini_quota._cli.terminal import counted, dollars, echo_json, heading, json_option, labelled
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._ledger import prices
from gemini_quota._pool.status import ModelStatus
from gemini_quota._report.advice import duration
from gemini_quota._stores import ENVIRONMENT_VARIABLE
from gemini_quota._stores.sqlite import SqliteStore
from gemini_quota._stores.store import StoreError
from gemini_quota._values.price import Usage

_store_option = click.option(
    "--store",
    envvar=ENVIRONMENT_VARIABLE,
    show_envvar=True,
    metavar="URL",
    help="sqlite:///path or redis://host, as given to the guard.",
)
_pool_option = click.option("--pool", metavar="NAME", help="One pool, instead of all.")


@click.command()
@_store_option
@_pool_option
@json_option
def status(store: str | None, pool: str | None, as_json: bool) -> None:
    """Show which models are closed, until when, the limits learned and the estimated cost."""
    with _guard(store) as guard:
        statuses = guard.status(pool)
    if as_json:
        echo_json({"models": [_as_data(status) for status in statuses]})
    elif statuses:
        pools = groupby(statuses, key=lambda status: status.pool)
        click.echo("\n\n".join(_as_text(list(models)) for _, models in pools))
    else:
        click.echo("The store has heard of no model lately.")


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


@contextmanager
def _guard(store: str | None) -> Iterator[QuotaGuard]:
    if not store:
        raise click.UsageError(
            f"Name a store with --store or ${ENVIRONMENT_VARIABLE}. The default store is an "
            "application's own memory, which only its guard.status() and guard.reset() can reach."
        )
    try:
        guard = QuotaGuard(store=store)
        opened = policy_of(guard).store
        if isinstance(opened, SqliteStore) and not opened.path.exists():
            raise StoreError(f"There is no file {opened.path}. An absolute path has four slashes.")
        yield guard
    except (StoreError, ValueError, ModuleNotFoundError) as error:
        raise click.ClickException(str(error)) from error


def _as_data(status: ModelStatus) -> dict[str, object]:
    reopens_at = status.reopens_at and status.reopens_at.isoformat(timespec="seconds")
    return asdict(status) | {"reopens_at": reopens_at, "cost_today": _cost_today(status)}


def _as_text(models: list[ModelStatus]) -> str:
    first = models[0]
    pressure = f", under spend pressure (step {first.pressure})" if first.pressure else ""
    limit = first.spend_limit and f"{dollars(first.spend_limit)} in ten minutes, as learned"
    rows = [
        *((status.model, _state(status)) for status in models),
        ("Estimated cost", _pool_cost(models)),
        ("Spend limit", limit or None),
    ]
    return f"{heading(f'Pool {first.pool}{pressure}')}\n{labelled(rows)}"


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
    learned = ((status.rpm, "requests"), (status.tpm, "input tokens"))
    parts = [state, *(f"{limit:,} {unit} a minute" for limit, unit in learned if limit)]
    if status.requests_today or status.cost_today:
        cost = "no price" if _cost_today(status) is None else dollars(status.cost_today)
        parts.append(f"today {counted(status.requests_today, 'request')}, {cost}")
    return "; ".join(parts)


def _cost_today(status: ModelStatus) -> float | None:
    """`None` for a model without a price, which the store counts as nothing."""
    if status.cost_today or not status.requests_today:
        return status.cost_today
    return prices.cost(
        Usage(0, 0), model=status.model, version=None, tier=None, overrides={}, at=time.time()
    )
