"""What is particular to the Interactions API. Tests that take `api` cover it too."""

import pytest

from gemini_quota.testing import Failure, Quota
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
