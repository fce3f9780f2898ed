"""What the guard is told of a request."""

from base64 import b64encode

import pytest
from google.genai import types
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_google_genai import Modality

from gemini_quota._call.sizes import PromptSize
from langchain_gemini_quota._exchange import ChatCall
from tests.langchain.parts import IMAGE, City, add
from tests.names import FLASH


def call(runnable, content="Hello"):
    bound = getattr(runnable, "first", runnable)
    messages = [HumanMessage(content)]
    return ChatCall(getattr(bound, "bound", bound), messages, None, getattr(bound, "kwargs", {}))


def test_plain_call_asks_for_nothing_special(chat):
    plain = call(chat())
    assert (plain.demands.structured, PromptSize.of(plain).declarations) == (False, 0)
    assert not (plain.demands.modalities or plain.routes[0].tools or plain.turns[0].media)


@pytest.mark.parametrize("method", ["json_schema", "json_mode", "function_calling"])
def test_schema_by_any_method_is_structured_and_counts_as_input(chat, method):
    structured = call(chat().with_structured_output(City, method=method))
    assert structured.demands.structured
    assert 20 < PromptSize.of(structured).declarations < 100


def test_declarations_are_estimated_near_what_the_server_counts(gemini, chat):
    bound = chat().bind_tools([add, City])
    bound.invoke("Hi")
    assert PromptSize.of(call(bound)).declarations == pytest.approx(
        gemini.requests[0].input_tokens, rel=0.35
    )
    assert not call(bound).demands.structured
    assert PromptSize.of(call(chat().bind(tools=[tool(add)]))).declarations > 20


def test_built_in_tools_are_named(chat):
    tools = [{"google_search": {}}, types.Tool(url_context=types.UrlContext()), add]
    for bound in chat().bind_tools(tools), chat().bind(tools=tools):
        for route in call(bound.bind(code_execution=True)).routes:
            assert route.tools == {"google_search", "url_context", "code_execution"}


def test_output_that_is_not_text_is_named(chat):
    for runnable, modality in [
        (chat(response_modalities=[Modality.TEXT, Modality.IMAGE]), "image"),
        (chat().bind(generation_config={"response_modalities": ["AUDIO"]}), "audio"),
        (chat().bind(speech_config={"language_code": "en"}), "audio"),
        (chat(f"{FLASH}-tts"), "audio"),
    ]:
        assert call(runnable).demands.modalities == {modality}


MINUTE_OF_MP3 = bytes(960_000)
ENCODED = b64encode(MINUTE_OF_MP3).decode()
HOUR = {"start_offset": "60s", "end_offset": "3660s"}
VIDEO = {"type": "media", "file_uri": "gs://films/one", "mime_type": "video/mp4"}


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        (IMAGE, 1_120),
        ({"type": "image_url", "image_url": {"url": "https://example.com/cat"}}, 1_120),
        ({"type": "image_url", "image_url": f"data:audio/mp3;base64,{ENCODED}"}, 1_500),
        ({"type": "audio", "base64": ENCODED, "mime_type": "audio/mp3"}, 1_500),
        ({"type": "audio", "source_type": "base64", "data": ENCODED}, 1_500),
        ({"type": "media", "data": MINUTE_OF_MP3, "mime_type": "audio/mp3"}, 1_500),
        ({"type": "file", "file_id": "files/one", "mime_type": "application/pdf"}, 11_200),
        (VIDEO, 28_500),
        (VIDEO | {"video_metadata": HOUR}, 342_000),
        (VIDEO | {"video_metadata": types.VideoMetadata(end_offset="10s", fps=2)}, 1_650),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else value,
)
def test_media_is_estimated_by_its_kind_and_length(chat, block, tokens):
    (turn,) = call(chat(), ["Describe it.", block]).turns
    assert (turn.fixed_tokens, len(turn.media)) == (tokens, 1)
