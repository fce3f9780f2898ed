"""LangChain's own conformance suites."""

import re
from types import SimpleNamespace

import httpx
import pytest
import requests
from google import genai
from langchain_tests import integration_tests, unit_tests

from gemini_quota.testing import Reply
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareEmbeddings
from tests.langchain.parts import whole
from tests.names import EMBEDDING, FLASH, LITE, PRO

MEDIA = {
    "pdf": b"%PDF-1.4\n%%EOF\n",
    "png": b"\x89PNG\r\n\x1a\n" + bytes(24),
    "wav": b"RIFF" + bytes(4) + b"WAVEfmt " + bytes(28),
}


def reply(request):
    """The tool calls that the suite expects of a real model."""
    question = request.texts[-1] if request.texts else ""
    if "magic_function(3)" in question:
        return Reply(tool_calls=[("magic_function", {"input": 3})])
    if "weather in San Francisco" in question:
        return Reply(tool_calls=[("get_weather", {"location": "San Francisco"})])
    if customer := re.search("customer named '(.+?)'", question):
        arguments = {"customer_name": customer[1], "description": "A company."}
        return Reply(tool_calls=[("unicode_customer", arguments)])
    return None


@pytest.fixture(autouse=True)
def simulated(gemini, monkeypatch):
    def download(url, **_):
        content = MEDIA[url.rpartition(".")[2]]
        return SimpleNamespace(content=content, ok=True)

    gemini.reply = reply
    # The suite, and the stock model for an image's URL, fetch media from the web.
    monkeypatch.setattr(httpx, "get", download)
    monkeypatch.setattr(requests, "get", download)
    monkeypatch.setenv("LANGCHAIN_TESTS_USER_AGENT", "tests")


@pytest.fixture
def benchmark():
    """The suite's timing plugin is off, so what it would time runs once."""
    return lambda function: function()


class Chat:
    chat_model_class = QuotaAwareChatModel
    supports_json_mode = True
    supports_image_inputs = True
    supports_image_urls = True
    supports_image_tool_message = True
    supports_pdf_inputs = True
    supports_pdf_tool_message = True
    supports_audio_inputs = True
    supports_video_inputs = True
    supports_anthropic_inputs = True
    model_override_value = LITE

    @property
    def chat_model_params(self):
        return {"models": [PRO, FLASH]}

    @property
    def standard_chat_model_params(self):
        # Thinking counts against the cap, and would use up the suite's 100 tokens.
        return super().standard_chat_model_params | {"max_tokens": 4_000}


class TestChatUnit(Chat, unit_tests.ChatModelUnitTests):
    @property
    def init_from_env_params(self):
        return {"GOOGLE_API_KEY": "a-key"}, self.chat_model_params, {"google_api_key": "a-key"}


class TestChatIntegration(Chat, integration_tests.ChatModelIntegrationTests):
    @pytest.mark.xfail(
        reason="The stock model, which owns the wire format, rejects Anthropic's image blocks.",
        raises=ValueError,
    )
    def test_anthropic_inputs(self, model):
        super().test_anthropic_inputs(model)

    @property
    def supported_usage_metadata_details(self):
        details = ["reasoning_output", "cache_read_input"]
        return {"invoke": details, "stream": details}

    def invoke_with_reasoning_output(self, *, stream=False, **settings):
        model = QuotaAwareChatModel(model=PRO, **settings)
        return whole(model.stream("Hello")) if stream else model.invoke("Hello")

    def invoke_with_cache_read_input(self, *, stream=False):
        with genai.Client() as client:
            cache = client.caches.create(model=PRO, config={"contents": "A long book."})
        return self.invoke_with_reasoning_output(stream=stream, cached_content=cache.name)


class Embeddings:
    embeddings_class = QuotaAwareEmbeddings

    @property
    def embedding_model_params(self):
        return {"model": EMBEDDING}


class TestEmbeddingsUnit(Embeddings, unit_tests.EmbeddingsUnitTests):
    pass


class TestEmbeddingsIntegration(Embeddings, integration_tests.EmbeddingsIntegrationTests):
    pass
