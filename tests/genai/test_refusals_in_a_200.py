"""A refusal that arrives inside a 200 is classified by what it says, however it is framed."""

import json

import pytest
from google.genai.errors import APIError

from gemini_quota import QuotaError
from gemini_quota.testing import Failure
from tests.frameworks import INSTALLED, Genai
from tests.genai.calls import answer_of
from tests.genai.test_interactions import ask, each_way
from tests.names import EMBEDDING, FLASH, PRO

VIOLATION = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel", "quotaValue": "250"}
DAILY = {
    "code": 429,
    "status": "RESOURCE_EXHAUSTED",
    "message": "You exceeded your current quota.",
    "details": [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [VIOLATION]}
    ],
}
BAD = {"code": 400, "status": "INVALID_ARGUMENT", "message": "Invalid JSON payload received."}

FRAMINGS = {
    "plain": lambda error: json.dumps({"error": error}),
    "indented": lambda error: json.dumps({"error": error}, indent=2),
    "array": lambda error: json.dumps([{"error": error}], indent=2),
    "bare": json.dumps,
    "event": lambda error: f"data: {json.dumps({'error': error})}\r\n\r\n",
    "named event": lambda error: f"event: error\ndata: {json.dumps({'error': error})}\n\n",
    "no space": lambda error: f"data:{json.dumps({'error': error})}\n\n",
    "after a comment": lambda error: f": ping\n\ndata: {json.dumps({'error': error})}\n\n",
    "not first": lambda error: f"data: {json.dumps({'responseId': 'a', 'error': error})}\n\n",
    "without a code": lambda error: json.dumps({"error": error | {"code": None}}),
}
each_framing = pytest.mark.parametrize("frame", FRAMINGS.values(), ids=FRAMINGS)


def refusals(events):
    return [event.kind for event in events if event.type == "refusal"]


@each_framing
@pytest.mark.parametrize("path", ["invoke", "stream", "astream"])
async def test_a_daily_quota_falls_back_and_a_bad_request_is_raised(gemini, guard, frame, path):
    app = Genai(guard, [PRO, FLASH])
    gemini.script(*(Failure(status=200, body=frame(error)) for error in (BAD, DAILY)), "Here.")
    with guard.track() as events:
        with pytest.raises(APIError, match="Invalid JSON payload") as raised:
            await answer_of(app, path)
        assert await answer_of(app, path) == "Here."
    assert not isinstance(raised.value, QuotaError)
    assert refusals(events) == ["bad_request", "daily_quota"]
    assert [request.model for request in gemini.requests] == [PRO, PRO, FLASH]


@pytest.mark.parametrize("framework", INSTALLED)
@pytest.mark.parametrize("path", ["ainvoke", "stream"])
async def test_in_the_frameworks(gemini, guard, framework, path):
    gemini.script(Failure(status=200, body=FRAMINGS["array"](DAILY)), "Here.")
    assert await answer_of(framework(guard, [PRO, FLASH]), path) == "Here."
    assert [request.model for request in gemini.requests] == [PRO, FLASH]


@each_framing
@each_way
async def test_in_an_interaction(client, gemini, guard, frame, way):
    gemini.script(Failure(status=200, body=frame(DAILY)), "Here.")
    with guard.track() as events:
        text, report = await ask(client, way)
    assert (text, report["model"], refusals(events)) == ("Here.", FLASH, ["daily_quota"])


@each_framing
def test_for_embeddings(client, gemini, frame):
    gemini.script(Failure(status=200, body=frame(DAILY)))
    with pytest.raises(QuotaError) as raised:
        client.models.embed_content(model=EMBEDDING, contents="Hello")
    assert (raised.value.diagnosis.kind, len(gemini.requests)) == ("daily_quota", 1)


def chunk(text, **more):
    return json.dumps(
        {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}
    )


@each_framing
def test_after_the_first_text_it_names_the_cause_of_the_broken_stream(gemini, guard, frame):
    gemini.script(Failure(status=200, body=f"data: {chunk('One, ')}\n\n{frame(DAILY)}"))
    with pytest.raises(QuotaError) as raised:
        Genai(guard, [PRO, FLASH]).stream("Count")
    assert (raised.value.diagnosis.kind, raised.value.partial) == ("daily_quota", "One, ")


@pytest.mark.parametrize("path", ["invoke", "stream"])
async def test_an_answer_that_quotes_a_refusal_is_none_even_if_it_breaks_off(gemini, guard, path):
    whole = chunk(quoted := json.dumps({"error": DAILY}), finishReason="STOP")
    bodies = (
        (whole[:-30], whole) if path == "invoke" else (f"data: {whole[:-30]}", f"data: {whole}\n\n")
    )
    gemini.script(*(Failure(status=200, body=body) for body in bodies))
    with guard.track() as events:
        assert await answer_of(Genai(guard, [PRO, FLASH]), path) == quoted
    assert refusals(events) == ["network"]


@pytest.mark.parametrize("path", ["invoke", "stream"])
def test_an_error_that_is_only_a_sentence_is_quoted(gemini, guard, path):
    gemini.script(Failure(status=200, body={"error": "Something broke."}))
    with pytest.raises(APIError, match="Something broke"):
        getattr(Genai(guard, [PRO]), path)("Hello")
