"""Refusal counts on the virtual clock. Real time is measured in the benchmarks."""

import asyncio
from collections import Counter

import pytest

from gemini_quota import Limits, QuotaError, QuotaGuard, Shrink
from gemini_quota._shrink.tokens import estimate
from gemini_quota.testing import Failure, Quota, Spend
from tests.frameworks import LangChain
from tests.names import FLASH, LITE, PRO, long_prompt


def prompts(count, tokens=0):
    return [f"{n} {'word' * tokens}" for n in range(count)]


def per_minute(gemini):
    start = gemini.requests[0].time
    counts = Counter(int(request.time - start) // 60 for request in gemini.answered)
    return [counts[minute] for minute in range(max(counts) + 1)]


@pytest.fixture
def one(gemini, clock):
    """For long runs, where the framework makes no difference."""
    return lambda **options: LangChain(QuotaGuard(clock=clock, **options), [FLASH])


@pytest.mark.parametrize("quota", [Quota(rpm=20), Quota(rpm=20, sliding=True, stated_rpm=18)])
def test_a_request_limit_is_hit_once(app, gemini, clock, quota):
    gemini.quotas[FLASH] = quota
    app([FLASH]).ask_all(prompts(60), 20)
    assert len(gemini.answered) == 60
    assert len(gemini.refused) <= 23
    assert clock.elapsed <= 126


def test_a_token_limit_is_hit_once(app, gemini, clock):
    gemini.quotas[FLASH] = Quota(tpm=250_000)
    app([FLASH]).ask_all(prompts(30, tokens=24_000), 10)
    assert len(gemini.refused) <= 13
    assert clock.elapsed <= 126


def test_an_early_test_finds_that_the_day_is_spent(app, gemini, clock):
    gemini.quotas.update({PRO: Quota(rpm=0), FLASH: Quota(rpm=15, rpd=30), LITE: Quota(rpm=15)})
    reports = app([PRO, FLASH, LITE]).ask_all(prompts(45), 10)
    assert Counter(report["model"] for report in reports) == {FLASH: 30, LITE: 15}
    assert len(gemini.refused) <= 30
    assert clock.elapsed <= 66


def test_shrinking_gets_through_a_spend_window_sooner(app, gemini, clock):
    gemini.spend = Spend(tokens=10 * (40_000 + 6 * 2_400), window=60)
    app(shrink=Shrink(documents="auto")).ask_all([f"{n} {long_prompt(810)}" for n in range(40)], 2)
    assert len(gemini.refused) <= 20
    assert clock.elapsed <= 160


def test_nothing_is_held_back_before_a_first_refusal(one, gemini, clock):
    one().ask_all(prompts(100), 8)
    assert (len(gemini.requests), clock.elapsed) == (100, 0)


@pytest.mark.parametrize("sliding", [False, True])
def test_half_an_hour_of_saturation_uses_the_quota_with_few_refusals(project, sliding):
    gemini = project.gemini
    gemini.quotas[FLASH] = Quota(rpm=20, sliding=sliding)
    project.run(project.job(project.client(), calls=604, callers=4))
    assert sum(per_minute(gemini)[:30]) >= 0.97 * 600
    assert len(gemini.refused) <= len(gemini.answered) / 50


def test_a_fixed_window_is_used_as_soon_as_it_opens(one, gemini, clock):
    clock.advance(45.5)
    gemini.quotas[FLASH] = Quota(rpm=10)
    one().ask_all(prompts(20), 4)
    assert clock.elapsed < 62


def test_a_raised_tier_is_found(project):
    gemini, client = project.gemini, project.client()
    gemini.quotas[FLASH] = Quota(rpm=20)
    project.run(project.job(client, calls=60, callers=4))
    gemini.quotas[FLASH] = Quota(rpm=120)
    project.run(project.job(client, calls=340, callers=4))
    assert max(per_minute(gemini)[:9]) >= 115


@pytest.mark.parametrize("sliding", [False, True])
def test_a_stranger_on_the_project_is_tolerated_and_its_share_taken_back(
    one, gemini, clock, sliding
):
    gemini.quotas[FLASH] = Quota(rpm=8, stated_rpm=20, sliding=sliding)
    llm = one(max_wait=300)
    llm.ask_all(prompts(80), 4)
    assert clock.elapsed <= 1.05 * 9 * 60
    assert len(gemini.refused) <= 14
    gemini.quotas[FLASH] = Quota(rpm=20, sliding=sliding)
    llm.ask_all(prompts(80), 4)
    assert max(per_minute(gemini)) >= 20


def test_a_limit_is_forgotten_when_nothing_confirms_it(one, gemini, clock, guard):
    gemini.quotas[FLASH] = Quota(rpm=2)
    one().ask_all(prompts(3), 1)
    assert [(status.state, status.rpm) for status in guard.status()] == [("paced", 2)]
    clock.advance(1800)
    assert [(status.state, status.rpm) for status in guard.status()] == [("open", None)]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [(Limits(rpm=10, margin=0.8), [8, 8, 4]), (Limits(tpm=10_500), [10, 10])],
)
def test_declared_limits_pace_from_the_first_call(app, gemini, limits, expected):
    gemini.quotas[FLASH] = Quota(rpm=10, tpm=10_500, sliding=True)
    app([FLASH], limits={f"models/{FLASH}": limits}).ask_all(prompts(20, tokens=1_000), 4)
    assert (per_minute(gemini), gemini.refused) == (expected, [])


