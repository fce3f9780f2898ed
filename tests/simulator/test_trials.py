"""The benchmark's harness counts what happened."""

from dataclasses import replace

import pytest

from benchmarks import trial
from benchmarks.contenders import BARE_GUARD
from benchmarks.ideal import ideal_queue
from benchmarks.workload import FLASH, Traffic, Workload, at_once, every
from gemini_quota import QuotaGuard
from gemini_quota.testing import Conditions, Quota

TEN_SECONDS = Workload(
    key="test",
    name="",
    description="",
    traffic=(Traffic("chat", every(10, calls=6, tokens=20)),),
    conditions={"*": Conditions(spread=0, startup=8, thinking_tokens=0, answer_tokens=300)},
    ideal_answer=10,
)


def test_each_stream_is_scored_on_its_own():
    chat = Traffic("chat", every(10, calls=6, tokens=20), streamed=True, measured_from=20)
    job = Traffic("job", at_once(6, tokens=500), callers=2)
    result = trial.run(replace(TEN_SECONDS, traffic=(chat, job)), BARE_GUARD, seed=1)
    assert [(score.answers, score.lost) for score in result.scores] == [(4, 0), (6, 0)]
    assert [score.seconds for score in result.scores] == pytest.approx([10, 30], abs=0.01)
    assert (result.answered_by, result.shrunk, result.sent_twice) == ({FLASH: 12}, 0, 0)


def test_rival_uses_the_quota_and_is_not_scored():
    impatient = Traffic("chat", every(10, calls=2, tokens=20), guard=lambda: QuotaGuard(max_wait=0))
    rival = every(1, calls=9, tokens=20)
    workload = replace(TEN_SECONDS, traffic=(impatient,), quotas={FLASH: Quota(rpm=3)}, rival=rival)
    result = trial.run(workload, BARE_GUARD, seed=1)
    assert (result.scores[0].answers, result.lost, result.refused) == (1, 1, 1)


@pytest.mark.parametrize(("sliding", "finished"), [(False, 130), (True, 140)])
def test_ideal_queue_sends_as_soon_as_the_minute_has_room(sliding, finished):
    workload = replace(TEN_SECONDS, quotas={FLASH: Quota(rpm=2, sliding=sliding)})
    assert ideal_queue(workload, seed=1).scores[0].finished == finished
