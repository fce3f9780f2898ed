"""What becomes of rows when a row, a job or the Batch API fails."""

import asyncio
import itertools

import pytest
from google import genai

from gemini_quota import Kind, QuotaError, classify
from gemini_quota._batch import gatherer
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Failure, Quota
from langchain_gemini_quota import QuotaAwareChatModel
from tests.batch.rows import (
    ANSWERS,
    BATCH,
    FLASH,
    ROWS,
    paid_for,
    sizes,
    texts,
    tiers,
    when_submitted,
)

HOUR = 3_600


@pytest.fixture(params=["inline", "file"])
def either_way(request, gemini, monkeypatch):
    if request.param == "file":
        monkeypatch.setattr(gatherer, "_LARGEST_INLINE", 0)
    yield
    assert not gemini.batch.files


def methods(gemini):
    return [request.method for request in gemini.requests]


def test_a_passing_error_is_sent_again_and_another_raises_for_its_row(gemini, llm, either_way):
    gemini.script(Failure("overloaded"), Failure("bad_request"), Failure("unknown_429"))
    answers = llm.batch(ROWS, return_exceptions=True)

    assert classify(answers.pop(1)).kind is Kind.BAD_REQUEST
    assert texts(answers) == ANSWERS[:1] + ANSWERS[2:]
    assert sizes(gemini) == [12, 2]


def test_a_row_that_always_fails_is_given_up_and_closes_nothing(gemini, guard, llm):
    gemini.batch.seconds = 0
    gemini.outage(BATCH, kind="unknown_429")
    with pytest.raises(QuotaError) as raised:
        llm.invoke("Hello")

    assert (raised.value.diagnosis.kind, len(gemini.batch.jobs)) == (Kind.UNKNOWN_429, 16)
    report = QuotaAwareChatModel(model=FLASH, guard=guard).invoke("Hi").response_metadata
    assert report["gemini_quota"]["waited"] == 0


def test_a_job_that_fails_for_a_passing_reason_is_submitted_again(gemini, llm, either_way):
    gemini.batch.fail("job", Failure("overloaded"))
    assert texts(llm.batch(ROWS)) == ANSWERS
    assert sizes(gemini) == [12, 12]


def test_a_retired_model_goes_to_the_fallback_although_its_job_succeeds(gemini, guard):
    gemini.retire("gemini-2.0-flash")
    llm = QuotaAwareChatModel(models=["gemini-2.0-flash@batch", BATCH], guard=guard)
    assert texts(llm.batch(ROWS)) == ANSWERS
    assert [job.state for job in gemini.batch.jobs] == ["SUCCEEDED"] * 2


@pytest.mark.parametrize("reports_success", [False, True])
async def test_a_cancelled_job_raises_and_buys_nothing_at_full_price(
    gemini, clock, with_fallback, reports_success
):
    batch = await when_submitted(clock, gemini, with_fallback.abatch(ROWS, return_exceptions=True))
    gemini.batch.jobs[0].cancel(reports_success=reports_success)

    assert all(isinstance(e, QuotaError) and "cancelled" in str(e) for e in await batch)
    assert (gemini.bill, sizes(gemini)) == (0, [12])


async def test_a_deleted_job_raises(gemini, clock, llm):
    call = await when_submitted(clock, gemini, llm.ainvoke("Hello"))
    gemini.batch.jobs[0].deleted = True
    with pytest.raises(QuotaError, match="cancelled or deleted"):
        await call


async def test_an_expired_job_raises_or_goes_to_the_fallback(gemini, clock, llm, with_fallback):
    gemini.batch.seconds = 72 * HOUR
    calls = asyncio.gather(llm.ainvoke("a"), with_fallback.ainvoke("b"), return_exceptions=True)
    await when_submitted(clock, gemini, calls)
    clock.advance(48 * HOUR)

    error, answer = await calls
    assert isinstance(error, QuotaError)
    assert "expired" in str(error)
    assert (answer.text, tiers([answer])) == ("B", {"standard"})


@pytest.mark.parametrize("refusal", ["400", "bare 429", "zero quota"])
def test_a_free_key_raises_or_goes_to_the_fallback(gemini, llm, with_fallback, refusal):
    gemini.batch.paid = refusal != "400"
    if refusal == "bare 429":
        gemini.batch.enqueued_tokens = 0
    if refusal == "zero quota":
        gemini.batch.fail("create", *[Failure("zero_quota")] * 2)

    with pytest.raises(QuotaError, match=r"paid|billing"):
        llm.invoke("Hello")
    answers = with_fallback.batch(ROWS)
    assert (texts(answers), tiers(answers)) == (ANSWERS, {"standard"})


def test_a_near_deadline_skips_the_batch_tier(gemini, guard, with_fallback):
    with guard.options(deadline=60), guard.track() as events:
        assert tiers([with_fallback.invoke("Hello")]) == {"standard"}
    assert not gemini.batch.jobs
    assert "deadline is too near" in events[0].detail


def test_a_slow_job_is_cancelled_in_time_for_the_fallback(
    gemini, guard, clock, with_fallback, either_way
):
    gemini.batch.seconds = 10 * HOUR
    with guard.options(deadline=900):
        answers = with_fallback.batch(ROWS)

    assert (texts(answers), tiers(answers)) == (ANSWERS, {"standard"})
    assert [job.state for job in gemini.batch.jobs] == ["CANCELLED"]
    assert 500 < clock.elapsed <= 600


