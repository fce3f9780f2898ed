"""`gemini-quota simulate`: the simulator, for an app in another process."""

import json
import time
from contextlib import ExitStack, suppress
from dataclasses import fields, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gemini_quota.testing import Request

_COUNT = click.IntRange(min=0)
_QUOTA, _FAULTS = "gemini-pro-latest:rpm=5,rpd=20", "overloaded=0.3,concurrency=30"


@click.command()
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="By default, any free one.")
@click.option("--rpm", type=_COUNT, help="Requests a minute, for each model.")
@click.option("--tpm", type=_COUNT, help="Input tokens a minute, for each model.")
@click.option("--rpd", type=_COUNT, help="Requests a day, for each model.")
@click.option("--sliding", is_flag=True, help="Count the last 60 seconds, not the clock's minute.")
@click.option(
    "--quota",
    "quotas",
    multiple=True,
    metavar="MODEL:LIMITS",
    help=f"One model's own limits, as in {_QUOTA}. Repeatable.",
)
@click.option("--spend", type=_COUNT, metavar="TOKENS", help="A rolling limit across all models.")
@click.option("--spend-dollars", type=click.FloatRange(min=0), help="The same limit, in dollars.")
@click.option(
    "--spend-window",
    type=click.FloatRange(min=1),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="The spend limit's window.",
)
@click.option(
    "--latency",
    type=click.FloatRange(min=0),
    default=0,
    metavar="SECONDS",
    help="Time taken by each answer.",
)
@click.option(
    "--conditions",
    is_flag=False,
    flag_value="",
    metavar="[FIELDS]",
    help=f"Production's latency, and any failures, as in {_FAULTS}.",
)
@click.option("--strict", is_flag=True, help="Refuse what current models refuse.")
@click.option("--seed", type=int, default=0, help="For the chances in --conditions.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def simulate(
    port: int,
    quotas: tuple[str, ...],
    spend: int | None,
    spend_dollars: float | None,
    spend_window: float,
    latency: float,
    conditions: str | None,
    strict: bool,
    seed: int,
    as_json: bool,
    **limits: Any,
) -> None:
    """Run a simulated Gemini on loopback until interrupted.

    Prints the variables that point an app at it, then a line for each request.
    """
    from gemini_quota.testing import Conditions, Quota, Spend
    from gemini_quota.testing._environment import variables
    from gemini_quota.testing._standalone import Standalone

    describe = _as_json if as_json else _as_line
    gemini = Standalone(lambda request: click.echo(describe(request)), port, seed)
    with ExitStack() as running, suppress(KeyboardInterrupt):
        try:
            gemini.quotas["*"] = usual = Quota(**limits)
            for model, _, own in (each.partition(":") for each in quotas):
                if not (model and own):
                    raise ValueError(f"--quota takes a model and its limits, as in {_QUOTA}.")
                gemini.quotas[model] = _with_settings(usual, own, "--quota", _QUOTA)
            amounts: dict[str, Any] = {"tokens": spend, "dollars": spend_dollars}
            if given := {unit: amount for unit, amount in amounts.items() if amount is not None}:
                gemini.spend = Spend(**given, window=spend_window)
            gemini.latency, gemini.strict = latency, strict
            if conditions is not None:
                gemini.conditions["*"] = _with_settings(
                    Conditions(), conditions, "--conditions", _FAULTS
                )
            running.enter_context(gemini)
        except ValueError as error:
            raise click.UsageError(str(error)) from None
        except OSError as error:
            raise click.ClickException(str(error.strerror)) from None

        environment = variables(gemini.url, gemini.api_key)
        if as_json:
            click.echo(json.dumps({"url": gemini.url, "env": environment}))
        else:
            click.echo("# A simulated Gemini. Ctrl-C stops it. In your app's shell, run:")
            for name, value in environment.items():
                click.echo(f"export {name}={value}" if value else f"unset {name}")
        while True:
            time.sleep(3_600)


def _with_settings(usual: Any, text: str, option: str, example: str) -> Any:
    pairs = (setting.partition("=") for setting in text.split(",") if setting.strip())
    try:
        return replace(usual, **{name.strip(): json.loads(v.lower()) for name, _, v in pairs})
    except (TypeError, json.JSONDecodeError):
        names = ", ".join(field.name for field in fields(usual))
        raise ValueError(f"{option} takes any of {names}, as in {example}; got {text!r}.") from None


def _as_json(request: "Request") -> str:
    names = ("model", "method", "status", "kind", "input_tokens", "output_tokens")
    moment = datetime.fromtimestamp(request.time, UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": moment, **{name: getattr(request, name) for name in names}})


def _as_line(request: "Request") -> str:
    moment = datetime.fromtimestamp(request.time, UTC).astimezone()
    outcome = request.kind or f"{request.input_tokens:,} tokens in, {request.output_tokens:,} out"
    outcome = "hangs" if request.hung else outcome
    return f"{moment:%H:%M:%S}  {request.status}  {request.model}  {request.method}  {outcome}"
