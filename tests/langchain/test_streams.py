import asyncio
import threading

import pytest

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from tests.langchain.parts import other_vendor, report, whole
from tests.names import FLASH, PRO, wire


@pytest.fixture
def llm(chat, api):
    return chat(**api)


@pytest.fixture(params=["stream", "astream"])
def read(request):
    """Reads a stream into a list, which keeps what arrived before an error."""

    async def read(llm, chunks):
        if request.param == "stream":
            chunks.extend(llm.stream("Hello"))
        else:
            async for chunk in llm.astream("Hello"):
                chunks.append(chunk)
        return chunks

    return read


@pytest.mark.parametrize(
    ("failure", "answering"),
    [
        (Failure("rate_limit", retry_after=5), PRO),
        (Failure("overloaded"), PRO),
        (Failure("spend_rate"), PRO),
        (Failure("daily_quota"), FLASH),
    ],
    ids=lambda value: getattr(value, "kind", ""),
)
@pytest.mark.parametrize("inside_the_200", [False, True])
async def test_error_before_any_content_is_remedied_unseen(
    gemini, llm, read, failure, answering, inside_the_200
):
    gemini.script(Reply(then=failure) if inside_the_200 else failure, "aabbcc")
    chunks = await read(llm, [])
    assert wire(gemini) == [(PRO, failure.kind), (answering, None)]
    assert whole(chunks).text == "aabbcc"
    assert whole(chunks).response_metadata["model_name"] == answering
    assert sum("gemini_quota" in chunk.response_metadata for chunk in chunks) == 1


async def test_error_after_content_raises_with_the_text_and_tells_other_callers(gemini, llm, read):
    gemini.script(Reply("aabbcc", then=Failure("daily_quota")))
    chunks = []
    with pytest.raises(QuotaError) as raised:
        await read(llm, chunks)
    assert raised.value.partial == whole(chunks).text == "aabbcc"
    assert raised.value.diagnosis.kind == "daily_quota"
    assert raised.value.__cause__ is not None
    llm.invoke("Hello")
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None)]


async def test_fallbacks_never_splice_a_broken_stream(gemini, llm, read):
    gemini.script(Reply("aabbcc", then=Failure("overloaded")))
    chunks = []
    with pytest.raises(QuotaError):
        await read(llm.with_fallbacks([other_vendor()]), chunks)
    assert whole(chunks).text == "aabbcc"


async def test_stream_without_a_finish_reason_raises(gemini, llm, read):
    gemini.script(Reply("aabbcc", finish_reason=None))
    with pytest.raises(QuotaError) as raised:
        await read(llm, [])
    assert raised.value.partial == "aabbcc"
    assert len(gemini.requests) == 1


async def test_answer_stopped_for_safety_is_not_retried(gemini, chat, read):
    gemini.script(Reply("", finish_reason="SAFETY"))
    message = whole(await read(chat(), []))
    assert (message.response_metadata["finish_reason"], report(message)["attempts"]) == (
        "SAFETY",
        1,
    )


def test_chunks_arrive_early_and_a_reader_that_stops_holds_nothing(gemini, llm, guard):
    rest = threading.Event()
    gemini.script(Reply("aabbcc", hold=rest))
    with guard.track() as events:
        chunks = llm.stream("Hello")
        assert next(chunk.text for chunk in chunks if chunk.text) == "aa"
        chunks.close()
    rest.set()
    assert [event.type for event in events] == ["answer"]
    assert report(llm.invoke("Hello"))["waited"] == 0


async def test_async_reader_that_stops_holds_nothing(gemini, chat, api, clock):
    rest, settled = threading.Event(), asyncio.Event()
    llm = chat(guard=QuotaGuard(clock=clock, on_event=lambda _: settled.set()), **api)
    gemini.script(Reply("aabbcc", hold=rest))
    chunks = llm.astream("Hello")
    while not (text := (await anext(chunks)).text):
        pass
    await chunks.aclose()
    await settled.wait()
    rest.set()
    assert text == "aa"
    assert report(await llm.ainvoke("Hello"))["waited"] == 0
