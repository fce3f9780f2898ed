import json
import threading

import pytest
from google.genai.errors import APIError
from llama_index.core.types import PydanticProgramMode

from gemini_quota import Kind, QuotaError
from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import PREDICTIONS, STREAMS, City, call, chunks, collect
from tests.names import FLASH, PRO, wire

TEXT_STREAMS = [method for method in STREAMS if method not in PREDICTIONS]


@pytest.mark.parametrize("method", STREAMS)
async def test_an_error_inside_a_200_before_any_content_is_remedied_unseen(gemini, llm, method):
    gemini.script(Reply(then=Failure("rate_limit")), Reply(then=Failure("daily_quota")))
    assert await collect(call(llm, method))
    assert wire(gemini) == [(PRO, "rate_limit"), (PRO, "daily_quota"), (FLASH, None)]


@pytest.mark.parametrize("method", TEXT_STREAMS)
async def test_an_error_after_content_raises_with_the_text_and_warns_others(gemini, llm, method):
    gemini.script(Reply(text="Half an answer", then=Failure("daily_quota")))
    deltas = []

    with pytest.raises(QuotaError) as caught:
        async for chunk in chunks(call(llm, method)):
            deltas.append(chunk.delta)
    await llm.acomplete("Hello")

    assert "".join(deltas) == caught.value.partial == "Half an answer"
    assert caught.value.diagnosis.kind is Kind.DAILY_QUOTA
    assert isinstance(caught.value.__cause__, APIError)
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None)]


@pytest.mark.parametrize("method", PREDICTIONS[2:])
async def test_a_broken_structured_stream_carries_its_fields_so_far(gemini, llm, method):
    gemini.script(Reply(text='{"name": "Oslo", "country": "Nor', then=Failure("overloaded")))
    with pytest.raises(QuotaError) as caught:
        await collect(call(llm, method))
    assert json.loads(caught.value.partial) == {"name": "Oslo", "country": "Nor"}
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("method", PREDICTIONS[2:])
async def test_a_structured_stream_in_function_mode_yields_the_object(gemini, llm, method):
    gemini.script(Reply(tool_calls=[("City", {"name": "Oslo", "country": "Norway"})]))
    llm.pydantic_program_mode = PydanticProgramMode.FUNCTION
    assert await collect(call(llm, method)) == [City(name="Oslo", country="Norway")]


@pytest.mark.parametrize("method", ["stream_chat", "astream_chat"])
async def test_chunks_pass_through_as_they_arrive(gemini, llm, method):
    hold = threading.Event()
    gemini.script(Reply(text="OneTwoSix", hold=hold))
    stream = chunks(call(llm, method))
    assert (await anext(stream)).delta == "One"
    hold.set()
    assert [chunk.delta async for chunk in stream] == ["Two", "Six"]


@pytest.mark.parametrize("method", ["stream_complete", "astream_complete"])
async def test_a_reader_that_stops_early_does_not_hold_the_probe(gemini, llm, clock, method):
    gemini.script(Failure("zero_quota"))
    llm.complete("Hello")
    clock.advance(3_601)

    stream = chunks(call(llm, method))
    await anext(stream)
    await stream.aclose()
    await llm.acomplete("Hello")

    assert wire(gemini)[2:] == [(PRO, None), (PRO, None)]


@pytest.mark.parametrize("method", STREAMS)
async def test_a_stream_with_nothing_left_to_try_raises_with_no_partial(gemini, llm, method):
    gemini.script(Failure("daily_quota"), Failure("daily_quota"))
    with pytest.raises(QuotaError) as caught:
        await collect(call(llm, method))
    assert (caught.value.attempts, caught.value.partial) == (2, None)
