"""Batches beside live calls, and the requests of a day."""

import asyncio
import logging
from itertools import pairwise

import pytest

from gemini_quota import Limits, QuotaError, QuotaGuard
from gemini_quota.testing import Conditions, Failure, Quota
from tests.names import FLASH, PRO, long_prompt
from tests.traffic import lost, slowest

STEADY = {"*": Conditions(spread=0)}
ANSWER = 6.4


@pytest.mark.parametrize("sliding", [False, True])
@pytest.mark.parametrize("quota", [{"rpm": 60}, {"tpm": 18_000}], ids=str)
def test_a_batch_takes_what_chat_leaves(project, quota, sliding):
    project.gemini.conditions = STEADY
    project.gemini.quotas = {FLASH: Quota(**quota, sliding=sliding)}
    batch, chat = project.run(
        project.job(project.client(make=QuotaGuard.batch), calls=240, callers=100),
        project.chat(project.client(), calls=50, every=4, after=70),
    )
    assert not lost(batch + chat)
    assert slowest(chat) < ANSWER + 5
    assert max(call.began + call.seconds for call in batch) < 1.15 * 290


def test_a_batch_alone_is_spread_over_the_minute_at_full_speed(project):
    client = project.client(make=QuotaGuard.batch, limits={FLASH: Limits(rpm=60)})
    project.run(project.job(client, calls=180, callers=180))
    sent = [request.time for request in project.gemini.requests]
    assert max(later - earlier for earlier, later in pairwise(sent)) < 5
    assert sent[-1] - sent[0] < 182


def test_a_long_batch_beside_chat_tests_the_limit_and_never_floods_it_again(project):
    project.gemini.quotas = {FLASH: Quota(rpm=8)}
    project.run(
        project.job(project.client(make=QuotaGuard.batch), calls=250, callers=20),
        project.chat(project.client(), calls=90, every=30),
    )
    start = project.gemini.requests[0].time
    quarter_hours = project.now // 900
    assert 1 <= sum(r.time > start + 600 for r in project.gemini.refused) <= quarter_hours


def test_thousands_at_once_all_finish_and_the_log_shows_progress(project, caplog):
    project.gemini.quotas = {FLASH: Quota(rpm=100)}
    client = project.client(make=QuotaGuard.batch)
    assert not lost(project.run(project.job(client, calls=1_300, callers=1_300, tokens=5)))
    assert len(project.gemini.refused) < 550
    progress = [
        r for r in caplog.records if "in line" in r.message and r.levelno == logging.WARNING
    ]
    assert len(progress) == 2


def test_a_batch_never_shrinks_and_keywords_override_it(framework, gemini, clock):
    gemini.script(Failure("spend_rate"))
    assert framework(QuotaGuard.batch(clock=clock), [PRO]).ask(long_prompt())["shrunk"] is None
    gemini.script(Failure("daily_quota"))
    with pytest.raises(QuotaError):
        framework(QuotaGuard.batch(clock=clock, wait_for_reset=False), [PRO]).ask()


def test_a_batch_stops_at_its_margin_of_everybodys_requests_and_goes_on_after_the_reset(project):
    project.gemini.quotas = {FLASH: Quota(rpd=50)}
    project.run(project.chat(project.client(), calls=10, every=1))
    batch = project.client(make=QuotaGuard.batch, limits={FLASH: Limits(rpd=50, margin=0.8)})
    jobs, chat = project.run(
        project.job(batch, calls=45, callers=5),
        project.chat(project.client(), calls=10, every=3_600, after=60),
    )
    assert not lost(jobs + chat) and not project.gemini.refused
    assert sum(call.began + call.seconds < 3_600 for call in jobs) == 30


def test_the_error_tells_the_users_margin_from_googles_limit(app, gemini, clock):
    llm = app([PRO], limits={PRO: Limits(rpd=4, margin=0.5)})
    llm.ask_all("ab", 1)
    with pytest.raises(QuotaError, match=r"your own daily limit \(2 requests\)") as raised:
        llm.ask()
    assert f"{raised.value.retry_at:%d %H:%M}" == "06 08:00"
    assert len(gemini.requests) == 2


@pytest.mark.parametrize(("kind", "counted"), [("overloaded", 2), ("rate_limit", 1)])
def test_a_failed_request_counts_for_the_day_and_a_refused_one_does_not(
    app, gemini, guard, kind, counted
):
    gemini.script(Failure(kind, retry_after=1))
    app([PRO]).ask()
    assert [status.requests_today for status in guard.status()] == [counted]


def test_a_raised_limit_is_found_beside_chat(project):
    async def raise_it():
        await asyncio.sleep(120)
        project.gemini.quotas = {FLASH: Quota(rpm=1_000)}

    project.gemini.quotas = {FLASH: Quota(rpm=10)}
    batch, *_ = project.run(
        project.job(project.client(make=QuotaGuard.batch), calls=400, callers=20),
        project.chat(project.client(), calls=50, every=30),
        raise_it(),
    )
    assert max(call.began + call.seconds for call in batch) < 30 * 60
