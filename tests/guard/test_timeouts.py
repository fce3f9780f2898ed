"""How long a request may be silent."""

import asyncio

import pytest

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._call.sizes import notes_on
from gemini_quota.testing import Conditions, FakeGemini, Reply, VirtualLoop
from tests.names import FLASH, LITE, PRO
from tests.traffic import share, slowest

HANGS = Conditions(hang=1)


def timeouts(gemini):
    return [(request.model, request.headers["x-server-timeout"]) for request in gemini.requests]


def test_silence_is_an_outage(app, framework, gemini):
    gemini.script(Reply(silence=30))
    assert app(settings=framework.timeout(1)).ask()["attempts"] >= 2


def test_a_request_has_five_minutes_unless_the_user_set_a_timeout(app, framework, gemini):
    app().ask()
    app(settings=framework.timeout(42)).ask()
    assert timeouts(gemini) == [(PRO, "300"), (PRO, "42")]


def test_a_call_gives_up_after_its_second_timeout(app, gemini):
    gemini.conditions = {"*": HANGS}
    with pytest.raises(QuotaError):
        app([PRO, FLASH, LITE]).ask()
    assert timeouts(gemini) == [(PRO, "300"), (FLASH, "1200")]


def test_a_model_that_has_fallen_silent_leaves_the_retry_to_the_next(app, gemini):
    llm = app()
    llm.ask()
    gemini.conditions = {PRO: HANGS}
    assert llm.ask()["model"] == FLASH


def test_a_model_that_answers_others_gets_the_retry_itself(project):
    project.gemini.conditions = {"*": Conditions(hang=0.1)}
    outcomes = project.run(project.chat(project.client([PRO, FLASH]), calls=30, every=1))
    assert slowest(outcomes) > 300
    assert share(outcomes, FLASH) == 0


def test_a_model_that_has_needed_longer_gets_it_from_then_on(app, gemini):
    gemini.conditions = {PRO: Conditions(startup=400)}
    llm = app([PRO])
    assert [llm.ask()["attempts"], llm.ask()["attempts"]] == [2, 1]
    assert timeouts(gemini) == [(PRO, "300"), (PRO, "1200"), (PRO, "1200")]


def test_gemini_4_has_twenty_minutes_also_behind_an_alias(app, gemini):
    gemini.aliases[PRO] = "gemini-4-argon"
    for model in ("gemini-4-argon", PRO, PRO):
        app([model]).ask()
    assert [seconds for _, seconds in timeouts(gemini)] == ["1200", "300", "1200"]


def test_a_new_process_knows_from_the_ledger_that_an_alias_is_gemini_4(app, gemini, tmp_path):
    gemini.aliases[PRO] = "gemini-4-argon"
    for _ in range(2):
        app([PRO], store=f"sqlite:///{tmp_path}/quota.db").ask()
        notes_on.cache_clear()
    assert [seconds for _, seconds in timeouts(gemini)] == ["300", "1200"]


def test_a_streams_deadline_is_the_thirty_minutes_that_vertex_allows(app, gemini):
    app().stream("Hello")
    asyncio.run(app().astream("Hello"))
    assert timeouts(gemini) == [(PRO, "1800")] * 2


def test_a_flowing_stream_is_never_cut(framework):
    with FakeGemini() as gemini, asyncio.Runner(loop_factory=VirtualLoop) as runner:
        gemini.conditions = {
            PRO: Conditions(spread=0, thinking_tokens=0, tokens_per_second=1, answer_tokens=400)
        }
        assert runner.run(framework(QuotaGuard(), [PRO]).astream("Hello"))
        assert runner.get_loop().elapsed > 400
    assert len(gemini.requests) == 1
