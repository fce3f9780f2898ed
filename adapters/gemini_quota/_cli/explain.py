"""`gemini-quota explain`: what a pasted error means."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TextIO

import click

from gemini_quota._classify.log import last_error
from gemini_quota._classify.own import skip_reason_in
from gemini_quota._cli.terminal import TEXT_FILE, echo_json, heading, json_option, labelled
from gemini_quota._ledger.midnight import daily_reset, names_reset, next_midnight, pacific
from gemini_quota._ledger.window import Period
from gemini_quota._report.advice import advice, cause, duration, waiting
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind

# Input of this size is read in a few seconds.
MAX_INPUT = 5_000_000
MAX_LINES = 200_000

_OWN_PERIODS: dict[str | None, Period] = {
    **dict.fromkeys([Case.DECLARED_DAY, Case.BUDGET_DAY, Case.TENANT_DAY], Period.DAY),
    **dict.fromkeys([Case.BUDGET_MONTH, Case.TENANT_MONTH], Period.MONTH),
}


@click.command()
@click.argument("file", type=TEXT_FILE, default="-")
@json_option
def explain(file: TextIO, as_json: bool) -> None:
    """Say what a Gemini error means and what to do.

    FILE, or standard input, holds an error, a traceback or a log of up to 5 million characters.
    Of several errors, the last is explained. If there is none, the exit status is 1.
    """
    if file.isatty():
        click.echo("Paste the error, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", err=True)
    text = file.read(MAX_INPUT + 1)
    if len(text) > MAX_INPUT or text.count("\n") > MAX_LINES:
        raise click.ClickException(
            f"The input is longer than {MAX_INPUT:,} characters or {MAX_LINES:,} lines. "
            "Pass the part with the error, as in: tail -n 5000 app.log | gemini-quota explain"
        )
    diagnosis = last_error(text)
    now = time.time()
    if as_json:
        echo_json(_as_data(diagnosis or Diagnosis(Kind.OTHER), now))
    elif diagnosis:
        click.echo(_as_text(diagnosis, now))
    if diagnosis is None:
        raise click.ClickException(
            "No Gemini error found. Give the whole error or traceback, as UTF-8 text."
        )


def _as_data(diagnosis: Diagnosis, now: float) -> dict[str, object]:
    reset = _own_reset(diagnosis, now)
    if diagnosis.kind is Kind.DAILY_QUOTA:
        reset = reset or daily_reset(now, diagnosis.retry_after)
    return {**asdict(diagnosis), **_words(diagnosis), "resets_at": reset and _local(reset)}


def _as_text(diagnosis: Diagnosis, now: float) -> str:
    delay, words = diagnosis.retry_after, _words(diagnosis)
    rows = [
        ("Model", diagnosis.model),
        ("Evidence", diagnosis.evidence[:1].upper() + diagnosis.evidence[1:] + "."),
        ("Message", " ".join(diagnosis.message.split())),
        ("Server's delay", None if delay is None else duration(delay)),
        ("Waiting helps?", words["waiting_helps"]),
        ("Resets", _resets(diagnosis, now)),
        ("What to do", words["advice"]),
    ]
    return heading(f"{diagnosis.kind}: {words['cause']}") + f"\n\n{labelled(rows)}"


def _words(diagnosis: Diagnosis) -> dict[str, str]:
    if skip_reason := skip_reason_in(diagnosis):
        return {"cause": skip_reason.cause, "waiting_helps": "No.", "advice": skip_reason.advice}
    helps = waiting(diagnosis.kind)
    if diagnosis.quota_id in _OWN_PERIODS:
        helps = "Only until it resets. The limit is your own, not Google's."
    return {"cause": cause(diagnosis), "waiting_helps": helps, "advice": advice(diagnosis)}


def _own_reset(diagnosis: Diagnosis, now: float) -> float | None:
    return period.end(now) if (period := _OWN_PERIODS.get(diagnosis.quota_id)) else None


def _resets(diagnosis: Diagnosis, now: float) -> str | None:
    def when(moment: float, day: str = "%a") -> str:
        return f"{_local(moment):{day} %H:%M %Z}, in {duration(moment - now)}"

    if own := _own_reset(diagnosis, now):
        return f"{when(own, '%a %d %b')} (midnight Pacific)."
    if diagnosis.kind is not Kind.DAILY_QUOTA:
        return None
    if names_reset(delay := diagnosis.retry_after):
        return f"{when(daily_reset(now, delay))}, if the error has only just happened."
    return (
        f"{when(next_midnight(now, pacific()))} (midnight Pacific, as documented), "
        f"or {when(next_midnight(now, UTC))} (midnight UTC, as has been observed)."
    )


def _local(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC).astimezone()
