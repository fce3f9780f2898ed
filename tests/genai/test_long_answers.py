"""Gemini 4 gives a long answer in parts, each of which is a request."""

import inspect

import pytest

from gemini_quota import QuotaError
from gemini_quota.testing import Failure, Reply
from tests.frameworks import INSTALLED, Genai
from tests.names import FLASH, PRO, wire

ONE, TWO = (Reply(text, finish_reason="CONTINUATION") for text in ("One, ", "two, "))


@pytest.fixture(params=[Genai, *INSTALLED])
def app(request, gemini, guard):
    return request.param(guard, [PRO, FLASH])


@pytest.mark.parametrize("path", ["invoke", "ainvoke", "stream", "astream"])
async def test_a_refused_part_is_asked_for_again_and_nothing_is_bought_twice(
    app, gemini, guard, path
):
    gemini.script(ONE, Failure("overloaded"), TWO, "three.")
    with guard.track() as events:
        answer = getattr(app, path)("Count")
        answer = await answer if inspect.isawaitable(answer) else answer
    assert answer == "One, two, three."
    assert wire(gemini) == [(PRO, None), (PRO, "overloaded"), (PRO, None), (PRO, None)]
    assert gemini.requests[1].body == gemini.requests[2].body
    answers = [event for event in events if event.type == "answer"]
    assert [e.input_tokens for e in answers] == [r.input_tokens for r in gemini.answered]
    assert sum(event.cost for event in answers) == pytest.approx(gemini.bill)
    assert [event.kind for event in events if event.type == "refusal"] == ["overloaded"]


def test_where_a_fallback_begins_again_the_report_has_both_models_costs(app, gemini):
    gemini.script(ONE, Failure("daily_quota"), "One, two.")
    report = app.ask()
    assert (report["model"], report["attempts"]) == (FLASH, 3)
    assert report["cost"] == pytest.approx(gemini.bill)
    assert "continuationToken" not in str(gemini.requests[-1].body)


def test_a_stream_that_has_begun_stays_with_its_model(app, gemini):
    gemini.script(ONE, Failure("daily_quota"))
    with pytest.raises(QuotaError) as raised:
        app.stream("Count")
    assert raised.value.partial == "One, "
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota")]


def test_the_parts_of_an_answer_share_one_deadline(app, gemini, guard, clock):
    wait = Failure("rate_limit", retry_after=20.5)
    gemini.script(wait, ONE, wait, "One, two.")
    with guard.options(deadline=35, fallback_after=30):
        assert app.ask()["model"] == FLASH
    assert clock.elapsed < 35
