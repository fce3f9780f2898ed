import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from gemini_quota import QuotaGuard, Shrink
from gemini_quota.testing import Failure, Reply
from tests.langchain.parts import (
    CALLS_ADD,
    IMAGE,
    WAYS,
    City,
    add,
    ask,
    cap_of,
    press,
    report,
    thinking_of,
    with_results,
)
from tests.names import PRO, long_prompt, wire

OMITTED = "[... text omitted ...]"
CAP = 8_192
LONG_ANSWER = "word " * CAP


@pytest.fixture
def guard(clock):
    """The cuts that have to be asked for. tests/shrink has the defaults, in each integration."""
    return QuotaGuard(shrink=Shrink(history=True, documents="auto"), clock=clock)


@pytest.fixture
def pressed(gemini, chat, api):
    llm = chat(**api)
    press(gemini, llm)
    return llm


@pytest.mark.parametrize("how", WAYS)
async def test_spend_limit_brings_a_smaller_request_to_the_same_model(gemini, chat, api, how):
    gemini.script(Failure("spend_rate"))
    message = await ask(chat(**api), how, long_prompt())
    full, smaller = gemini.requests
    assert wire(gemini) == [(PRO, "spend_rate"), (PRO, None)]
    assert smaller.input_tokens < 0.6 * full.input_tokens
    assert (thinking_of(smaller), cap_of(smaller)) == ("low", None if smaller.stream else CAP)
    assert report(message)["shrunk"].keys() >= {"input_tokens", "thinking"}


def test_block_content_loses_only_passages_of_its_text(gemini, pressed):
    blocks = [IMAGE, {"type": "text", "text": long_prompt()}, "And briefly."]
    message = HumanMessage(blocks)
    before = message.model_copy(deep=True)
    pressed.invoke([message])
    (request,) = gemini.requests
    assert OMITTED in request.texts[0]
    assert request.text.endswith("Which paragraph matters?\nAnd briefly.")
    assert IMAGE["base64"] in str(request.body)
    assert message == before


def test_old_tool_loop_loses_its_long_text_and_the_active_one_stays(gemini, pressed):
    llm = pressed.bind_tools([add])
    gemini.script(CALLS_ADD, CALLS_ADD)
    old, active = with_results(llm.invoke("Hello")), with_results(llm.invoke("Hello"))
    old[0] = HumanMessage(long_prompt(600))
    active[-1].content = result = long_prompt(100)
    llm.invoke([SystemMessage("Be brief."), *old, AIMessage("Three."), *active])
    assert gemini.refused == []
    system, opening, *_, question, sent_result = gemini.requests[-1].texts
    assert (system, question) == ("Be brief.", "Hello")
    assert "omitted" in opening
    assert len(sent_result) >= len(result)


@pytest.mark.parametrize(
    "messages",
    [
        [("system", "Use only this context.\n\n{context}"), ("human", "{question}")],
        [("human", "Use only this context.\n\n{context}\n\nQuestion: {question}\nAnswer:")],
        [("human", "Use only this context.\nQuestion: {question}\nContext: {context}\nAnswer:")],
    ],
    ids=["in the system message", "question last", "question first"],
)
@pytest.mark.parametrize(
    "context", [long_prompt(), "配额每天重置" * 3_000 + "<|endoftext|>"], ids=["prose", "chinese"]
)
def test_rag_prompt_keeps_its_instructions_and_question(gemini, chat, clock, messages, context):
    gemini.script(Failure("spend_rate"))
    documents = True if messages[0][0] == "system" else "auto"
    guard = QuotaGuard(shrink=Shrink(documents=documents), clock=clock)
    chain = ChatPromptTemplate(messages) | chat(guard=guard)
    chain.invoke({"context": context, "question": "When is the reset?"})
    full, smaller = gemini.requests
    assert smaller.input_tokens < 0.65 * full.input_tokens
    for kept in "Use only this context.", "When is the reset?", OMITTED:
        assert kept in smaller.text


@pytest.fixture(params=["json_schema", "function_calling", "system text", "speech"])
def unsafe_to_cut(request, chat):
    """A model, and the texts of a call that a cut could make wrong."""
    match request.param:
        case "system text":
            return chat(), [SystemMessage(long_prompt()), HumanMessage("Hello")]
        case "speech":
            return chat(response_modalities=["AUDIO"]), [HumanMessage(long_prompt())]
    shot = [HumanMessage(long_prompt(100)), AIMessage('{"name": "Oslo", "population": 1}')]
    structured = chat().with_structured_output(City, method=request.param)
    return structured, [*shot, HumanMessage(long_prompt())]


async def test_what_is_unsafe_to_cut_is_sent_whole_and_the_log_says_once_how_to_allow_it(
    gemini, chat, unsafe_to_cut, caplog, monkeypatch
):
    llm, messages = unsafe_to_cut
    monkeypatch.setattr("gemini_quota._report.log._warned", {})  # It is once for the process.
    press(gemini, chat())
    llm.invoke(messages)
    await llm.ainvoke(messages)
    list(llm.stream(messages))
    assert [list(request.texts) for request in gemini.requests] == [[m.text for m in messages]] * 3
    assert caplog.text.count("documents=True") == 1


