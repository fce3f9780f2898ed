"""`gemini-quota status` and `gemini-quota reset`: a shared store's ledger."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby

import click

from gemini_quota._cli.terminal import echo_json, heading, json_option, labelled
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._pool.status import ModelStatus
from gemini_quota._report.advice import duration
from gemini_quota._stores import ENVIRONMENT_VARIABLE
from gemini_quota._stores.sqlite import SqliteStore
from gemini_quota._stores.store import StoreError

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
    """Show which models are closed, until when, and the limits learned."""
    with _guard(store) as guard:
        statuses = guard.status(pool)
    if as_json:
        echo_json({"models": [_as_data(status) for status in statuses]})
    elif statuses:
        pools = groupby(statuses, key=lambda status: (status.pool, status.pressure))
        click.echo("\n\n".join(_as_text(*key, list(models)) for key, models in pools))
    else:
        click.echo("The store has heard of no model lately.")


@click.command()
@_store_option
@_pool_option
@json_option
def reset(store: str | None, pool: str | None, as_json: bool) -> None:
    """Forget closures, learned limits and pressure, as after raising a quota."""
    with _guard(store) as guard:
        pools = sorted({status.pool for status in guard.status(pool)})
        guard.reset(pool)
    if as_json:
        echo_json({"pools": pools})
    else:
        click.echo(f"Reset {len(pools)} {'pool' if len(pools) == 1 else 'pools'}.")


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
    return asdict(status) | {"reopens_at": reopens_at}


def _as_text(pool: str, pressure: int, models: list[ModelStatus]) -> str:
    title = f"Pool {pool}" + (f", under spend pressure (step {pressure})" if pressure else "")
    return f"{heading(title)}\n{labelled((status.model, _state(status)) for status in models)}"


def _state(status: ModelStatus) -> str:
    state = f"{status.state} ({status.kind})" if status.kind else status.state
    if back := status.reopens_at:
        left = duration((back - datetime.now(UTC)).total_seconds())
        state += f" until {back.astimezone():%a %H:%M %Z}, in {left}"
    learned = ((status.rpm, "requests"), (status.tpm, "input tokens"))
    return "; ".join([state, *(f"{limit:,} {unit} a minute" for limit, unit in learned if limit)])
