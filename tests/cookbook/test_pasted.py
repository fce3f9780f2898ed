"""The functions of a recipe in another program, and what its docstring claims."""

import asyncio
from importlib import import_module

import pytest
from llama_index.core import PromptTemplate, Settings
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Quota
from tests.cookbook.recipes import COOKBOOK
from tests.names import EMBEDDING, FLASH, PRO

QUESTION = "How often do I service P1?"


@pytest.fixture
def recipe(monkeypatch, workdir):
    monkeypatch.syspath_prepend(COOKBOOK)
    monkeypatch.chdir(workdir)
    # Otherwise LlamaIndex makes the thread a default loop, which nobody closes.
    asyncio.set_event_loop(None)
    return import_module


def test_rebuilt_engine_guards_both_models_and_keeps_its_prompt(recipe, gemini, clock):
    wrap = recipe("wrap_query_engine")
    index, old = wrap.existing_app()
    template = PromptTemplate("Like a pirate. {context_str} {query_str}")
    old.update_prompts({"response_synthesizer:text_qa_template": template})
    gemini.requests.clear()

    guard = QuotaGuard(clock=clock)
    engine = wrap.guarded(index, old, guard)
    assert gemini.requests == []

    gemini.script(Failure("rate_limit"), model=EMBEDDING)
    gemini.quotas[PRO] = Quota(rpd=0)
    with guard.track() as events:
        engine.query(QUESTION)

    assert [event.model for event in events if event.type == "refusal"] == [EMBEDDING, PRO]
    assert [request.model for request in gemini.answered] == [EMBEDDING, FLASH]
    assert "Like a pirate." in gemini.answered[-1].text


def test_built_engine_ignores_settings_but_lends_its_retriever(recipe, gemini, clock, monkeypatch):
    _, old = recipe("wrap_query_engine").existing_app()
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=QuotaGuard(clock=clock))
    monkeypatch.setattr(Settings, "_llm", llm)
    gemini.quotas[PRO] = Quota(rpd=0)

    with pytest.raises(Exception, match="429") as raised:
        old.query(QUESTION)
    assert not isinstance(raised.value, QuotaError)

    RetrieverQueryEngine.from_args(old.retriever, llm=llm).query(QUESTION)
    assert gemini.answered[-1].model == FLASH


@pytest.mark.parametrize("engine", ["chat", "query"])
def test_default_guard_sends_an_engines_context_whole(recipe, gemini, clock, engine):
    rag, pages = recipe("rag_llamaindex"), recipe("_samples").manual(30)
    guard = QuotaGuard(clock=clock)
    index = rag.build_index(pages, guard)
    gemini.script(Failure("spend_rate"), model=FLASH)

    if engine == "chat":
        rag.answer(QUESTION, index, guard)
    else:
        llm = QuotaAwareLLM(model=FLASH, guard=guard)
        index.as_query_engine(llm=llm, similarity_top_k=30).query(QUESTION)

    assert all(page in gemini.answered[-1].text for page in pages)


def test_graph_does_not_rerun_a_node_whose_remedies_are_spent(recipe, gemini, clock):
    fan_out, guard = recipe("langgraph_fan_out"), QuotaGuard(clock=clock)
    gemini.quotas[FLASH] = Quota(rpd=0)

    with guard.track() as events, pytest.raises(QuotaError):
        asyncio.run(fan_out.build_graph(guard).ainvoke({"pages": ["One page."]}))

    assert len({event.call for event in events}) == 1
    assert fan_out.worth_retrying(ConnectionError())
