"""A few requests to the real Gemini. They run only when GEMINI_QUOTA_LIVE_KEY holds a key."""

import os

import pytest

from gemini_quota import Kind, classify
from tests.frameworks import LangChain, LlamaIndex
from tests.names import FLASH, LITE

KEY = os.environ.get("GEMINI_QUOTA_LIVE_KEY")

pytestmark = [
    pytest.mark.skipif(not KEY, reason="set GEMINI_QUOTA_LIVE_KEY to call the real Gemini"),
    pytest.mark.enable_socket,
    pytest.mark.parametrize("framework", [LangChain, LlamaIndex]),
]


@pytest.fixture
def quick_clients():
    """These requests need the real root certificates."""


def test_a_model_that_does_not_exist_falls_back(framework):
    report = framework(None, ["gemini-no-such-model", LITE, FLASH], api_key=KEY).ask("Say OK.")
    assert report["model"] in (LITE, FLASH)


def test_a_stream_ends_well(framework):
    assert framework(None, [LITE, FLASH], api_key=KEY).stream("Count to five.")


def test_a_bad_key_is_an_auth_error(framework):
    with pytest.raises(Exception, match="API key") as raised:
        framework(None, [LITE], api_key="not-a-key").ask()
    assert classify(raised.value).kind is Kind.AUTH
