"""What a request is estimated at before Gemini has counted it."""

from base64 import b64encode

import pytest
from langchain_core.messages import HumanMessage

from gemini_quota.testing import Failure
from tests.langchain.parts import IMAGE, City, add

MINUTE_OF_MP3 = bytes(960_000)
ENCODED = b64encode(MINUTE_OF_MP3).decode()
HOUR = {"start_offset": "60s", "end_offset": "3660s"}
VIDEO = {"type": "media", "file_uri": "gs://films/one", "mime_type": "video/mp4"}


@pytest.fixture
def estimate(gemini, guard):
    def estimate(runnable, content):
        gemini.script(Failure("overloaded"))
        with guard.track() as events:
            runnable.invoke([HumanMessage(content)])
        return events[0].input_tokens

    return estimate


@pytest.mark.parametrize("method", ["json_schema", "json_mode", "function_calling"])
def test_a_schema_counts_as_input(chat, estimate, method):
    assert 20 < estimate(chat().with_structured_output(City, method=method), "Hi") < 100


def test_tools_are_estimated_near_what_the_server_counts(gemini, chat, estimate):
    tokens = estimate(chat().bind_tools([add, City]), "Hi")
    assert tokens == pytest.approx(gemini.answered[0].input_tokens, rel=0.35)


@pytest.mark.parametrize(
    ("block", "tokens"),
    [
        (IMAGE, 1_120),
        ({"type": "image_url", "image_url": f"data:image/png;base64,{ENCODED}"}, 1_120),
        ({"type": "audio", "base64": ENCODED, "mime_type": "audio/mp3"}, 1_500),
        ({"type": "media", "data": MINUTE_OF_MP3, "mime_type": "audio/mp3"}, 1_500),
        ({"type": "file", "file_id": "files/one", "mime_type": "application/pdf"}, 11_200),
        (VIDEO, 28_500),
        (VIDEO | {"video_metadata": HOUR}, 342_000),
        (VIDEO | {"video_metadata": {"end_offset": "10s", "fps": 2}}, 1_650),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else value,
)
def test_media_is_estimated_by_its_kind_and_length(chat, estimate, block, tokens):
    assert estimate(chat(), [block]) == tokens
