"""With no limit in the way, the wrapper sends and returns what `GoogleGenAI` does."""

import asyncio
import base64
import copy
import inspect
import io

import pytest
from google.genai import types
from llama_index.core.base.llms.types import DocumentBlock, ImageBlock, TextBlock
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.types import PydanticProgramMode
from llama_index.llms.gemini_quota import QuotaAwareLLM
from llama_index.llms.google_genai import GoogleGenAI

from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import (
    ADD,
    CHATS,
    PREDICTIONS,
    PROMPT,
    City,
    call,
    collect,
    config,
    user,
)
from tests.names import FLASH, PRO, wire

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNgYGBgAAAABQABeqhXUAAAAABJRU5ErkJggg=="
)
OSLO = City(name="Oslo", country="Norway")


@pytest.fixture
def same(gemini, guard):
    """Use a stock model and a wrapper alike, compare their requests, and give both results."""

    def compare(use, model=PRO, **settings):
        results, sent = [], []
        for build in (GoogleGenAI, lambda *a, **k: QuotaAwareLLM(*a, guard=guard, **k)):
            llm = build(model, **settings)
            before = len(gemini.requests)
            results.append(use(llm))
            sent.append([(request.path, request.body) for request in gemini.requests[before:]])
        assert sent[0] == sent[1] != []
        return results

    return compare


def drained(result):
    """The stock model's sync streams cannot be read inside a loop."""
    return list(result) if inspect.isgenerator(result) else asyncio.run(collect(result))


def without_report(chunk):
    data = chunk.model_dump()
    data.get("additional_kwargs", {}).pop("gemini_quota", None)
    return data


@pytest.mark.parametrize("method", CHATS + PREDICTIONS)
def test_every_method_sends_and_returns_the_same(same, method):
    def use(llm):
        per_call = {"top_p": 0.5, "stop_sequences": ["END"]}
        return list(map(without_report, drained(call(llm, method, generation_config=per_call))))

    theirs, ours = same(use, temperature=0.2)
    assert ours == theirs != []


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model": "gemini-2.5-flash"},
        {"model": f"models/{FLASH}", "max_tokens": 9_000},
        {"system_prompt": "Be brief."},
        {"built_in_tool": types.Tool(google_search=types.GoogleSearch())},
        {
            "generation_config": types.GenerateContentConfig(
                seed=1, thinking_config={"thinking_level": "low"}
            )
        },
    ],
    ids=lambda settings: "+".join(settings) or "none",
)
def test_the_constructors_keywords_mean_the_same(same, settings):
    theirs, ours = same(lambda llm: llm.predict(PROMPT, name="Oslo"), **settings)
    assert ours == theirs


def test_a_generation_config_does_not_displace_the_other_keywords(gemini):
    llm = QuotaAwareLLM(PRO, temperature=0.2, max_tokens=9_000, generation_config={"seed": 1})
    llm.complete("Hello")
    assert config(gemini.requests[0]) == {"temperature": 0.2, "maxOutputTokens": 9_000, "seed": 1}


@pytest.mark.parametrize("choice", [{"tool_required": True}, {"tool_choice": "add"}])
def test_a_tool_can_be_forced(same, choice):
    def use(llm):
        return llm.get_tool_calls_from_response(llm.chat_with_tools([ADD], "Add", **choice))

    theirs, ours = same(use)
    assert ours == theirs
    assert [selection.tool_name for selection in ours] == ["add"]


def test_predict_and_call_runs_the_tool(same, gemini):
    gemini.reply = lambda _: Reply(tool_calls=[("add", {"a": 1, "b": 2})])
    assert same(lambda llm: llm.predict_and_call([ADD], "Add").response) == ["3", "3"]


@pytest.mark.parametrize("method", PREDICTIONS)
@pytest.mark.parametrize("mode", [PydanticProgramMode.FUNCTION, PydanticProgramMode.LLM])
def test_the_other_program_modes_give_the_same_after_a_fallback(gemini, guard, mode, method):
    as_call = Reply(tool_calls=[("City", OSLO.model_dump())])
    gemini.reply = lambda request: as_call if "tools" in request.body else OSLO.model_dump_json()
    # In these modes the stock model's async forms make sync calls, which fail in a loop.
    # Its stream in function mode yields only empty objects.
    model, plain = GoogleGenAI(PRO, pydantic_program_mode=mode), method.removeprefix("a")
    theirs = drained(call(model, PREDICTIONS[0] if mode is PydanticProgramMode.FUNCTION else plain))
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, pydantic_program_mode=mode)
    gemini.script(Failure("daily_quota"))

    ours = drained(call(llm, method))

    assert ours[-1].model_dump() == theirs[-1].model_dump()
    assert wire(gemini)[-2:] == [(PRO, "daily_quota"), (FLASH, None)]
    assert gemini.requests[-3].body == gemini.requests[-1].body


