import pytest
from google import genai
from google.genai import types

from gemini_quota.testing import FakeGemini, Reply
from tests.simulator.calls import ADD, FLASH, PRO, ask, refusal

OLD = "gemini-2.5-flash"
QUESTION = types.UserContent("Add.")
RESULT = types.UserContent(types.Part.from_function_response(name="add", response={"sum": 1}))


def call(signature=None):
    function_call = types.FunctionCall(name="add", args={"a": 1})
    return types.ModelContent(types.Part(function_call=function_call, thought_signature=signature))


@pytest.fixture
def signed_call(gemini, client):
    gemini.script(Reply(tool_calls=[("add", {"a": 1})]))
    return ask(client, [QUESTION]).candidates[0].content


@pytest.mark.parametrize(
    ("model", "thinking", "words"),
    [
        (PRO, {"thinking_level": "minimal"}, "MINIMAL is not supported"),
        (PRO, {"thinking_budget": 0}, "Budget 0 is invalid"),
        (OLD, {"thinking_level": "low"}, "Thinking level is not supported"),
        (FLASH, {"thinking_level": "low", "thinking_budget": 0}, "only one of"),
    ],
)
def test_thinking_setting_must_suit_the_model(client, model, thinking, words):
    error = refusal(client, model=model, thinking_config=thinking)
    assert error.code == 400
    assert words in error.message


def test_tool_loop_may_move_to_another_model(client, signed_call):
    assert ask(client, [QUESTION, signed_call, RESULT], FLASH).text


def test_signature_is_corrupt_on_any_other_endpoint(vertex, signed_call):
    history = [QUESTION, signed_call, RESULT]
    assert refusal(vertex(), history).message == "Corrupted thought signature."
    with FakeGemini():
        assert refusal(genai.Client(), history).message == "Corrupted thought signature."


def test_only_the_active_tool_loop_needs_signatures(client):
    history = [QUESTION, call(), RESULT]
    assert "`default_api:add` , position 2" in refusal(client, history).message
    assert ask(client, [*history, types.ModelContent("1"), QUESTION]).text
    assert ask(client, history, OLD).text


@pytest.mark.parametrize(
    "placeholder", ["skip_thought_signature_validator", b"skip_thought_signature_validator"]
)
def test_placeholder_passes_for_a_signature(client, placeholder):
    assert ask(client, [QUESTION, call(placeholder), RESULT]).text


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ([QUESTION, RESULT], "function response turn comes immediately after"),
        ([call(), RESULT], "function call turn comes immediately after"),
        ([QUESTION, call(), QUESTION], "number of function response parts"),
    ],
)
def test_calls_and_results_must_stay_together(client, history, words):
    assert words in refusal(client, history).message


def test_cache_serves_only_its_own_model_and_project(client):
    cache = client.caches.create(model=PRO, config={"contents": "word" * 5_000}).name

    usage = ask(client, "word", cached_content=cache).usage_metadata
    assert (usage.cached_content_token_count, usage.prompt_token_count) == (5_000, 5_001)
    assert "has to be the same" in refusal(client, model=FLASH, cached_content=cache).message
    assert refusal(genai.Client(api_key="another"), cached_content=cache).code == 403
    assert "not found" in refusal(client, cached_content="cachedContents/gone").message
    tools = [{"function_declarations": [ADD]}]
    assert "can not be used" in refusal(client, cached_content=cache, tools=tools).message


def test_vertex_serves_caches(vertex):
    client = vertex()
    cache = client.caches.create(model=PRO, config={"contents": "word"}).name
    assert cache.startswith("projects/one/locations/global/cachedContents/")
    assert ask(client, cached_content=cache).usage_metadata.cached_content_token_count == 1


def test_context_overflows_one_token_past_the_window(client):
    assert ask(client, "word" * 1_048_576).text
    assert "(1048577) exceeds" in refusal(client, "word" * 1_048_577).message
