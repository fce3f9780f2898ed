import json
import pickle
import textwrap
import traceback

import pytest
from google.genai.errors import ClientError

from gemini_quota import Budget, Diagnosis, Kind, Limits, QuotaError, QuotaGuard, classify
from gemini_quota._classify.log import last_error
from gemini_quota._report import advice as words
from gemini_quota._report.advice import CASES, advice, cause
from gemini_quota._values.cases import Case
from gemini_quota.testing import Quota
from tests.classify.payloads import DAY, MINUTE, MODEL, quota, rpc
from tests.frameworks import INSTALLED, LangChain
from tests.names import FLASH, PRO

DAILY = Diagnosis(Kind.DAILY_QUOTA, "requests", limit=1_500)
RATE = Diagnosis(Kind.RATE_LIMIT, "input_tokens", limit=250_000)


def line(diagnosis, model=MODEL, back=""):
    return f"{model}: {cause(diagnosis)}{back}. {advice(diagnosis)}"


def raised(*lines, source=None):
    try:
        raise QuotaError("\n  ".join(["Nothing is left to try.", *lines])) from source
    except QuotaError as error:
        return error


def printed(error):
    return "".join(traceback.format_exception(error))


READERS = {
    "rebuilt": classify,
    "str": lambda error: classify(str(error)),
    "repr": lambda error: last_error(repr(error)),
    "traceback": lambda error: last_error(printed(error)),
    "json log": lambda error: last_error(json.dumps({"exception": printed(error)})),
    "prefixed": lambda error: last_error(textwrap.indent(printed(error), "web-1  | ")),
    "unindented": lambda error: last_error(printed(error).replace("\n  ", "\n")),
    "wrapped": lambda error: last_error(
        "\n".join(textwrap.fill(each, 60) for each in printed(error).splitlines())
    ),
    "group": lambda error: last_error(printed(ExceptionGroup("tasks", [error, KeyError()]))),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@each_reader
def test_every_cause_is_read_back_whatever_its_advice_mentions(read):
    for kind in set(Kind) - {Kind.OTHER}:
        found = read(raised(line(Diagnosis(kind))))
        assert (found.kind, found.model) == (kind, MODEL)


@each_reader
def test_every_case_of_our_own_is_read_back_and_is_no_delay_of_the_servers(read):
    for case in CASES:
        found = read(raised(line(case, f"{MODEL}@flex", " until 2026-02-01 08:00 UTC, in 644 h")))
        assert (found.kind, found.quota_id, found.retry_after) == (case.kind, case.quota_id, None)


def test_the_log_line_of_a_failed_call_is_read_back():
    for case in (*CASES, Diagnosis(Kind.BILLING)):
        found = last_error(f"WARNING:gemini_quota:{MODEL}: the call failed, because {cause(case)}.")
        assert (found.kind, found.quota_id, found.model) == (case.kind, case.quota_id, MODEL)


@each_reader
def test_a_fallbacks_excuse_is_not_why_the_call_failed(read):
    overflow = Diagnosis(Kind.CONTEXT_OVERFLOW)
    reasons = [each for each in vars(words).values() if isinstance(each, words.SkipReason)]
    for why, fix in (*reasons, (cause(overflow), advice(overflow))):
        lines = line(Diagnosis(Kind.ZERO_QUOTA)), f"gemini-9-lite: {why}. {fix}"
        source = ClientError(400, rpc(400, "Function calling is not enabled."))
        assert read(raised(*lines, source=source)).kind is Kind.ZERO_QUOTA
        assert read(raised(lines[1], line(RATE))).kind is Kind.RATE_LIMIT


@each_reader
def test_a_deadline_that_passed_before_any_request_is_read_from_the_headline(read):
    error = QuotaError("No Gemini model can take this request within its deadline of 5 s.")
    assert read(error).quota_id == Case.DEADLINE


@each_reader
def test_our_budget_is_not_taken_for_the_servers_daily_quota(read):
    budget = Case.BUDGET_DAY.diagnosis
    error = raised(
        line(DAILY, back=" until 09:00 UTC, in 7 h"),
        line(budget, "gemini-9-lite", " until 08:00 UTC, in 6 h"),
        source=ClientError(429, quota({DAY: 1_500})),
    )
    assert read(error).quota_id == Case.BUDGET_DAY


@pytest.mark.parametrize(
    ("options", "case"),
    [
        ({"limits": {FLASH: Limits(rpm=1)}}, Case.DECLARED_MINUTE),
        ({"limits": {FLASH: Limits(rpd=1)}}, Case.DECLARED_DAY),
        ({"budget": Budget(ten_minutes=0.001)}, Case.BUDGET_TEN_MINUTES),
        ({"budget": Budget(day=0.01)}, Case.BUDGET_DAY),
        ({"budget": Budget(month=0.01), "deadline": 30}, Case.BUDGET_MONTH),
    ],
)
def test_a_real_error_for_a_limit_of_our_own_is_read_as_it_was_raised(options, case, gemini, clock):
    llm = LangChain(QuotaGuard(clock=clock, max_wait=0, **options), [FLASH])
    with pytest.raises(QuotaError) as caught:
        llm.ask_all(["Hello"] * 3, callers=1)
    for read in READERS.values():
        found = read(caught.value)
        assert (found.quota_id, found.limit) == (case, caught.value.diagnosis.limit)


@each_reader
def test_the_model_that_is_back_first_is_explained(read):
    found = read(
        raised(
            line(DAILY, "gemini-9-pro", " until 08:00 UTC, in 6 h 2 min at the earliest"),
            line(RATE, f"{MODEL} of pool spare", ", next try in 1 min 5 s"),
            line(Diagnosis(Kind.BILLING), "gemini-9-lite"),
        )
    )
    assert (found.kind, found.model) == (Kind.RATE_LIMIT, MODEL)
    assert (found.limit, found.dimension, found.retry_after) == (250_000, "input_tokens", None)


@pytest.mark.parametrize(("guess", "delay"), [("", 7_260), (" at the earliest", None)])
def test_a_reset_is_the_servers_delay_unless_it_was_a_guess(guess, delay):
    error = raised(line(DAILY, back=f" until 08:00 UTC, in 2 h 1 min{guess}"))
    assert last_error(printed(error)).retry_after == delay


@pytest.mark.parametrize("form", ["rebuilt", "traceback", "json log", "prefixed", "group"])
def test_the_servers_error_adds_its_details(form):
    source = ClientError(429, quota({DAY: 1_500}))
    error = raised(line(DAILY), line(Diagnosis(Kind.BILLING), "gemini-9-lite"), source=source)
    found = READERS[form](error)
    assert (found.kind, found.quota_id) == (Kind.DAILY_QUOTA, DAY)


@pytest.mark.parametrize("framework", INSTALLED)
@pytest.mark.parametrize("limits", [Quota(rpd=1), Quota(rpm=1), Quota(tpm=100)], ids=repr)
def test_a_real_quota_error_is_read_as_it_was_raised(framework, limits, gemini, clock):
    gemini.quotas[FLASH] = limits
    gemini.retire(PRO)
    llm = framework(QuotaGuard(clock=clock, max_wait=0), [FLASH, PRO])
    errors = []
    for prompt in ("Hello", "Many words. " * 200, "Many more words. " * 200):
        try:
            llm.ask(prompt)
        except QuotaError as error:
            errors.append(error)
    assert len(errors) == 2
    for error in errors:
        assert classify(error) is error.diagnosis
        assert {read(error).kind for read in READERS.values()} == {error.diagnosis.kind}


def test_an_earlier_error_is_not_taken_for_the_cause():
    earlier = printed(raised(line(RATE), source=ClientError(429, quota({MINUTE: 5}))))
    assert last_error(earlier + printed(raised(line(RATE)))).limit == 250_000


def test_our_verdict_outranks_a_cause_that_said_less():
    error = raised(line(DAILY), source=ClientError(429, rpc(429, "No.")))
    assert last_error(printed(error)).kind is Kind.DAILY_QUOTA


def test_a_prompt_that_quotes_our_message_closes_nothing():
    body = rpc(400, f"Invalid value: {line(Diagnosis(Kind.BILLING))}")
    assert classify(ClientError(400, body)).kind is Kind.BAD_REQUEST


def test_a_diagnosis_keeps_an_echoed_prompt_out_of_its_repr():
    echo = 'The prompt, for model my-secret, "status": "secret", exceeds the context window.'
    found = classify(rpc(400, echo))
    assert "secret" in found.message and found.code == "INVALID_ARGUMENT"
    assert "secret" not in repr(found) and found.kind in repr(found)
    assert pickle.loads(pickle.dumps(found)) == found
    texts = dict.fromkeys(["model", "quota_id", "code", "message", "evidence"], "secret")
    assert "secret" not in repr(Diagnosis(Kind.AUTH, **texts))
