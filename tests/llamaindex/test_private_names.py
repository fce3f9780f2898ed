"""When a new release breaks the integration, the test that fails here names the cause."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest
from google.genai import Client

from tests.private_names import foreign_private_names

LLM = "llama_index.llms.google_genai:GoogleGenAI"
EMBEDDING = "llama_index.embeddings.google_genai:GoogleGenAIEmbedding"

# Each with the parameters that we pass by position.
METHODS = {
    f"{LLM}._chat": "messages",
    f"{LLM}._achat": "messages",
    f"{LLM}._stream_chat": "messages",
    f"{LLM}._astream_chat": "messages",
    f"{LLM}._prepare_chat_with_tools": "tools user_msg chat_history verbose "
    "allow_parallel_tool_calls tool_required",
    f"{EMBEDDING}._embed_texts": "texts task_type",
    f"{EMBEDDING}._aembed_texts": "texts task_type",
}


@pytest.mark.parametrize("name", METHODS)
def test_private_method_keeps_its_parameters(name):
    expected = ["self", *METHODS[name].split()]
    assert list(inspect.signature(resolve_name(name)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize(
    ("stock", "name"),
    [(LLM, "_client"), (LLM, "_generation_config"), (LLM, "_max_tokens"), (EMBEDDING, "_client")],
)
def test_private_attribute_is_still_there(stock, name):
    assert name in resolve_name(stock).__private_attributes__


def test_a_client_still_holds_its_options(gemini):
    client = Client(http_options={"extra_body": {"a": 1}})
    assert client._api_client._http_options.extra_body == {"a": 1}


@pytest.mark.parametrize("kind", ["llms", "embeddings"])
def test_one_file_uses_private_names_and_all_are_checked_here(kind):
    used = foreign_private_names(resolve_name(f"llama_index.{kind}.gemini_quota"))
    checked = Path(__file__).read_text("utf-8")
    assert {name for name in used.pop("_private.py") if name not in checked} == set()
    # Ours, from the base class in that file.
    assert set().union(*used.values()) <= {"_entry", "_for_task", "_partial_from_cache"}
