"""The benchmark's harness counts what happened."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from benchmarks import cache, trial
from benchmarks.contenders import BARE_GUARD, TUNED_LANGCHAIN
from benchmarks.ideal import ideal_queue
from benchmarks.result import Call, Score
from benchmarks.workload import FLASH, Traffic, Workload, at_once, every, starting
from gemini_quota import QuotaGuard, Shrink
from gemini_quota.testing import Conditions, Quota, Spend

TEN_SECONDS = Workload(
    key="test",
    name="",
    description="",
    traffic=(Traffic("chat", every(10, calls=6, tokens=20)),),
    conditions={"*": Conditions(spread=0, startup=8, thinking_tokens=0, answer_tokens=300)},
    ideal_answer=10,
)


def test_each_stream_is_scored_on_its_own():
    chat = Traffic("chat", every(10, calls=6, tokens=20), streamed=True)
    job = Traffic("job", at_once(6, tokens=500), callers=2)
    result = trial.run(replace(TEN_SECONDS, traffic=(chat, job)), BARE_GUARD, seed=1)
    assert [(score.answers, score.lost) for score in result.scores] == [(6, 0), (6, 0)]
    assert [score.seconds for score in result.scores] == pytest.approx([10, 30], abs=0.01)
    assert (result.answered_by, result.shrunk, result.sent_twice) == ({FLASH: 12}, 0, 0)


def test_rival_uses_the_quota_and_is_not_scored():
    impatient = Traffic("chat", every(10, calls=2, tokens=20), guard=lambda: QuotaGuard(max_wait=0))
    rival = every(1, calls=9, tokens=20)
    workload = replace(TEN_SECONDS, traffic=(impatient,), quotas={FLASH: Quota(rpm=3)}, rival=rival)
    result = trial.run(workload, BARE_GUARD, seed=1)
    assert (result.scores[0].answers, result.lost, result.refused) == (1, 1, 1)


def test_quota_used_covers_the_whole_minutes_of_the_job():
    job = Traffic("job", at_once(13, tokens=100), callers=1)
    workload = replace(
        TEN_SECONDS, traffic=(*TEN_SECONDS.traffic, job), quotas={FLASH: Quota(tpm=10_000)}
    )
    used = trial.run(workload, BARE_GUARD, seed=1).quota_used
    assert used == pytest.approx((6 * 20 + 12 * 100) / 20_000)


def test_quota_used_covers_the_busy_minutes():
    busy = Traffic("busy", starting(65, at_once(30, tokens=20)))
    traffic = (*TEN_SECONDS.traffic, busy)
    workload = replace(TEN_SECONDS, traffic=traffic, quotas={FLASH: Quota(rpm=50)}, busy=(60, 180))
    assert trial.run(workload, BARE_GUARD, seed=1).quota_used == 30 / 100


def test_later_calls_are_scored_beside_all_calls_and_not_in_their_place():
    calls = [Call(0, 50, answered=False), Call(10, 40, answered=True), Call(60, 62, answered=True)]
    score = Score.of(Traffic("chat", list, settled_after=60), calls)
    assert (score.lost, score.time) == (1, "p95 30.0 s (from minute 1: 0 lost, p95 2.00 s)")


def test_tenants_take_turns():
    events = []
    chat = replace(
        TEN_SECONDS.traffic[0], tenants=3, guard=lambda: QuotaGuard(on_event=events.append)
    )
    trial.run(replace(TEN_SECONDS, traffic=(chat,)), BARE_GUARD, seed=1)
    assert list(Counter(event.tenant for event in events).values()) == [2, 2, 2]


def test_stream_that_stalls_is_lost_midway_and_timed():
    chat = Traffic("chat", at_once(1, tokens=20), streamed=True)
    workload = replace(TEN_SECONDS, traffic=(chat,), conditions={"*": Conditions(stall=1)})
    [score] = trial.run(workload, BARE_GUARD, seed=1).scores
    assert (score.lost, score.lost_midway) == (1, 1)
    assert 10 < score.slowest_loss < trial.HORIZON


def test_bare_guard_sends_the_cut_prompt():
    cutting = partial(QuotaGuard, shrink=Shrink(documents="auto"))
    job = Traffic("job", at_once(3, tokens=40_000), callers=1, guard=cutting)
    workload = replace(TEN_SECONDS, traffic=(job,), spend=Spend(tokens=50_000, window=60))
    assert trial.run(workload, BARE_GUARD, seed=1).shrunk > 0


def test_run_that_is_refused_too_often_is_stopped():
    chat = Traffic("chat", every(20, calls=30, tokens=20))
    workload = replace(TEN_SECONDS, traffic=(chat,), quotas={FLASH: Quota(rpm=1)}, most_refusals=1)
    result = trial.run(workload, BARE_GUARD, seed=1)
    assert result.stopped
    assert result.scores[0].answers <= 2


def test_peers_result_is_reused_only_for_the_same_run(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_FOLDER", tmp_path)
    result = ideal_queue(replace(TEN_SECONDS, quotas={FLASH: Quota(rpm=2)}), seed=1)
    cache.save(TUNED_LANGCHAIN, TEN_SECONDS, 1, result)
    fewer = replace(TEN_SECONDS, traffic=(Traffic("chat", every(10, calls=5, tokens=20)),))
    assert cache.load(TUNED_LANGCHAIN, TEN_SECONDS, 1) == result
    for workload, seed in (TEN_SECONDS, 2), (fewer, 1), (replace(TEN_SECONDS, timeout=5), 1):
        assert cache.load(TUNED_LANGCHAIN, workload, seed) is None


@pytest.mark.parametrize(("sliding", "finished"), [(False, 130), (True, 140)])
def test_ideal_queue_sends_as_soon_as_the_minute_has_room(sliding, finished):
    workload = replace(TEN_SECONDS, quotas={FLASH: Quota(rpm=2, sliding=sliding)})
    assert ideal_queue(workload, seed=1).scores[0].finished == finished
