import datetime
import threading
from typing import Literal

import pytest
from google.genai import types
from google.genai.errors import APIError
from pydantic import BaseModel, Field

from gemini_quota.testing import Failure, Quota, Reply
from tests.simulator.calls import ADD, FLASH, PRO, ask, refusal, stream


class Line(BaseModel):
    unit: Literal["kg", "g"]
    amount: int = Field(ge=10, le=20)


class Order(BaseModel):
    code: str = Field(min_length=12)
    due: datetime.date
    lines: list[Line] = Field(min_length=2)
    note: str | None


class Tree(BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


def test_scripts_run_in_order_with_a_models_own_first(gemini, client):
    gemini.script("any 1", "any 2")
    gemini.script("flash", model=FLASH)
    gemini.reply = lambda request: request.text.upper()
    texts = [ask(client, model=model).text for model in (FLASH, PRO, FLASH, PRO)]
    assert texts == ["flash", "any 1", "any 2", "HELLO"]


def test_request_refused_by_a_limit_leaves_the_script_alone(gemini, client):
    gemini.quotas[PRO] = Quota(rpd=0)
    gemini.script("kept")
    refusal(client)
    assert ask(client, model=FLASH).text == "kept"


def test_mistake_in_the_reply_function_is_named_and_not_retryable(gemini, client):
    gemini.reply = lambda request: 1 / 0
    error = refusal(client)
    assert error.code == 400
    assert "ZeroDivisionError" in error.message


def test_log_holds_what_was_sent_and_what_it_cost(gemini, client, clock):
    usage = ask(client, "Question", system_instruction="Rule").usage_metadata
    [request] = gemini.requests
    assert (request.time, request.model, request.method) == (clock.now(), PRO, "generateContent")
    assert (request.text, request.key) == ("Rule\nQuestion", gemini.api_key)
    assert request.input_tokens == usage.prompt_token_count == 3
    assert request.output_tokens == usage.candidates_token_count + usage.thoughts_token_count
    assert gemini.api_key not in repr(request)


def test_lookups_are_logged_but_are_neither_limited_nor_answers(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=0)
    assert client.models.get(model=PRO).input_token_limit == 1_048_576
    assert client.models.count_tokens(model=PRO, contents="word" * 5).total_tokens == 5
    assert [request.method for request in gemini.requests] == ["get", "countTokens"]
    assert gemini.answered == gemini.refused == []


@pytest.mark.parametrize(
    ("contents", "tokens"),
    [
        ("配额用完了", 5),
        ("配额 used", 4),
        (types.Part.from_bytes(data=b"x", mime_type="image/png"), 258),
    ],
)
def test_chinese_and_media_are_counted_by_their_own_rules(client, contents, tokens):
    assert ask(client, contents).usage_metadata.prompt_token_count == tokens


@pytest.mark.parametrize(
    "config",
    [{"response_schema": Order}, {"response_json_schema": Order.model_json_schema()}],
    ids=["openapi", "json_schema"],
)
def test_default_answer_satisfies_the_schema(client, config):
    answer = ask(client, response_mime_type="application/json", **config)
    assert len(Order.model_validate_json(answer.text).lines) == 2


def test_default_answer_to_a_recursive_schema_ends(client):
    schema = Tree.model_json_schema()
    answer = ask(client, response_mime_type="application/json", response_json_schema=schema)
    assert Tree.model_validate_json(answer.text).children


def test_default_answer_calls_a_tool_only_when_forced(client):
    tools = [{"function_declarations": [{"name": "other"}, ADD]}]
    forced = {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["add"]}}
    assert not ask(client, tools=tools).function_calls
    [call] = ask(client, tools=tools, tool_config=forced).function_calls
    assert (call.name, call.args) == ("add", {"a": 1})


@pytest.mark.parametrize(
    ("thinking", "tokens"),
    [
        ({}, 2_400),
        ({"thinking_level": "low"}, 300),
        ({"thinking_level": "minimal"}, None),
        ({"thinking_budget": 128}, 128),
        ({"thinking_budget": -1}, 2_400),
    ],
)
def test_thinking_follows_the_level_or_budget(client, thinking, tokens):
    answer = ask(client, model=FLASH, thinking_config=thinking)
    assert answer.usage_metadata.thoughts_token_count == tokens


@pytest.mark.parametrize(
    ("cap", "text", "reason"),
    [(2_048, "", "MAX_TOKENS"), (2_402, "wordword", "MAX_TOKENS"), (2_403, "word" * 3, "STOP")],
)
def test_thinking_counts_against_the_output_cap(gemini, client, cap, text, reason):
    gemini.reply = lambda request: "word" * 3
    for chunks in [ask(client, max_output_tokens=cap)], list(stream(client, max_output_tokens=cap)):
        assert "".join(chunk.text or "" for chunk in chunks) == text
        assert chunks[-1].candidates[0].finish_reason == reason


def test_thoughts_are_shown_on_request(gemini, client):
    gemini.reply = lambda request: Reply("Yes.", thoughts="Hmm.")
    assert [part.text for part in ask(client).parts] == ["Yes."]
    parts = ask(client, thinking_config={"include_thoughts": True}).parts
    assert [(part.text, part.thought) for part in parts] == [("Hmm.", True), ("Yes.", None)]


def test_stop_sequence_ends_the_text(gemini, client):
    gemini.script("one, two")
    assert ask(client, stop_sequences=[","]).text == "one"


async def test_stream_comes_in_chunks_and_only_the_last_finishes(gemini, client):
    gemini.script("aabbcc")
    chunks = await client.aio.models.generate_content_stream(model=PRO, contents="Hello")
    seen = [(chunk.text, chunk.candidates[0].finish_reason) async for chunk in chunks]
    await client.aio.aclose()
    assert seen == [("aa", None), ("bb", None), ("cc", "STOP")]


def test_held_stream_delivers_its_first_chunk_before_the_rest(gemini, client):
    release = threading.Event()
    gemini.script(Reply("aabbcc", hold=release))
    chunks = stream(client)
    assert next(chunks).text == "aa"
    release.set()
    assert [chunk.text for chunk in chunks] == ["bb", "cc"]


@pytest.mark.parametrize("text", ["", "Partly"])
def test_stream_can_fail_inside_its_200(gemini, client, text):
    gemini.script(Reply(text, then=Failure("overloaded")))
    seen = []
    with pytest.raises(APIError, match="503"):
        seen.extend(chunk.text for chunk in stream(client))
    assert "".join(seen) == text
    assert [(r.status, r.kind) for r in gemini.refused] == [(200, "overloaded")]


def test_stream_can_lose_its_connection(gemini, client):
    gemini.script(Reply("a", then=Failure("network")))
    chunks = stream(client)
    assert next(chunks).text == "a"
    with pytest.raises(Exception, match="incomplete chunked read"):
        next(chunks)


def test_stream_can_end_without_a_finish_reason(gemini, client):
    gemini.script(Reply("aabbcc", finish_reason=None))
    assert [chunk.candidates[0].finish_reason for chunk in stream(client)] == [None] * 3
