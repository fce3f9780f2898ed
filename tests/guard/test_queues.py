"""Who waits for a limit, and for how long."""

import asyncio
import time

import pytest

from benchmarks.direct import send
from gemini_quota import Limits
from gemini_quota.testing import Conditions, Failure, Quota
from tests.names import FLASH, LITE, PRO
from tests.traffic import lost, slowest

STEADY = {"*": Conditions(spread=0)}
ANSWER = 6.4
windows = pytest.mark.parametrize("sliding", [False, True], ids=["fixed", "sliding"])


def test_a_probe_that_is_not_refused_lets_the_queue_go_before_its_answer(project):
    project.gemini.conditions = {"*": Conditions(spread=0, startup=30)}
    project.gemini.quotas = {FLASH: Quota(rpm=10)}
    project.run(project.job(project.client(), calls=20, callers=20))
    second_minute = [request.time for request in project.gemini.answered[10:]]
    assert max(second_minute) - min(second_minute) < 2


def test_after_a_spend_window_the_queue_goes_a_few_at_a_time(project):
    project.gemini.conditions = STEADY
    project.gemini.script(Failure("spend_rate"))
    client = project.client(shrink=False)
    first, rest = project.run(project.call(client), project.chat(client, 40, every=0, after=1))
    assert not lost([first, *rest])
    sent = [request.time for request in project.gemini.answered]
    assert sum(moment < sent[0] + ANSWER for moment in sent) <= 10


@windows
def test_small_prompts_use_the_room_that_a_huge_one_cannot_and_it_gets_its_turn(project, sliding):
    project.gemini.conditions = STEADY
    project.gemini.quotas = {FLASH: Quota(tpm=25_000, sliding=sliding)}
    client = project.client()
    small, huge = project.run(
        project.chat(client, calls=150, every=1, tokens=50),
        project.chat(client, calls=6, every=20, tokens=10_000),
    )
    assert not lost(small + huge)
    assert slowest(small) < ANSWER + 2


def test_a_stream_of_small_prompts_does_not_starve_a_huge_one(project):
    client = project.client(limits={FLASH: Limits(tpm=25_000)}, max_wait=600)
    _, huge = project.run(
        project.chat(client, calls=200, every=1, tokens=500),
        project.call(client, tokens=20_000, after=30),
    )
    assert huge.seconds < 65


@windows
@pytest.mark.parametrize("calls", [50, 90])
def test_no_call_fails_while_a_later_model_could_serve_it(project, calls, sliding):
    project.gemini.conditions = STEADY
    project.gemini.quotas = {"*": Quota(rpm=10, sliding=sliding)}
    client = project.client([PRO, FLASH, LITE])
    assert not lost(project.run(project.job(client, calls, callers=calls)))


@windows
def test_the_default_wait_rides_out_two_full_minutes(project, sliding):
    project.gemini.conditions = STEADY
    project.gemini.quotas = {FLASH: Quota(rpm=10, sliding=sliding)}
    assert not lost(project.run(project.job(project.client(), calls=30, callers=30)))


def test_a_queue_goes_as_a_fixed_window_opens_however_its_traffic_was_spread(project):
    project.gemini.quotas = {FLASH: Quota(rpm=30)}
    project.run(project.chat(project.client(), calls=150, every=1.4))
    start = project.gemini.requests[0].time
    fourth_minute = [r.time - start for r in project.gemini.answered[90:120]]
    assert max(fourth_minute) < 180 + 5


@pytest.mark.parametrize("step", [-3_600, -30, 3_600])
def test_a_step_of_the_wall_clock_loses_nothing(project, monkeypatch, step):
    async def set_the_clock():
        await asyncio.sleep(70)
        monkeypatch.setattr(
            "gemini_quota._runtime.clock.Clock.now", lambda clock: time.time() + step * ours(clock)
        )

    def ours(clock):
        return clock is not project.gemini._gate.clock

    project.gemini._gate.clock = type(project.gemini._gate.clock)()
    project.gemini.conditions = STEADY
    project.gemini.quotas = {FLASH: Quota(rpm=10, sliding=True)}
    outcomes, _ = project.run(project.job(project.client(), 60, callers=8), set_the_clock())
    assert not lost(outcomes)
    assert project.now < 7 * 60


@windows
def test_beside_a_greedy_client_few_calls_are_lost_and_the_server_is_not_flooded(project, sliding):
    async def greedy():
        body = {"contents": [{"parts": [{"text": "Mine"}]}]}
        for _ in range(600):
            send(project.gemini, FLASH, body, stream=False).release()
            await asyncio.sleep(0.9)

    project.gemini.quotas = {FLASH: Quota(rpm=30, sliding=sliding)}
    outcomes, _ = project.run(project.chat(project.client(), 60, every=6), greedy())
    assert len(lost(outcomes)) <= 2
    assert sum(request.text != "Mine" for request in project.gemini.refused) <= 2 * 60
