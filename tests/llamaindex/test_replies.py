"""What is read from a 200: its cost, and whether it holds anything."""

from itertools import product

import pytest
from google.genai import Client
from llama_index.core.llms import AudioBlock, ChatMessage
from llama_index.core.prompts import ChatPromptTemplate
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota.testing import Failure, Quota, Reply
from tests.llamaindex.app import CHATS, PREDICTIONS, City, call, collect, forms, vertex
from tests.names import PRO, long_prompt, wire

METHODS = forms("complete") + PREDICTIONS
STREAMS = [method for method in METHODS if "stream" in method]
MALFORMED = Reply("", finish_reason="MALFORMED_FUNCTION_CALL")
NO_CHUNKS = Reply("", finish_reason=None)


def explained(error):
    return " ".join([str(error), *getattr(error, "__notes__", ())])


@pytest.mark.parametrize("method", CHATS + PREDICTIONS)
async def test_the_cost_is_the_simulators_bill(gemini, guard, llm, method):
    gemini.script(Failure("daily_quota"))
    with guard.track() as events:
        await collect(call(llm, method))
    assert events[-1].input_tokens == gemini.answered[0].input_tokens
    assert events[-1].cost == pytest.approx(gemini.bill, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", ["flex", "vertex", "priority overflow", "alias", "cached"])
async def test_the_cost_follows_what_served_the_request(gemini, guard, method, case):
    name, settings = f"{PRO}@flex", {}
    if case == "vertex":
        settings = {"vertexai_config": vertex()}
    elif case == "priority overflow":
        gemini.quotas[name := f"{PRO}@priority"] = Quota(rpm=0)
    elif case == "alias":
        gemini.aliases[name := "gemini-2.5-flash-lite"] = "gemini-3.8-flash"
    elif case == "cached":
        client = Client()
        cache = client.caches.create(model=(name := PRO), config={"contents": long_prompt()})
        settings = {"cached_content": cache.name}

    with guard.track() as events:
        await collect(call(QuotaAwareLLM(name, guard=guard, **settings), method))

    assert events[-1].cached_tokens == gemini.answered[-1].cached_tokens
    assert events[-1].cost == pytest.approx(gemini.answered[-1].cost, rel=0.01)


@pytest.mark.parametrize(
    ("method", "useless"),
    [*product(METHODS, [Reply(""), MALFORMED]), *product(STREAMS, [NO_CHUNKS])],
)
async def test_an_answer_with_nothing_in_it_is_asked_for_again(gemini, guard, llm, method, useless):
    gemini.script(useless, useless)
    with guard.track() as events:
        assert str((await collect(call(llm, method)))[-1])
    assert wire(gemini) == [(PRO, None)] * 3
    assert [event.type for event in events] == ["refusal", "refusal", "answer"]


@pytest.mark.parametrize("method", METHODS)
async def test_a_third_malformed_call_raises_and_all_are_paid_for(gemini, guard, llm, method):
    gemini.script(*[MALFORMED] * 3)
    with guard.track() as events, pytest.raises((RuntimeError, ValueError)) as caught:
        await collect(call(llm, method))
    assert "MALFORMED_FUNCTION_CALL" in explained(caught.value)
    assert wire(gemini) == [(PRO, None)] * 3
    assert (events[-1].type, events[-1].cost) == ("failure", pytest.approx(gemini.bill, rel=0.01))


@pytest.mark.parametrize("method", STREAMS)
async def test_a_third_stream_with_no_chunks_raises(gemini, llm, method):
    gemini.script(*[NO_CHUNKS] * 3)
    with pytest.raises(ValueError, match="no candidates"):
        await collect(call(llm, method))


@pytest.mark.parametrize("method", METHODS)
async def test_a_third_empty_answer_is_text_but_no_object(gemini, llm, method):
    gemini.script(*[Reply("")] * 3)
    if method in PREDICTIONS:
        with pytest.raises(ValueError):
            await collect(call(llm, method))
    else:
        *_, last = await collect(call(llm, method))
        assert (last.text, last.additional_kwargs["gemini_quota"]["attempts"]) == ("", 3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "blocked",
    [
        Reply(blocked="SAFETY"),
        Reply("", finish_reason="SAFETY"),
        Reply('{"name": "Half an', finish_reason="SAFETY"),
    ],
)
async def test_what_is_blocked_raises_at_once_and_says_why(gemini, guard, llm, method, blocked):
    gemini.script(blocked)
    with guard.track() as events, pytest.raises((RuntimeError, ValueError)) as caught:
        await collect(call(llm, method))
    assert "SAFETY" in explained(caught.value)
    assert wire(gemini) == [(PRO, None)]
    assert [(e.type, e.cost) for e in events] == [("failure", pytest.approx(gemini.bill, rel=0.01))]


@pytest.mark.parametrize("method", PREDICTIONS)
async def test_an_error_before_sending_is_not_taken_for_an_answer(gemini, guard, llm, method):
    prompt = ChatPromptTemplate([ChatMessage(blocks=[AudioBlock(audio=b"RIFF", format="wav")])])
    with guard.track() as events:
        with pytest.raises(ValueError, match="Unsupported content block"):
            await collect(getattr(llm, method)(City, prompt))
        with pytest.raises(ValueError, match="no_such_setting"):
            await collect(call(llm, method, generation_config={"no_such_setting": 1}))
    assert not gemini.requests
    assert not events


@pytest.mark.parametrize("method", forms("chat"))
async def test_silence_after_a_tools_result_is_an_answer(gemini, llm, method):
    gemini.script(Reply(tool_calls=[("add", {"a": 1, "b": 2})]), Reply(""))
    asked = call(llm, "chat_with_tools").message
    result = ChatMessage(
        "3", role="tool", additional_kwargs={"tool_call_id": asked.blocks[0].tool_call_id}
    )
    await collect(getattr(llm, method)([ChatMessage("Hello"), asked, result]))
    assert wire(gemini) == [(PRO, None)] * 2


@pytest.mark.parametrize("method", METHODS)
async def test_a_long_answers_first_part_is_bought_once(gemini, guard, method):
    llm = QuotaAwareLLM(PRO, guard=guard, cache=SimpleKVStore())
    first = Reply('{"name": "Oslo", ', finish_reason="CONTINUATION")
    gemini.script(first, Failure("overloaded"), '"country": "Norway"}')

    with guard.track() as events:
        answers = [(await collect(call(llm, method)))[-1] for _ in range(2)]

    assert all("Oslo" in str(answer) and "Norway" in str(answer) for answer in answers)
    assert [request.kind for request in gemini.requests] == [None, "overloaded", None]
    assert sum(event.cost or 0 for event in events) == pytest.approx(gemini.bill, rel=0.01)
