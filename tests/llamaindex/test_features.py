"""Requests that one model takes and another refuses."""

import pytest
from google.genai.errors import ClientError
from google.genai.types import GoogleSearch, Tool
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError
from gemini_quota.testing import Failure
from tests.llamaindex.app import PREDICTIONS, call, collect, config, forms, stock
from tests.names import FLASH, LITE, PRO, wire

THOUGHTS = {"thinking_config": {"include_thoughts": True}}
JSON = {"response_mime_type": "application/json"}


@pytest.mark.parametrize("method", forms("complete"))
async def test_a_refused_search_leaves_plain_calls_alone(gemini, guard, method):
    gemini.lacks[FLASH] = {"search"}
    searching = QuotaAwareLLM(FLASH, guard=guard, built_in_tool=Tool(google_search=GoogleSearch()))
    for _ in range(2):
        with pytest.raises(QuotaError, match=r"(?i)search"):
            await collect(call(searching, method))

    *_, last = await collect(call(QuotaAwareLLM(FLASH, guard=guard), method))

    report = last.additional_kwargs["gemini_quota"]
    assert (report["attempts"], report["waited"], report["shrunk"]) == (1, 0, None)


@pytest.mark.parametrize("method", forms("complete") + PREDICTIONS)
async def test_a_fallback_that_cannot_show_thoughts_is_asked_without(gemini, llm, method):
    gemini.lacks[FLASH] = {"include_thoughts"}
    gemini.script(Failure("daily_quota"), model=PRO)
    for _ in range(2):
        await collect(call(llm, method, generation_config=THOUGHTS))
    assert wire(gemini)[1:] == [(FLASH, "bad_request"), (FLASH, None), (FLASH, None)]
    assert not config(gemini.answered[0]).get("thinkingConfig")


@pytest.mark.parametrize("method", forms("chat_with_tools"))
async def test_a_fallback_that_rejects_tools_with_json_is_passed_over(gemini, guard, method):
    llm = QuotaAwareLLM(models=[PRO, FLASH, LITE], guard=guard)
    gemini.lacks[FLASH] = {"tools_with_json"}
    gemini.script(Failure("daily_quota"), model=PRO)
    for _ in range(2):
        await collect(call(llm, method, generation_config=JSON))
    await llm.acomplete("Hello", generation_config=JSON)
    assert wire(gemini)[1:] == [(FLASH, "bad_request"), (LITE, None), (LITE, None), (FLASH, None)]


@pytest.mark.parametrize("method", forms("complete"))
async def test_no_text_model_is_asked_for_an_image(gemini, guard, method):
    llm = QuotaAwareLLM(models=["gemini-3-pro-image", FLASH], guard=guard)
    gemini.script(Failure("daily_quota"))
    with pytest.raises(QuotaError):
        await collect(call(llm, method, generation_config={"response_modalities": ["IMAGE"]}))
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("method", forms("chat_with_tools"))
@pytest.mark.parametrize(
    ("lack", "asked"), [("include_thoughts", THOUGHTS), ("tools_with_json", JSON)]
)
async def test_the_first_models_own_400_is_raised_at_once(gemini, llm, method, lack, asked):
    gemini.lacks[PRO] = {lack}
    with pytest.raises(ClientError):
        await collect(call(llm, method, generation_config=asked))
    assert wire(gemini) == [(PRO, "bad_request")]


def test_gemini_4_has_one_window_for_input_and_output(gemini):
    for model in "gemini-4-pro", stock("gemini-4-pro", context_window=None):
        assert QuotaAwareLLM(model).metadata.context_window == 1_048_576
    assert QuotaAwareLLM("gemini-3.8-flash").metadata.context_window == 1_048_576 + 65_536