def test_reported_usage_corrects_the_estimate(one, gemini):
    text = "я" * 3_000
    gemini.quotas[FLASH] = Quota(tpm=9_100, sliding=True)
    one(limits={FLASH: Limits(tpm=9_100)}).ask_all([text] * 12, 1)
    assert estimate(text) > 1.2 * gemini.answered[0].input_tokens
    assert (per_minute(gemini), gemini.refused) == ([6, 6], [])


async def test_waiters_go_in_arrival_order_and_a_large_one_does_not_starve(one, gemini):
    llm = one(limits={FLASH: Limits(tpm=10_000)}, max_wait=1_000)
    sizes = [6_000, 9_000, 2_000, 2_000, 9_000, 2_000]
    with llm.llm.guard.track() as events:
        tasks = []
        for n, size in enumerate(sizes):
            tasks.append(asyncio.create_task(llm.aask(f"{n} {'word' * size}")))
            while len(events) <= n:  # noqa: ASYNC110
                await asyncio.sleep(0)
        await asyncio.gather(*tasks)
    times = {int(request.text[0]): request.time for request in gemini.answered}
    assert [times[n] for n in range(len(sizes))] == sorted(times.values())


async def test_a_call_that_the_queue_would_keep_too_long_leaves_at_once(one, gemini):
    llm = one(limits={FLASH: Limits(rpm=2)}, max_wait=90)
    with llm.llm.guard.track() as events:
        outcomes = await asyncio.gather(*map(llm.aask, prompts(8)), return_exceptions=True)
    assert sum(isinstance(outcome, QuotaError) for outcome in outcomes) == 4
    assert sum(event.type == "wait" for event in events) == 2


def test_a_limit_of_unknown_size_does_not_strangle_later_calls(one, gemini):
    llm = one()
    unsized = Failure(
        status=429, body={"error": {"message": "Quota exceeded: requests per minute"}}
    )
    gemini.script(None, unsized, unsized)
    assert [llm.ask()["waited"] > 0 for _ in range(12)] == [False, True] + [False] * 10


def test_a_prompt_beyond_a_declared_limit_goes_to_the_next_model_unsent(app, gemini):
    llm = app(limits={PRO: Limits(tpm=10_000, margin=0.5)})
    assert [llm.ask("word" * tokens)["model"] for tokens in (20_000, 9_000)] == [FLASH, PRO]
    assert len(gemini.requests) == 2


def test_a_limit_of_unknown_size_is_soon_tested_again(one, gemini, clock):
    llm = one()
    body = {"error": {"message": "Quota exceeded: requests per minute"}}
    for _ in range(2):
        gemini.script(None, Failure(status=429, body=body))
        llm.ask_all("ab", 1)
        clock.advance(70)
    assert sum(llm.ask()["waited"] for _ in range(15)) < 130
