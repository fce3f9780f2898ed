"""Assigned settings and service tiers."""

import pickle

import pytest
from google.oauth2.credentials import Credentials
from llama_index.core import PromptTemplate
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError
from gemini_quota.testing import Failure
from tests.frameworks import City, LlamaIndex
from tests.names import FLASH, LITE, PRO, wire

FLEX = f"{FLASH}@flex"


def sent(gemini):
    configs = (request.body["generationConfig"] for request in gemini.requests)
    return [(config.get("temperature"), config.get("maxOutputTokens")) for config in configs]


def tiers(gemini):
    return [(request.model, request.tier) for request in gemini.requests]


def test_assigned_settings_reach_every_model_and_leave_the_users_unchanged(gemini, guard):
    users = LlamaIndex.stock(FLASH, temperature=1.0)
    llm = QuotaAwareLLM(models=[PRO, users], guard=guard)
    llm.temperature, llm.max_tokens = 0.25, 5_000
    gemini.outage(PRO, kind="daily_quota")
    llm.complete("Hello")
    users.complete("Hello")
    assert sent(gemini) == [(0.25, 5_000), (0.25, 5_000), (1.0, 65_536)]
    assert (llm.temperature, llm.max_tokens, llm.metadata.num_output) == (0.25, 5_000, 5_000)


def test_copy_takes_settings_and_another_first_model(gemini, llm):
    copy = llm.model_copy(update={"temperature": 0.25, "model": LITE})
    gemini.outage(LITE, kind="daily_quota")
    copy.complete("Hello")
    assert wire(gemini) == [(LITE, "daily_quota"), (FLASH, None)]
    assert sent(gemini) == [(0.25, None)] * 2
    assert llm.model == PRO
    assert llm.temperature != 0.25


def test_assigned_settings_survive_pickling(gemini):
    llm = QuotaAwareLLM(PRO)
    llm.temperature, llm.model = 0.25, FLEX
    pickle.loads(pickle.dumps(llm)).complete("Hello")
    assert (sent(gemini), tiers(gemini)) == ([(0.25, None)], [(FLASH, "flex")])


def test_assigned_retries_do_not_multiply_requests(gemini, llm, guard):
    llm.max_retries = 5
    gemini.script(Failure("overloaded"))
    assert llm.complete("Hello").additional_kwargs["gemini_quota"]["attempts"] == 2


@pytest.mark.parametrize("tier", ["flex", "priority"])
async def test_tier_in_a_name_is_sent_on_every_path(gemini, guard, tier):
    llm = QuotaAwareLLM(f"{FLASH}@{tier}", guard=guard)
    await llm.acomplete("Hello")
    list(llm.stream_complete("Hello"))
    llm.structured_predict(City, PromptTemplate("Hello"))
    assert tiers(gemini) == [(FLASH, tier)] * 3
    assert (llm.model, llm.metadata.model_name) == (FLASH, FLASH)


def test_two_tiers_of_a_model_are_two_entries(gemini, guard):
    gemini.outage(FLASH)
    with pytest.raises(QuotaError):
        QuotaAwareLLM(models=[FLEX, FLASH], guard=guard).complete("Hello")
    assert list(dict.fromkeys(tiers(gemini))) == [(FLASH, "flex"), (FLASH, "standard")]


@pytest.mark.parametrize(("name", "config"), [(FLEX, None), (FLASH, {"service_tier": "flex"})])
def test_vertex_gets_the_tier_in_its_header_alone(gemini, guard, name, config):
    vertex = {"project": "one", "location": "global", "credentials": Credentials("token")}
    llm = QuotaAwareLLM(name, guard=guard, vertexai_config=vertex, generation_config=config)
    llm.complete("Hello")
    (request,) = gemini.requests
    assert request.headers["x-vertex-ai-llm-shared-request-type"] == "flex"
    assert "serviceTier" not in request.body


def test_unknown_tier_is_an_error_that_lists_the_tiers(llm):
    with pytest.raises(ValueError, match="@flex, @priority"):
        QuotaAwareLLM(f"{FLASH}@cheap")
    with pytest.raises(ValueError, match="@flex, @priority"):
        llm.model = f"{FLASH}@cheap"
