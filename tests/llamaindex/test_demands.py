"""What the guard is told of a request."""

import io
import struct
import wave
import zlib
from base64 import b64encode, encodebytes

import pytest
from google.genai import types
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core import PromptTemplate
from llama_index.core.base.llms.types import DocumentBlock, ImageBlock, VideoBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.program import FunctionCallingProgram, LLMTextCompletionProgram
from llama_index.core.tools import FunctionTool
from llama_index.llms.gemini_quota import QuotaAwareLLM, _calls
from llama_index.llms.gemini_quota._messages import to_turn

from gemini_quota._call.sizes import PromptSize
from gemini_quota._integration import media_of, run
from tests.frameworks import City, weather
from tests.names import PRO


@pytest.fixture
def calls(monkeypatch):
    """The exchanges that the guard was given."""
    seen = []
    monkeypatch.setattr(_calls, "run", lambda guard, call: seen.append(call) or run(guard, call))
    return seen


def test_every_call_with_a_schema_is_structured(gemini, llm, calls):
    llm.structured_predict(City, PromptTemplate("Hello"))
    llm.complete("Hello", generation_config={"response_schema": City})
    FunctionCallingProgram.from_defaults(City, prompt_template_str="Hello", llm=llm)()
    gemini.script('{"name": "Oslo"}')
    LLMTextCompletionProgram.from_defaults(output_cls=City, prompt_template_str="Hi", llm=llm)()
    assert [call.demands.structured for call in calls] == [True] * 4
    assert [PromptSize.of(call).declarations > 15 for call in calls] == [True, True, True, False]


def test_optional_tools_count_as_input_and_are_not_a_schema(llm, calls):
    llm.complete("Hello")
    llm.chat_with_tools([FunctionTool.from_defaults(weather)], "Hello")
    assert [(call.demands.structured, PromptSize.of(call).declarations > 0) for call in calls] == [
        (False, False),
        (False, True),
    ]
    assert not any(call.demands.modalities or call.routes[0].tools for call in calls)


def test_built_in_tools_and_other_output_are_named(gemini, guard, calls):
    search = types.Tool(google_search=types.GoogleSearch())
    llm = QuotaAwareLLM(PRO, guard=guard, built_in_tool=search)
    llm.complete("Hello", generation_config={"response_modalities": ["TEXT", "IMAGE"]})
    (call,) = calls
    assert call.routes[0].tools == {"google_search"}
    assert call.demands.modalities == {"image"}


def wav(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8_000, 0, "NONE", ""))
        sound.writeframes(bytes(8_000 * seconds))
    return file.getvalue()


def mp4(seconds):
    """With its header at the end, as a camera leaves it."""

    def box(name, body):
        return struct.pack(">I4s", len(body) + 8, name) + body

    header = box(b"mvhd", struct.pack(">12xII80x", 600, 600 * seconds))
    return box(b"ftyp", b"isom" + bytes(4)) + box(b"mdat", bytes(70_001)) + box(b"moov", header)


def pdf(pages, *, packed=False):
    branch = b"<< /Type /Pages /Parent 1 0 R /Count 2 /Kids [] >>"
    objects = b"<</Count %d/Kids[2 0 R]/Type/Pages>>%s" % (pages, branch)
    if packed:
        objects = b"<</Type/ObjStm/Filter/FlateDecode>>stream\n" + zlib.compress(objects)
    return b"%PDF-1.7\n" + bytes(400_000) + objects + b"\n%%EOF"


@pytest.mark.parametrize("form", ["bytes", "path", "open file"])
def test_media_is_estimated_from_its_header(tmp_path, form):
    def given_as(field, data):
        (path := tmp_path / str(len(data))).write_bytes(data)
        forms = {"bytes": {field: data}, "path": {"path": path}}
        return forms.get(form) or {field: io.BytesIO(data)}

    for block, tokens in [
        (VideoBlock(**given_as("video", mp4(3_600))), 342_000),
        (DocumentBlock(**given_as("data", pdf(30))), 16_800),
        (DocumentBlock(**given_as("data", pdf(31, packed=True))), 17_360),
    ]:
        assert to_turn(ChatMessage(blocks=[block])).fixed_tokens == tokens


def test_wav_states_its_length_and_an_open_file_keeps_its_position():
    (file := io.BytesIO(wav(40))).seek(7)
    assert media_of("audio/wav", data=file).tokens == pytest.approx(1_000, abs=1)
    assert file.tell() == 7


def test_base64_in_lines_is_estimated_from_its_size():
    tokens = media_of("audio/mp3", data=encodebytes(bytes(960_000)).decode()).tokens
    assert tokens == pytest.approx(1_500, rel=0.02)


def test_media_is_known_again_by_a_short_hash():
    urls = ["https://example.com/a.png", "https://example.com/b.png", "https://example.com/a.png"]
    turn = to_turn(ChatMessage(blocks=[ImageBlock(url=url) for url in urls]))
    first, second, third = turn.media
    assert first == third != second
    assert (len(first) < 40, turn.fixed_tokens) == (True, 3 * 1_120)


@given(
    st.sampled_from([wav(1)[:60], mp4(1)[:16] + mp4(1)[-116:], pdf(1, packed=True)[-120:]]),
    st.integers(0, 130),
    st.binary(max_size=40),
    st.sampled_from(["audio/wav", "video/mp4", "application/pdf", None]),
)
def test_damaged_media_still_gets_an_estimate(sample, kept, noise, mime_type):
    data = sample[:kept] + noise
    for form in data, b64encode(data).decode(), data.decode("latin-1"):
        assert media_of(mime_type, data=form).tokens >= 1
