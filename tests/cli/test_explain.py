import json
import textwrap
from dataclasses import fields
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from gemini_quota import Diagnosis, Kind
from gemini_quota._cli import main
from gemini_quota._cli.explain import MAX_INPUT, MAX_LINES
from gemini_quota._ledger.midnight import pacific
from gemini_quota._report.advice import LACKS_CACHE, TOO_LARGE, cause
from gemini_quota._values.cases import Case
from tests.classify.payloads import (
    DAY,
    KEY,
    MINUTE,
    as_text,
    assert_matches,
    quota,
    recorded,
    rpc,
)

NOISE = "".join(
    f"2026-01-05 12:00:{n % 60:02} INFO [web] GET /orders/{n} HTTP/1.1 {404 if n % 7 else 500}\n"
    for n in range(600)
)
FRAMES = 'Traceback (most recent call last):\n  File "app.py", line 429, in ask\n    llm.invoke(\n'


def each_line(template):
    return lambda text: "\n".join(
        template.format(n=n % 60, line=line) for n, line in enumerate(text.splitlines())
    )


stamped = each_line("2026-01-05 12:10:{n:02},429 ERROR [worker-3] app.llm: {line}")
PASTES = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "coloured": each_line("\x1b[1;31m{line}\x1b[0m"),
    "stamped": stamped,
    "compose": each_line("web-1  | {line}"),
    "pytest": each_line("E       {line}"),
    "structured": lambda text: json.dumps({"level": "error", "event": text}),
    "traceback": lambda text: f"{FRAMES}app.errors.Failed: {text}\n",
    "after a request line": lambda text: f"127.0.0.1 asked for /favicon.ico, HTTP/1.1 404\n{text}",
    "long log": lambda text: f"{NOISE}{stamped(text)}\n{NOISE}",
}


def run(text, *options):
    return CliRunner().invoke(main, ["explain", *options], input=text)


def explained(text):
    result = run(text, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@recorded()
@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES)
def test_recorded_errors_are_explained_however_they_are_pasted(sample, paste):
    found = explained(paste(as_text(sample["body"])))
    assert_matches(sample, found["kind"], found["retry_after"])
    assert (found["model"], found["dimension"]) == (sample["model"], sample["dimension"])


@pytest.mark.parametrize("paste", PASTES.values(), ids=PASTES)
def test_the_surroundings_make_no_difference(paste):
    text = as_text(quota({MINUTE: 15}))
    assert explained(paste(text)) == explained(text)


@pytest.mark.parametrize("width", [60, 80, 120])
def test_lines_broken_by_a_terminal_are_rejoined(width):
    text = repr(quota({DAY: 20}))
    broken = "\n".join(text[start : start + width] for start in range(0, len(text), width))
    assert explained(broken)["quota_id"] == DAY


def test_a_wrapped_message_is_read_whole():
    message = quota({MINUTE: 0})["error"]["message"]
    found = explained(textwrap.fill(message, 90))
    assert (found["kind"], found["retry_after"]) == ("zero_quota", 12.5)


@pytest.mark.parametrize("earlier", [as_text(quota({DAY: 20})), as_text(quota({DAY: 20}))[:-90]])
def test_the_last_of_several_errors_is_explained(earlier):
    found = explained(f"{earlier}\n{as_text(rpc(503, 'Busy.'))}")
    assert (found["kind"], found["retry_after"]) == ("overloaded", None)


def test_a_later_bare_status_does_not_hide_the_error():
    bare = '12:00:01 INFO POST https://generativelanguage.googleapis.com "HTTP/1.1 429"'
    assert explained(f"{quota({DAY: 20})}\n{bare}")["kind"] == "daily_quota"
    assert explained(f"{NOISE}{bare}")["kind"] == "unknown_429"


@pytest.mark.parametrize(
    "text", ["", NOISE, f"{FRAMES}ValueError: row 429", "Error 404 Not Found", b"\x00\xff\xfe"]
)
def test_text_with_no_gemini_error_says_so(text):
    result = run(text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "No Gemini error found" in result.stderr
    assert json.loads(run(text, "--json").stdout)["kind"] == "other"


@pytest.mark.parametrize(("unit", "limit"), [("x", MAX_INPUT), ("x\n", MAX_LINES)])
def test_input_past_the_limit_is_refused_with_the_fix(unit, limit):
    result = run(unit * (limit + 1))
    assert result.exit_code == 1
    assert "tail -n" in result.stderr


def test_a_file_is_explained_in_words(tmp_path):
    path = tmp_path / "error.txt"
    path.write_text(as_text(quota({DAY: 250})))
    output = " ".join(run(None, str(path)).stdout.split())
    assert output.startswith("daily_quota: the daily quota (250 requests) is used up")
    for part in (DAY, "Only until the daily reset", "midnight Pacific", "Add a fallback model"):
        assert part in output


def test_json_holds_the_diagnosis_and_the_reset():
    before = datetime.now(UTC)
    found = explained(as_text(quota({DAY: 250}, delay=7_200)))
    assert set(found) >= {field.name for field in fields(Diagnosis)}
    assert (datetime.fromisoformat(found["resets_at"]) - before).total_seconds() > 7_198


def test_keys_and_escape_codes_never_reach_the_terminal():
    result = run(json.dumps(rpc(403, f"\x1b]0;title\x07\u202e No entry for {KEY}")))
    assert result.stdout.startswith("auth")
    assert KEY not in result.stdout
    assert result.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize("case", [Case.DECLARED_DAY, Case.BUDGET_DAY, Case.BUDGET_MONTH])
def test_a_limit_of_the_users_own_resets_at_midnight_pacific_and_is_not_blamed_on_google(case):
    text = f"gemini-9-pro: {cause(Diagnosis(Kind.DAILY_QUOTA, quota_id=case))} until then, in 3 h."
    found = explained(text)
    reset = datetime.fromisoformat(found["resets_at"]).astimezone(pacific())
    assert reset.hour == 0 and (reset.day == 1 or case != Case.BUDGET_MONTH)
    assert "your own" in found["waiting_helps"]
    output = run(text).stdout
    assert not any(words in output for words in ("Server's", "midnight UTC", "Raise the quota"))


@pytest.mark.parametrize("skip_reason", [TOO_LARGE, LACKS_CACHE])
def test_a_request_that_a_model_can_never_take_is_not_told_to_wait(skip_reason):
    found = explained(f"gemini-9-pro: {skip_reason.cause}. {skip_reason.advice}")
    assert (found["waiting_helps"], found["cause"], found["advice"]) == ("No.", *skip_reason)
