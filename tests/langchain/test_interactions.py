"""What is particular to the Interactions API. Tests that take `api` cover it too."""

import pytest

from gemini_quota import QuotaError
from gemini_quota.testing import Failure, Quota, Reply
from tests.langchain.parts import (
    CALLS_ADD,
    WAYS,
    add,
    ask,
    needs_interactions,
    one_a_day,
    report,
    stock,
    with_results,
)
from tests.names import FLASH, PRO, wire

pytestmark = needs_interactions


@pytest.fixture
def llm(chat):
    return chat(use_interactions_api=True)


@pytest.mark.parametrize("how", WAYS)
async def test_minute_is_waited_out_and_the_day_falls_back(gemini, llm, how):
    gemini.quotas[PRO] = Quota(rpm=1, rpd=2)
    answers = [report(await ask(llm, how)) for _ in range(4)]
    assert [answer["model"] for answer in answers] == [PRO, PRO, FLASH, FLASH]
    assert answers[1]["waited"] >= 60
    assert [request.kind for request in gemini.refused] == ["rate_limit", "daily_quota"]
    assert {request.method for request in gemini.requests} == {"interactions"}


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("kind", ["overloaded", "network", "unknown_429"])
async def test_each_attempt_is_one_request(gemini, llm, how, kind):
    gemini.script(*[Failure(kind)] * 2)
    assert report(await ask(llm, how))["attempts"] == len(gemini.requests) == 3


def test_stored_conversation_goes_on_with_the_fallback(gemini, chat):
    one_a_day(gemini)
    gemini.script(CALLS_ADD)
    llm = chat(use_previous_interaction_id=True, store=True).bind_tools([add])
    step = llm.invoke("Hello")
    llm.invoke(with_results(step))
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (FLASH, None)]
    previous = gemini.requests[2].body["previous_interaction_id"]
    assert previous == step.response_metadata["interaction_id"]


@pytest.mark.parametrize("interactions_first", [False, True])
def test_tool_loop_crosses_between_the_two_apis(gemini, chat, interactions_first):
    one_a_day(gemini)
    gemini.script(CALLS_ADD)
    first = stock(use_interactions_api=interactions_first)
    llm = chat(first, stock(FLASH, use_interactions_api=not interactions_first)).bind_tools([add])
    llm.invoke(with_results(llm.invoke("Hello")))
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (FLASH, None)]


@pytest.fixture(params=[False, True], ids=["interactions last", "interactions first"])
def mixed(request, chat):
    first = stock(use_interactions_api=request.param)
    return chat(first, stock(FLASH, use_interactions_api=not request.param))


@pytest.mark.parametrize("how", WAYS)
async def test_a_chain_of_both_apis_makes_one_call(gemini, guard, mixed, how):
    gemini.script(Failure("daily_quota"), "Hello there.")
    with guard.track() as events:
        answer = await ask(mixed, how)
    assert (answer.text, report(answer)["attempts"]) == ("Hello there.", 2)
    assert [event.type for event in events] == ["refusal", "fallback", "answer"]
    assert [each.method for each in gemini.requests].count("interactions") == 1


def test_the_other_api_never_restarts_a_stream_that_has_begun(gemini, mixed):
    gemini.script(Reply(tool_calls=CALLS_ADD.tool_calls, then=Failure("network")))
    with pytest.raises(QuotaError):
        list(mixed.bind_tools([add]).stream("Hello"))
    assert len(gemini.requests) == 1


def test_the_other_api_begins_a_long_answer_afresh(gemini, chat):
    gemini.script(Reply("One, ", finish_reason="CONTINUATION"), Failure("daily_quota"), "One, two.")
    assert chat(PRO, stock(FLASH, use_interactions_api=True)).invoke("Count").text == "One, two."


def test_a_text_model_of_the_other_api_never_answers_for_an_image_model(gemini, chat):
    gemini.script(Failure("daily_quota"))
    with pytest.raises(QuotaError):
        chat("gemini-3-pro-image", stock(FLASH, use_interactions_api=True)).invoke("Draw")
    assert len(gemini.requests) == 1
