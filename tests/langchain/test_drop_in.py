"""What other libraries do with a model, and expect of it."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    SummarizationMiddleware,
)
from langchain_core.runnables import ConfigurableField
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import RetryPolicy

from gemini_quota import QuotaError
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareEmbeddings, quota_aware
from tests.langchain.parts import City, add, config_of, spend_the_day, stock, thinking_of
from tests.names import EMBEDDING, FLASH, LITE, PRO, wire


def test_assigned_settings_reach_every_model_and_leave_the_users_unchanged(gemini, chat):
    users = stock(FLASH, temperature=1.0)
    llm = chat(PRO, users)
    earlier_copy, bound = llm.model_copy(), llm.bind(stop=["."])
    llm.temperature, llm.n, llm.max_tokens, llm.thinking_level = 0.25, 2, 500, "low"
    spend_the_day(gemini, PRO)
    bound.invoke("Hello")

    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None)]
    expected = {"temperature": 0.25, "candidateCount": 2, "maxOutputTokens": 500}
    for request in gemini.requests:
        assert config_of(request).items() >= expected.items()
        assert thinking_of(request) == "low"
    assert (llm.temperature, llm.max_output_tokens) == (0.25, 500)
    assert (users.temperature, users.n, earlier_copy.temperature) == (1.0, 1, None)


def test_assigned_model_replaces_the_first(gemini, chat):
    llm = chat()
    llm.model = LITE
    spend_the_day(gemini, LITE)
    llm.invoke("Hello")
    assert wire(gemini) == [(LITE, "daily_quota"), (FLASH, None)]


def test_assignment_that_could_have_no_effect_is_an_error(chat):
    with pytest.raises(ValueError, match="temprature"):
        chat().temprature = 0
    with pytest.raises(TypeError, match="make another"):
        chat().models = [LITE]


def test_assigned_embedding_setting_is_sent(gemini, guard):
    embeddings = QuotaAwareEmbeddings(model=EMBEDDING, guard=guard)
    embeddings.output_dimensionality = 16
    assert len(embeddings.embed_query("Hello")) == 16


DERIVED = {
    "bind_tools": lambda llm: llm.bind_tools([add]),
    "schema": lambda llm: llm.with_structured_output(City),
    "schema as a tool": lambda llm: llm.with_structured_output(City, method="function_calling"),
    "schema and raw": lambda llm: llm.with_structured_output(City, include_raw=True),
    "bind": lambda llm: llm.bind(stop=["."]),
    "with_config": lambda llm: llm.with_config(tags=["one"]),
    "with_retry": lambda llm: llm.with_retry(),
    "configurable": lambda llm: llm.configurable_fields(temperature=ConfigurableField("heat")),
    "several": lambda llm: llm.with_structured_output(City).with_retry().with_config(tags=["one"]),
    "quota_aware": lambda llm: quota_aware(llm | (lambda answer: answer)),
}


@pytest.mark.parametrize("derive", DERIVED.values(), ids=DERIVED)
def test_fallbacks_added_to_a_derived_runnable_are_guarded(gemini, chat, clock, derive):
    spend_the_day(gemini, PRO)
    gemini.script(Failure("rate_limit", retry_after=20))
    derive(chat(PRO)).with_fallbacks([stock(FLASH).bind(stop=["."])]).invoke("Hello")
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, "rate_limit"), (FLASH, None)]
    assert clock.elapsed >= 20


def test_derived_runnable_keeps_its_name_in_traces(chat):
    ours, theirs = (llm.with_structured_output(City) for llm in (chat(), stock()))
    assert (ours.get_name(), ours.lc_id()) == (theirs.get_name(), theirs.lc_id())


def test_summarizer_given_the_guarded_model_falls_back(gemini, chat):
    spend_the_day(gemini, PRO)
    llm = chat()
    summarizer = SummarizationMiddleware(llm, trigger=("messages", 2), keep=("messages", 1))
    history = [("user", "One."), ("ai", "Two."), ("user", "Three.")]
    create_agent(llm, middleware=[summarizer]).invoke({"messages": history})
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (FLASH, None)]


def worth_retrying(error):
    """As in docs/langchain.md."""
    return not isinstance(error, QuotaError) and RetryPolicy().retry_on(error)


@pytest.mark.parametrize(("retry_on", "runs"), [(RetryPolicy().retry_on, 4), (worth_retrying, 2)])
def test_documented_retry_policy_leaves_a_spent_quota_alone(gemini, chat, retry_on, runs):
    spend_the_day(gemini, PRO)
    llm, started = chat(PRO), []

    def node(state):
        started.append(state)
        if len(started) == 1:
            raise ConnectionError("The database is restarting.")
        return {"messages": [llm.invoke(state["messages"])]}

    policy = RetryPolicy(retry_on=retry_on, initial_interval=0, jitter=False, max_attempts=4)
    graph = StateGraph(MessagesState).add_node(node, retry_policy=policy).set_entry_point("node")
    with pytest.raises(QuotaError):
        graph.compile().invoke({"messages": ["Hello"]})
    assert len(started) == runs
