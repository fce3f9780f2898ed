import asyncio

import pytest
from google import genai

from gemini_quota import Budget, Kind, QuotaError, QuotaGuard
from gemini_quota._values.cases import Case
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Conditions, Failure, FakeGemini, Quota, VirtualLoop
from langchain_gemini_quota import QuotaAwareEmbeddings
from tests.frameworks import Genai
from tests.names import EMBEDDING, FLASH


def until_refused(call):
    with pytest.raises(QuotaError) as raised:
        for _ in range(60):
            call()
    return raised.value


def test_max_cost_covers_every_guard_and_way_of_calling(framework, gemini, guard, clock):
    patient = framework(QuotaGuard.batch(clock=clock), [FLASH])
    embeddings = QuotaAwareEmbeddings(model=EMBEDDING, guard=guard)

    def step():
        patient.invoke("Hello " * 2_000)
        patient.stream("Hello")
        embeddings.embed_query("Hello " * 1_000)

    with guard.job(max_cost=0.05) as job:
        error = until_refused(step)
    assert (error.diagnosis.kind, error.diagnosis.quota_id) == (Kind.BUDGET, Case.JOB_COST)
    assert (clock.elapsed, error.retry_at) == (0, None)
    assert 0.04 <= gemini.bill <= 0.055
    assert (job.cost, job.done) == (pytest.approx(gemini.bill, rel=0.02), len(gemini.answered))
    patient.ask()


def test_a_call_counts_towards_each_job_that_it_is_in(app, guard):
    with guard.job(max_cost=0.05) as outer:
        with guard.job(max_cost=0.02) as first:
            until_refused(app.ask)
        with guard.job(max_cost=1) as second:
            until_refused(app.ask)
    assert first.cost <= 0.022 < second.cost
    assert first.cost + second.cost == pytest.approx(outer.cost)
    assert outer.cost <= 0.055


def test_calls_past_the_timeout_raise_without_a_request(framework, gemini, guard, clock):
    app = framework(guard, [FLASH])
    with guard.job(timeout=60), guard.job(timeout=600):
        app.ask()
        clock.advance(61)
        error = until_refused(app.ask)
    assert (error.diagnosis.kind, error.diagnosis.quota_id) == (Kind.DEADLINE, Case.JOB_TIMEOUT)
    assert len(gemini.requests) == 1


def test_no_wait_outlasts_the_timeout(app, gemini, guard, clock):
    gemini.script(Failure("rate_limit", retry_after=50))
    with guard.job(timeout=20):
        error = until_refused(app.ask)
    assert error.diagnosis.quota_id == Case.JOB_TIMEOUT
    assert clock.elapsed <= 20


@pytest.mark.parametrize("path", ["ainvoke", "astream"])
def test_the_timeout_ends_an_answer_under_way_and_sends_no_second_request(path):
    async def main():
        guard = QuotaGuard(store="memory://")
        with guard.job(timeout=30), pytest.raises(QuotaError) as raised:
            await getattr(Genai(guard, [FLASH]), path)("Hello")
        return raised.value, asyncio.get_running_loop().elapsed

    slow = Conditions(thinking_tokens=0, answer_tokens=2_000, tokens_per_second=20, spread=0)
    with (
        FakeGemini(conditions={"*": slow}) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        error, seconds = runner.run(main())
    assert (error.diagnosis.quota_id, len(gemini.requests)) == (Case.JOB_TIMEOUT, 1)
    assert 29 < seconds <= 30.1
    assert bool(error.partial) == (path == "astream")


def test_max_cost_refuses_a_model_without_a_price(gemini, guard):
    client = quota_aware(genai.Client(), guard=guard)
    with guard.job(max_cost=1), pytest.raises(ValueError, match="price of gemini-novel"):
        client.models.generate_content(model="gemini-novel", contents="Hello")
    assert gemini.requests == []


@pytest.mark.parametrize("option", ["budget", "tenant_budget"])
def test_a_budget_refuses_a_model_without_a_price_when_it_is_built(framework, gemini, option):
    guard = QuotaGuard(**{option: Budget(day=1)})
    with pytest.raises(ValueError, match="price of gemini-novel"):
        framework(guard, [FLASH, "gemini-novel@flex"])
    with pytest.raises(ValueError, match="price of novel-embedding"):
        QuotaAwareEmbeddings(model="novel-embedding", guard=guard)


@pytest.mark.parametrize(
    "options", [{"max_cost": -1}, {"timeout": "60"}, {"calls": [1]}, {"resume": True}]
)
def test_a_bad_option_is_named(guard, options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))} must be"):
        guard.job(**options).__enter__()


def test_progress_shows_answers_failures_dollars_and_the_forecast(app, gemini, guard, capsys):
    gemini.script(None, Failure("bad_request"))
    with guard.job(calls=1_000, progress=True) as job:
        app.ask()
        with pytest.raises(genai.errors.ClientError):
            app.ask()
    line = f"1/1,000 done, 1 failed, ${job.cost:.4f} of about ${999 * job.cost:.2f}, ends "
    assert line in capsys.readouterr().err


def test_progress_says_why_the_job_is_waiting(gemini, clock):
    from gemini_quota._job.progress import describe

    lines = []
    guard = QuotaGuard.batch(clock=clock, on_event=lambda _: lines.append(describe(job._tally)))
    gemini.quotas = {FLASH: Quota(rpd=1)}
    with guard.job() as job:
        Genai(guard, [FLASH]).ask_all(["One", "Two"], callers=1)
    assert any("1 held: the daily quota (1 request) is used up" in line for line in lines)
    assert "held" not in describe(job._tally)
