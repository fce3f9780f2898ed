"""Gemini 4 gives a long answer in parts, each of which is a request."""

import base64
import json
import threading

import pytest
from google import genai

from gemini_quota import QuotaError
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareChatModel
from tests.frameworks import INSTALLED, Genai
from tests.genai.calls import STREAMS, answer_of
from tests.langchain.parts import on_vertex, stock
from tests.names import FLASH, PRO, long_prompt, wire

ONE, TWO = (Reply(text, finish_reason="CONTINUATION") for text in ("One, ", "two, "))
ARGON = "gemini-4-argon"
DROP = Failure("network")


@pytest.fixture(params=[Genai, *INSTALLED])
def app(request, gemini, guard):
    return request.param(guard, [PRO, FLASH])


@pytest.mark.parametrize("path", ["invoke", "ainvoke", "stream", "astream"])
async def test_a_refused_part_is_asked_for_again_and_nothing_is_bought_twice(
    app, gemini, guard, path
):
    gemini.script(ONE, Failure("overloaded"), TWO, "three.")
    with guard.track() as events:
        answer = await answer_of(app, path)
    assert answer == "One, two, three."
    assert wire(gemini) == [(PRO, None), (PRO, "overloaded"), (PRO, None), (PRO, None)]
    assert gemini.requests[1].body == gemini.requests[2].body
    answers = [event for event in events if event.type == "answer"]
    assert [e.input_tokens for e in answers] == [r.input_tokens for r in gemini.answered]
    assert sum(event.cost for event in answers) == pytest.approx(gemini.bill)
    assert [event.kind for event in events if event.type == "refusal"] == ["overloaded"]


def test_where_a_fallback_begins_again_the_report_has_both_models_costs(app, gemini):
    gemini.script(ONE, Failure("daily_quota"), "One, two.")
    report = app.ask()
    assert (report["model"], report["attempts"]) == (FLASH, 3)
    assert report["cost"] == pytest.approx(gemini.bill)
    assert "continuationToken" not in str(gemini.requests[-1].body)


def test_a_stream_that_has_begun_stays_with_its_model(app, gemini):
    gemini.script(ONE, Failure("daily_quota"))
    with pytest.raises(QuotaError) as raised:
        app.stream("Count")
    assert raised.value.partial == "One, "
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota")]


def test_the_parts_of_an_answer_share_one_deadline(app, gemini, guard, clock):
    wait = Failure("rate_limit", retry_after=20.5)
    gemini.script(wait, ONE, wait, "One, two.")
    with guard.options(deadline=35, fallback_after=30):
        assert app.ask()["model"] == FLASH
    assert clock.elapsed < 35


@pytest.fixture(params=[Genai, *INSTALLED])
def argon(request, gemini, guard):
    return request.param(guard, [ARGON, FLASH])


@pytest.mark.parametrize("path", STREAMS)
@pytest.mark.parametrize(("chunks", "then"), [(0, DROP), (2, DROP), (2, None)])
async def test_a_broken_stream_goes_on_from_its_checkpoint(
    argon, gemini, guard, path, chunks, then
):
    gemini.script(Reply("One, two, three", thinking_tokens=40_000, cut_after=chunks, then=then))
    with guard.track() as events:
        assert await answer_of(argon, path) == "One, two, three"
    assert ["continuationToken" in str(each.body) for each in gemini.requests] == [False, True]
    assert [event.type for event in events] == ["refusal", "answer", "answer"]
    assert sum(event.cost or 0 for event in events) == pytest.approx(gemini.bill)


@pytest.fixture
def checkpoint(gemini):
    """A candidate's field with a token that the simulator has issued."""
    gemini.script(ONE)
    client, config = genai.Client(), {"automatic_continuation": False}
    [first] = client.models.generate_content(model=ARGON, contents="Hi", config=config).candidates
    return {"continuationToken": base64.b64encode(first.continuation_token).decode()}


def sse(*chunks):
    """A stream's body, from each chunk's text and its candidate's other fields."""
    candidates = ({"content": {"role": "model", "parts": [{"text": t}]}, **f} for t, f in chunks)
    body = "".join(f"data: {json.dumps({'candidates': [each]})}\n\n" for each in candidates)
    return Failure(status=200, body=body)


def test_text_after_the_last_checkpoint_is_not_delivered_twice(argon, gemini, checkpoint):
    first = sse(("One, ", {}), ("two, ", checkpoint), ("thr", {}))
    gemini.script(first, Failure("overloaded"), sse(("three.", {"finishReason": "STOP"})))
    assert argon.stream("Count") == "One, two, three."


def test_a_resumed_stream_that_breaks_before_a_new_checkpoint_raises(argon, gemini, checkpoint):
    gemini.script(sse(("One, ", checkpoint)), sse(("two, ", {})))
    with pytest.raises(QuotaError) as raised:
        argon.stream("Count")
    assert (raised.value.partial, raised.value.attempts) == ("One, two, ", 1)


def test_a_continuation_reserves_what_was_written_and_teaches_no_size(argon, gemini, guard):
    def estimate():
        gemini.script(Failure("overloaded"))
        with guard.track() as events:
            argon.stream(long_prompt(20))
        return events[0].input_tokens

    argon.stream(long_prompt(20))
    before = estimate()
    gemini.script(Reply("One, two", thinking_tokens=40_000, cut_after=0, then=DROP))
    gemini.script(Failure("overloaded"))
    with guard.track() as seen:
        argon.stream(long_prompt(20))
    refused = [event for event in seen if event.kind == "overloaded" and event.type == "refusal"]
    assert refused[0].input_tokens == pytest.approx(gemini.requests[-1].input_tokens, rel=0.05)
    assert estimate() == pytest.approx(before, rel=0.02)


@pytest.mark.parametrize("path", STREAMS)
async def test_a_stream_that_stalls_after_a_checkpoint_goes_on(gemini, guard, path):
    gemini.script(Reply("One, two, three", thinking_tokens=40_000, hold=(end := threading.Event())))
    app = Genai(guard, [ARGON], http_options={"timeout": 300})
    assert await answer_of(app, path) == "One, two, three"
    end.set()
    assert "continuationToken" in str(gemini.requests[-1].body)


def test_the_report_follows_the_chunks_that_were_held_back(argon, gemini, checkpoint):
    gemini.script(
        sse(("a", checkpoint), ("b", {}), ("c", {}), ("d", {"finishReason": "STOP"})),
    )
    chunks = [str(vars(chunk)) for chunk in argon.chunks("Count")]
    assert ["attempts" in chunk for chunk in chunks[:4]] == [False, False, False, True]


def test_a_stream_that_breaks_after_a_stop_delivers_all_of_its_partial(argon, gemini, checkpoint):
    body = sse(("a", checkpoint), ("b", {}), ("c", {"finishReason": "STOP"})).body
    gemini.script(Failure(status=200, body=body + 'data: {"candi'))
    chunks = []
    with pytest.raises(QuotaError) as raised:
        chunks.extend(argon.chunks("Count"))
    assert (raised.value.partial, len(chunks)) == ("abc", 3)


def test_a_later_part_is_not_built_with_settings_that_only_the_first_endpoint_takes(gemini):
    first = on_vertex(image_config={"person_generation": "ALLOW_ALL"})
    gemini.script(Failure("daily_quota"), ONE, "two.")
    assert QuotaAwareChatModel(models=[first, stock(FLASH)]).invoke("Count").text == "One, two."
