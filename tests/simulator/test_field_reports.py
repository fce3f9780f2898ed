"""What users have met in Gemini: missing features, empty answers and continued ones."""

import pytest
from google.genai import types
from google.genai.errors import APIError

from gemini_quota import classify
from gemini_quota.testing import Failure, Quota, Reply
from tests.simulator.calls import ADD, FLASH, PRO, ask, refusal, stream

GEMINI_4 = "gemini-4-argon"
TOOLS = [{"function_declarations": [ADD]}]
USES = {
    "minimal_thinking": {"thinking_config": {"thinking_level": "minimal"}},
    "prefill": {"contents": [types.UserContent("Count."), types.ModelContent("One,")]},
    "image_output": {"response_modalities": ["TEXT", "IMAGE"]},
    "audio_output": {"response_modalities": ["AUDIO"]},
    "include_thoughts": {"thinking_config": {"include_thoughts": True}},
    "tools_with_json": {"tools": TOOLS, "response_mime_type": "application/json"},
    "search": {"tools": [{"google_search": {}}]},
}


@pytest.mark.parametrize("feature", USES)
def test_only_a_request_that_uses_a_missing_feature_is_refused(gemini, client, feature):
    assert ask(client, model=FLASH, **USES[feature]).text
    gemini.lacks[FLASH] = {feature}
    error = refusal(client, model=FLASH, **USES[feature])
    assert classify(error).kind == ("unknown_429" if feature == "search" else "bad_request")
    assert ask(client, model=FLASH).text


@pytest.mark.parametrize(
    ("feature", "lacking", "having"),
    [
        ("minimal_thinking", FLASH, "gemini-flash-lite-latest"),
        ("minimal_thinking", GEMINI_4, "gemini-3.6-flash"),
        ("prefill", "gemini-flash-lite-latest", PRO),
        ("image_output", FLASH, "gemini-3.1-flash-image"),
        ("audio_output", PRO, "gemini-3.8-flash-tts"),
        ("tools_with_json", "gemini-2.5-flash", FLASH),
    ],
)
def test_strict_knows_what_real_models_lack(gemini, client, feature, lacking, having):
    gemini.strict = True
    assert refusal(client, model=lacking, **USES[feature]).code == 400
    assert ask(client, model=having, **USES[feature]).text


def test_strict_rejects_a_timeout_under_ten_seconds(gemini, client):
    assert ask(client, http_options={"timeout": 9_000}).text
    gemini.strict = True
    assert "deadline 9s is too short" in refusal(client, http_options={"timeout": 9_000}).message
    assert ask(client, http_options={"timeout": 10_000}).text


@pytest.mark.parametrize("reason", ["STOP", "MALFORMED_FUNCTION_CALL", "SAFETY"])
def test_empty_answer_has_only_its_finish_reason(gemini, client, reason):
    gemini.reply = lambda request: Reply("", finish_reason=reason)
    [chunk] = stream(client)
    for answer in chunk, ask(client):
        assert (answer.parts, answer.candidates[0].finish_reason) == (None, reason)


def test_stream_can_end_without_a_chunk(gemini, client):
    gemini.script(Reply("", finish_reason=None))
    assert list(stream(client)) == []
    assert gemini.requests[0].status == 200


def test_blocked_prompt_has_feedback_and_no_candidates(gemini, client):
    gemini.reply = lambda request: Reply(blocked="PROHIBITED_CONTENT")
    [chunk] = stream(client)
    for answer in chunk, ask(client):
        assert answer.candidates is None
        assert answer.prompt_feedback.block_reason == "PROHIBITED_CONTENT"
    assert gemini.requests[0].output_tokens == 0


def embed(client, model, texts):
    config = {"output_dimensionality": 1}
    return client.models.embed_content(model=model, contents=texts, config=config).embeddings


@pytest.mark.parametrize(
    ("model", "fits", "words"),
    [
        ("text-embedding-005", ["a"] * 250, "batchSize value of 251"),
        ("text-embedding-005", ["word" * 2_000] * 10, "count is 20001 but the model supports"),
        ("gemini-embedding-001", ["a"], r"to 2 \(exclusive\)"),
    ],
)
def test_strict_vertex_limits_a_batch_of_embeddings(gemini, vertex, model, fits, words):
    gemini.strict, client = True, vertex()
    assert len(embed(client, model, fits)) == len(fits)
    with pytest.raises(APIError, match=words):
        embed(client, model, [*fits, "a"])


def test_vertex_states_no_figure_for_a_minute_of_embeddings(gemini, vertex):
    gemini.quotas["*"] = Quota(tpm=1)
    with pytest.raises(APIError, match="embed_content_input_tokens_per_minute") as caught:
        embed(vertex(), "text-embedding-005", ["two words"])
    assert (classify(caught.value).kind, classify(caught.value).limit) == ("rate_limit", None)


def test_gemini_4_answers_in_what_the_prompt_leaves_of_its_window(gemini, client):
    answer = ask(client, "word" * (1_048_576 - 100), GEMINI_4)
    assert answer.candidates[0].finish_reason == "MAX_TOKENS"
    assert gemini.requests[0].output_tokens == 100


@pytest.mark.parametrize(
    "text_of",
    [
        lambda client: ask(client, "word", GEMINI_4).text,
        lambda client: "".join(chunk.text for chunk in stream(client, "word", GEMINI_4)),
        lambda client: client.interactions.create(model=GEMINI_4, input="word").output_text,
    ],
    ids=["whole", "stream", "interaction"],
)
def test_sdk_continues_an_answer_and_pays_for_its_beginning_again(gemini, client, text_of):
    gemini.script(Reply("One, two", finish_reason="CONTINUATION"), ", three.")
    assert text_of(client) == "One, two, three."
    assert [request.input_tokens for request in gemini.answered] == [1, 3]


def test_failed_continuation_leaves_its_beginning_on_the_bill(gemini, client):
    gemini.script(Reply("One", finish_reason="CONTINUATION"), Failure("overloaded"))
    assert refusal(client, model=GEMINI_4).code == 503
    assert gemini.bill == gemini.requests[0].cost > 0


def test_default_answer_ends_an_agent_with_a_response_format(gemini):
    agents = pytest.importorskip("langchain.agents")
    from langchain.agents.structured_output import ToolStrategy
    from langchain_google_genai import ChatGoogleGenerativeAI
    from pydantic import BaseModel

    class Total(BaseModel):
        total: int

    def add(a: int) -> int:
        """Add one."""
        return a + 1

    for form in Total, ToolStrategy(Total):
        agent = agents.create_agent(ChatGoogleGenerativeAI(model=PRO), [add], response_format=form)
        state = agent.invoke({"messages": "Add."}, {"recursion_limit": 6})
        assert state["structured_response"] == Total(total=1)