def test_a_job_that_outlasts_the_deadline_is_left_for_the_next_call(gemini, guard, llm):
    with guard.options(deadline=15), pytest.raises(QuotaError) as raised:
        llm.invoke("Hello")

    assert raised.value.diagnosis.kind is Kind.DEADLINE
    assert (llm.invoke("Hello").text, sizes(gemini)) == ("HELLO", [1])


def test_neither_a_timeout_nor_the_standard_limits_apply_to_rows(gemini, guard, clock):
    gemini.quotas[FLASH], gemini.batch.seconds = Quota(rpd=1), 1_000
    standard = QuotaAwareChatModel(model=FLASH, guard=guard)
    assert isinstance(
        standard.batch(["a", "b"], {"max_concurrency": 1}, return_exceptions=True)[1], QuotaError
    )

    llm = QuotaAwareChatModel(model=BATCH, guard=guard, timeout=30)
    assert (texts(llm.batch(ROWS)), sizes(gemini)) == (ANSWERS, [12])


def test_the_standard_tiers_spend_limit_does_not_reshape_a_row(gemini, guard, llm):
    gemini.batch.seconds = 0
    llm.invoke("Hello")
    gemini.script(Failure("spend_rate"))
    standard = QuotaAwareChatModel(model=FLASH, guard=guard).invoke("Hello")
    llm.invoke("Hello")

    before, _, after = gemini.answered
    assert standard.response_metadata["gemini_quota"]["shrunk"]
    assert after.body == before.body


@pytest.mark.parametrize(("action", "kind"), [("created", "network"), ("create", "overloaded")])
def test_a_creation_without_a_reply_ends_in_exactly_one_job(gemini, llm, either_way, action, kind):
    gemini.batch.fail(action, Failure(kind))
    gemini.batch.fail("list", Failure("overloaded"))
    assert (texts(llm.batch(ROWS)), sizes(gemini)) == (ANSWERS, [12])


def test_the_clients_own_retries_make_no_second_job(gemini, guard):
    retries = {"retry_options": {"attempts": 3, "initial_delay": 0.001}}
    client = quota_aware(genai.Client(http_options=retries), guard=guard)
    gemini.batch.fail("created", Failure("overloaded"))
    assert client.models.generate_content(model=BATCH, contents="Hello").text == "HELLO"
    assert sizes(gemini) == [1]


def test_polling_is_shared_backs_off_and_survives_errors(gemini, llm, either_way):
    gemini.batch.seconds = 600
    gemini.batch.fail("upload", Failure("overloaded"))
    gemini.batch.fail("get", Failure("network"), Failure("auth"), Failure(status=200, body="<"))
    gemini.batch.fail("download", Failure("overloaded"), Failure(status=200, body='{"key": "0'))
    assert (texts(llm.batch(ROWS)), sizes(gemini)) == (ANSWERS, [12])

    name = gemini.batch.jobs[0].name
    polls = [request.time for request in gemini.requests if request.path.endswith(name)]
    gaps = [round(later - earlier, 3) for earlier, later in itertools.pairwise(polls)]
    assert gaps == sorted(gaps)
    assert len(polls) < 25


def test_a_job_that_can_never_fit_is_split_and_a_full_queue_is_waited_out(gemini, llm, either_way):
    gemini.batch.enqueued_tokens = 550
    rows = [f"{number:02}" + " word" * 80 for number in range(20)]
    assert texts(llm.batch(rows)) == [row.upper() for row in rows]
    assert (sizes(gemini), paid_for(gemini)) == ([5] * 4, rows)


def test_another_programs_job_is_waited_out_without_splitting_ours(gemini, guard, clock, llm):
    gemini.batch.enqueued_tokens, gemini.batch.seconds = 100, HOUR
    config = {"http_options": {"api_version": "v1beta"}}
    llm.client.batches.create(model=FLASH, src=[{"contents": "word " * 75}], config=config)
    gemini.batch.seconds = 0
    with guard.track() as events:
        assert texts(llm.batch(ROWS)) == ANSWERS

    assert sizes(gemini) == [1, 12]
    assert any("the batch queue is full" in event.detail for event in events)


def test_a_row_that_can_never_fit_fails_alone(gemini, llm):
    gemini.batch.enqueued_tokens, gemini.batch.seconds = 100, 0
    huge, *answers = llm.batch(["word " * 1_000, *ROWS], return_exceptions=True)
    assert isinstance(huge, QuotaError)
    assert texts(answers) == ANSWERS


async def test_a_row_that_spoils_its_whole_job_is_found_and_fails_alone(gemini, llm):
    spoilt = llm.ainvoke("Hello", http_options={"extra_body": {"contents": 7}})
    error, answers = await asyncio.gather(spoilt, llm.abatch(ROWS), return_exceptions=True)

    assert classify(error).kind is Kind.BAD_REQUEST
    assert (texts(answers), paid_for(gemini)) == (ANSWERS, sorted(ROWS))


def test_a_job_of_rows_that_are_all_invalid_is_not_sent_row_by_row(gemini, llm):
    gemini.batch.fail("create", *[Failure("bad_request")] * 100)
    errors = llm.batch([f"row {number}" for number in range(32)], return_exceptions=True)

    assert {classify(error).kind for error in errors} == {Kind.BAD_REQUEST}
    assert methods(gemini).count("batchGenerateContent") < 16