def test_documents_true_cuts_any_text(gemini, chat, guard, unsafe_to_cut):
    llm, messages = unsafe_to_cut
    press(gemini, chat())
    with guard.options(shrink=Shrink(documents=True)):
        llm.invoke(messages)
    assert OMITTED in gemini.requests[0].text


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("parser", [StrOutputParser(), JsonOutputParser()], ids=["str", "json"])
def test_a_parser_gets_the_whole_of_a_long_answer(gemini, pressed, parser, streamed):
    text = json.dumps([f"Item number {n} of the list" for n in range(1_500)])
    gemini.reply = lambda _: text
    chain = pressed | parser
    pieces = list(chain.stream("Hello")) if streamed else [chain.invoke("Hello")]
    assert ("".join(pieces) if isinstance(pieces[0], str) else json.dumps(pieces[-1])) == text


def test_by_default_a_summary_of_the_history_is_made_from_all_of_it(gemini, chat, clock):
    llm = chat(guard=QuotaGuard(clock=clock))
    facts = [f"Fact {n} is {n * 37}. {long_prompt(3, '')}" for n in range(60)]
    summarize = SummarizationMiddleware(
        llm, trigger=("messages", 10), keep=("messages", 1), trim_tokens_to_summarize=None
    )
    press(gemini, llm)
    create_agent(llm, middleware=[summarize]).invoke({"messages": [*facts, "And now?"]})
    assert all(fact.partition(".")[0] in gemini.requests[0].text for fact in facts)


def test_no_reference_points_at_a_tool_result_that_is_not_sent(gemini, chat, clock):
    llm, result = chat(guard=QuotaGuard(clock=clock)), long_prompt(100)
    press(gemini, llm)
    call = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "asked"}])
    orphan, answer = (ToolMessage(result, tool_call_id=id) for id in ("trimmed away", "asked"))
    llm.invoke([orphan, HumanMessage("Add."), call, answer])
    assert "Paragraph 50." in gemini.requests[0].text


@pytest.mark.parametrize("how", WAYS)
async def test_empty_answer_is_asked_for_again_without_our_cap(gemini, pressed, how):
    gemini.script(*[Reply("Found it.", thinking_tokens=CAP)] * 2)
    message = await ask(pressed, how)
    assert (message.text, message.response_metadata["finish_reason"]) == ("Found it.", "STOP")
    assert [cap_of(r) for r in gemini.requests] == (
        [None] if gemini.requests[0].stream else [CAP, None]
    )


@pytest.mark.parametrize("preamble", ["", "Adding."], ids=["alone", "after text"])
def test_cut_tool_call_is_asked_for_again_without_our_cap(gemini, pressed, preamble):
    gemini.script(*[Reply(preamble, tool_calls=[("add", {"a": LONG_ANSWER})])] * 2)
    assert pressed.bind_tools([add]).invoke("Hello").tool_calls
    assert [cap_of(request) for request in gemini.requests] == [CAP, None]


def test_cut_structured_output_is_asked_for_again_without_our_cap(gemini, pressed):
    city = City(name=LONG_ANSWER, population=1)
    gemini.script(*[city.model_dump_json()] * 2)
    assert pressed.with_structured_output(City).invoke("Hello") == city
    assert [cap_of(request) for request in gemini.requests] == [CAP, None]


def test_stream_that_could_not_be_asked_for_again_is_not_capped(gemini, pressed):
    list(pressed.with_structured_output(City).stream("Hello"))
    list(pressed.bind_tools([add]).stream("Hello"))
    assert [cap_of(request) for request in gemini.requests] == [None, None]


def test_users_own_cap_is_neither_raised_nor_blamed_on_us(gemini, pressed):
    gemini.script(LONG_ANSWER)
    message = pressed.invoke("Hello", max_output_tokens=1_000)
    assert [cap_of(request) for request in gemini.requests] == [1_000]
    assert message.response_metadata["finish_reason"] == "MAX_TOKENS"


@pytest.mark.parametrize(
    "per_call",
    [
        {"thinking_level": "high", "max_output_tokens": 6_000},
        {
            "generation_config": {
                "thinking_config": {"thinking_level": "high"},
                "max_output_tokens": 6_000,
            }
        },
    ],
)
def test_per_call_settings_are_lowered_too(gemini, pressed, per_call):
    pressed.invoke("Hello", **per_call)
    assert [(thinking_of(request), cap_of(request)) for request in gemini.requests] == [
        ("low", 3_000)
    ]


def test_thought_summaries_survive_lower_thinking(gemini, pressed):
    message = pressed.invoke("Hello", include_thoughts=True)
    assert "reasoning" in [block["type"] for block in message.content_blocks]
    assert thinking_of(gemini.requests[0]) == "low"
