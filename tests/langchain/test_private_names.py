"""When a new release breaks the integration, the test that fails here names the cause."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest
from langchain.chat_models import init_chat_model

import langchain_gemini_quota
from tests.langchain.parts import needs_interactions, stock
from tests.private_names import foreign_private_names

CHAT = "langchain_google_genai:ChatGoogleGenerativeAI"
EMBEDDINGS = "langchain_google_genai:GoogleGenerativeAIEmbeddings"
BASE = "langchain_core.language_models:BaseChatModel"

# Each with the parameters that we pass first.
FUNCTIONS = {
    f"{CHAT}._generate": "self messages stop",
    f"{CHAT}._agenerate": "self messages stop",
    f"{CHAT}._stream": "self messages stop",
    f"{CHAT}._astream": "self messages stop",
    f"{CHAT}._get_invocation_params": "self stop",
    f"{CHAT}._get_llm_string": "self stop",
    f"{CHAT}._get_ls_params": "self stop",
    f"{BASE}._generate_with_cache": "self messages",
    f"{BASE}._agenerate_with_cache": "self messages",
    f"{EMBEDDINGS}._prepare_batches": "texts batch_size",
    "langchain_google_genai.chat_models:_get_default_model_profile": "model_name",
    "langchain_core.runnables.configurable:DynamicRunnable._prepare": "self config",
    "langchain.chat_models.base:_ConfigurableModel._model": "self config",
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_private_function_keeps_its_parameters(name):
    expected = FUNCTIONS[name].split()
    assert list(inspect.signature(resolve_name(name)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("name", ["_configurable_fields", "_default_config"])
def test_init_chat_model_keeps_its_private_attribute(name):
    assert name in vars(init_chat_model())


def test_history_still_names_its_runnable():
    history = resolve_name("langchain_core.runnables.history")
    assert "_call_runnable_sync" in inspect.getsource(history)


@needs_interactions
@pytest.mark.parametrize("name", ["source", "client_id", "interactions"])
def test_the_model_still_keeps_its_resources_with_its_clean_up(gemini, name):
    kept = stock()._client_cleanup
    assert type(kept).__name__ == "_ClientCleanup"
    assert {f"_private_sync_{name}", f"_private_async_{name}", "_closed"} <= vars(kept).keys()


@needs_interactions
def test_use_interactions_api_tells_the_two_apis_apart(gemini):
    assert stock()._use_interactions_api({"use_interactions_api": True})
    assert not stock()._use_interactions_api({})


def test_one_file_uses_private_names_and_all_are_checked_here():
    used = foreign_private_names(langchain_gemini_quota)
    checked = Path(__file__).read_text("utf-8")
    assert {name for name in used.pop("_private.py") if name not in checked} == set()
    # Ours, from the base class in that file.
    assert set().union(*used.values()) <= {"_fallback_keys", "_names", "_stock"}
