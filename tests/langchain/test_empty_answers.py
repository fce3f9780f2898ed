"""A 200 with nothing in it, or with only a part."""

import pytest

from gemini_quota.testing import Failure, Reply
from tests.langchain.parts import CALLS_ADD, WAYS, add, ask, report, stock, with_results
from tests.names import PRO, wire

FAULTS = {
    "empty": Reply(""),
    "malformed": Reply("", finish_reason="MALFORMED_FUNCTION_CALL"),
}
BLOCKED = {"answer": Reply("", finish_reason="SAFETY"), "prompt": Reply(blocked="SAFETY")}


async def outcome(llm, how):
    """Its text and finish reason, or the kind of exception that a handler would name."""
    try:
        message = await ask(llm, how)
    except Exception as error:
        return next(kind for kind in type(error).__mro__ if "gemini_quota" not in kind.__module__)
    return message.text, message.response_metadata.get("finish_reason")


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("fault", FAULTS)
async def test_useless_answer_is_asked_for_again_and_reported(gemini, chat, guard, api, how, fault):
    gemini.script(FAULTS[fault], "Here.")
    with guard.track() as events:
        message = await ask(chat(**api), how)
    assert (message.text, report(message)["attempts"]) == ("Here.", 2)
    assert wire(gemini) == [(PRO, None)] * 2
    assert [event.type for event in events] == ["refusal", "answer"]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("reply", [*FAULTS, *BLOCKED])
async def test_in_the_end_the_result_is_the_stock_models(gemini, chat, api, how, reply):
    gemini.reply = lambda _: (FAULTS | BLOCKED)[reply]
    ours = await outcome(chat(**api), how)
    assert [request.model for request in gemini.requests] == [PRO] * (3 if reply in FAULTS else 1)
    assert ours == await outcome(stock(max_retries=1, **api), how)


@pytest.mark.parametrize("how", ["stream", "astream"])
async def test_stream_with_no_chunks_is_asked_for_again_and_then_raises_as_stock(gemini, chat, how):
    nothing = Reply("", finish_reason=None)
    gemini.script(nothing, "Here.", *[nothing] * 4)
    assert (await ask(chat(), how)).text == "Here."
    assert await outcome(chat(), how) is await outcome(stock(), how) is ValueError
    assert wire(gemini) == [(PRO, None)] * 6


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_reply_with_no_content_and_no_reason_is_asked_for_again(gemini, chat, how):
    gemini.script(Reply("", finish_reason=None), "Here.")
    assert (await ask(chat(), how)).text == "Here."


@pytest.mark.parametrize("how", WAYS)
async def test_empty_turn_after_a_tools_result_is_an_answer(gemini, chat, api, how):
    gemini.script(CALLS_ADD, Reply(""))
    llm = chat(**api).bind_tools([add])
    assert (await ask(llm, how, with_results(llm.invoke("Hello")))).text == ""
    assert len(gemini.requests) == 2


@pytest.mark.parametrize("how", WAYS)
async def test_long_answers_first_part_is_paid_for_once(gemini, chat, how):
    gemini.script(Reply("One", finish_reason="CONTINUATION"), Failure("overloaded"), "Two")
    message = await ask(chat("gemini-4-pro"), how)
    assert message.text == "OneTwo"
    assert [request.kind for request in gemini.requests] == [None, "overloaded", None]
    assert report(message)["attempts"] == 3


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("thoughts", [False, True])
@pytest.mark.parametrize("reply", [*FAULTS, *BLOCKED])
async def test_useless_answer_that_is_returned_is_marked_and_logged(
    gemini, chat, guard, caplog, how, thoughts, reply
):
    gemini.reply = lambda _: (FAULTS | BLOCKED)[reply]
    with guard.track() as events:
        await ask(chat(include_thoughts=thoughts), how)
    assert (events[-1].type, events[-1].code) == ("answer", "unusable")
    assert events[-1].detail in caplog.text


def test_thoughts_alone_are_an_empty_answer(gemini, chat):
    gemini.script(FAULTS["empty"], "Here.")
    assert chat(include_thoughts=True).invoke("Hello").text == "Here."