@pytest.mark.parametrize("method", ["chat", "achat", "stream_chat", "astream_chat", "complete"])
def test_as_structured_llm_works(same, gemini, method):
    gemini.reply = lambda _: OSLO.model_dump_json()
    assert (
        same(lambda llm: drained(call(llm.as_structured_llm(City), method))[-1].raw) == [OSLO] * 2
    )


def with_media():
    image = ImageBlock(image=io.BytesIO(PNG), image_mimetype="image/png")
    document = DocumentBlock(data=b"%PDF-1.4", document_mimetype="application/pdf")
    return ChatMessage(blocks=[TextBlock(text="What are these?"), image, document])


def test_media_is_sent_the_same(same, gemini):
    same(lambda llm: llm.chat([with_media()]))
    parts = gemini.requests[-1].body["contents"][0]["parts"]
    assert ["inlineData" in part for part in parts] == [False, True, True]


def test_a_chat_engine_holds_the_same_conversation(same):
    def use(llm):
        engine = SimpleChatEngine.from_defaults(llm=llm, system_prompt="Be brief.")
        engine.chat("One")
        engine.chat("Two")
        return engine.chat_history

    theirs, ours = same(use)
    assert ours == theirs


def test_an_answer_cut_by_the_users_own_cap_raises_as_it_does_in_stock(same):
    def use(llm):
        with pytest.raises(RuntimeError, match="MAX_TOKENS"):
            llm.complete("Hello")

    same(use, max_tokens=100)


@pytest.mark.parametrize("method", [name for name in CHATS + PREDICTIONS if name[0] != "a"])
async def test_sync_calls_work_inside_a_running_loop(gemini, llm, method):
    gemini.script(Failure("rate_limit", retry_after=5))
    assert await collect(call(llm, method))
    assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]


@pytest.mark.parametrize("method", ["chat", "astream_chat"])
async def test_a_retry_sends_the_same_body_and_leaves_the_messages_alone(gemini, llm, method):
    messages = [
        ChatMessage(role="system", content="Be brief."),
        ChatMessage(content="A document.", additional_kwargs={"source": "a"}),
        ChatMessage(content="Another.", additional_kwargs={"page": 2}),
        with_media(),
    ]
    settings = {"thinking_config": {"thinking_level": "low"}, "http_options": {"timeout": 90_000}}
    before = [message.model_dump() for message in messages[:3]], copy.deepcopy(settings)
    gemini.script(Failure("rate_limit"), Failure("overloaded"), Failure("daily_quota"))

    await collect(getattr(llm, method)(messages, generation_config=settings))

    assert [request.model for request in gemini.requests] == [PRO, PRO, PRO, FLASH]
    assert all(request.body == gemini.requests[0].body for request in gemini.requests)
    assert ([message.model_dump() for message in messages[:3]], settings) == before
    assert len(messages) == 4


def test_a_retry_with_tools_leaves_the_history_alone(gemini, llm):
    history = [user("Earlier.")]
    gemini.script(Failure("rate_limit"))
    llm.chat_with_tools([ADD], "Add", chat_history=history)
    assert gemini.requests[0].body == gemini.requests[1].body
    assert history == [user("Earlier.")]


@pytest.mark.parametrize("method", PREDICTIONS)
async def test_a_retried_prediction_keeps_its_llm_kwargs(gemini, llm, method):
    llm_kwargs = {"generation_config": {"seed": 7}}
    gemini.script(Failure("rate_limit"))
    await collect(getattr(llm, method)(City, PROMPT, llm_kwargs, name="Oslo"))
    assert gemini.requests[0].body == gemini.requests[1].body
    assert config(gemini.requests[1])["seed"] == 7
    assert llm_kwargs == {"generation_config": {"seed": 7}}


@pytest.mark.parametrize("method", CHATS)
async def test_a_response_says_once_what_happened(gemini, llm, method):
    gemini.script(Failure("daily_quota"))
    *earlier, last = await collect(call(llm, method))
    report = {"model": FLASH, "attempts": 2, "waited": 0, "shrunk": None, "tier": "standard"}
    report |= {"pool": llm.guard.status()[0].pool, "cost": pytest.approx(gemini.bill)}
    assert last.additional_kwargs["gemini_quota"] == report
    assert not any("gemini_quota" in chunk.additional_kwargs for chunk in earlier)
