import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from gemini_quota import QuotaError
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaMiddleware
from tests.langchain.parts import (
    CALLS_ADD,
    City,
    on_vertex,
    one_a_day,
    other_vendor,
    report,
    spend_the_day,
    stock,
)
from tests.names import FLASH, PRO, wire

QUESTION = {"messages": [("user", "Add.")]}
THREAD = {"configurable": {"thread_id": "one"}}
SWITCHED = [(PRO, None), (PRO, "daily_quota"), (FLASH, None)]


@pytest.fixture
def runs():
    return []


@pytest.fixture
def add(runs):
    @tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        runs.append((a, b))
        return a + b

    return add


@pytest.fixture
def quota(gemini, guard):
    return QuotaMiddleware(fallbacks=[FLASH], guard=guard)


@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream"])
async def test_agent_finishes_on_flash_and_each_tool_runs_once(gemini, quota, add, runs, api, how):
    one_a_day(gemini)
    gemini.script(CALLS_ADD, Reply(tool_calls=[("add", {"a": 3, "b": 4})]), "Ten.")
    agent = create_agent(stock(**api), [add], middleware=[quota])
    if how == "stream":
        chunks = [chunk for chunk, _ in agent.stream(QUESTION, stream_mode="messages")]
        text = "".join(chunk.text for chunk in chunks if chunk.type != "tool")
    else:
        state = agent.invoke(QUESTION) if how == "invoke" else await agent.ainvoke(QUESTION)
        text = state["messages"][-1].text
    assert (text, runs) == ("Ten.", [(1, 2), (3, 4)])
    assert wire(gemini) == [*SWITCHED, (FLASH, None)]


def test_wrapper_is_an_agents_model_without_middleware(gemini, chat, add, runs):
    one_a_day(gemini)
    gemini.script(CALLS_ADD)
    create_agent(chat(), [add]).invoke(QUESTION)
    assert (wire(gemini), runs) == (SWITCHED, [(1, 2)])


def test_interrupted_agent_resumes_on_another_endpoint(gemini, guard, add, runs):
    one_a_day(gemini)
    gemini.script(CALLS_ADD, "Three.")
    middleware = [
        QuotaMiddleware(fallbacks=[on_vertex(FLASH)], guard=guard),
        HumanInTheLoopMiddleware({"add": True}),
    ]
    agent = create_agent(stock(), [add], middleware=middleware, checkpointer=InMemorySaver())
    assert "__interrupt__" in agent.invoke(QUESTION, THREAD)
    assert runs == []

    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    assert (wire(gemini), runs) == (SWITCHED, [(1, 2)])
    assert report(agent.get_state(THREAD).values["messages"][-1])["model"] == FLASH


def test_agent_stopped_by_quota_resumes_from_its_checkpoint(gemini, guard, clock, add, runs):
    one_a_day(gemini)
    gemini.script(CALLS_ADD, "Three.")
    middleware = [QuotaMiddleware(guard=guard)]
    agent = create_agent(stock(), [add], middleware=middleware, checkpointer=InMemorySaver())
    with pytest.raises(QuotaError):
        agent.invoke(QUESTION, THREAD)
    clock.advance(24 * 3600)
    assert agent.invoke(None, THREAD)["messages"][-1].text == "Three."
    assert runs == [(1, 2)]


@pytest.mark.parametrize("order", [list, reversed], ids=["retry outside", "retry inside"])
@pytest.mark.parametrize("kind", ["daily_quota", "overloaded"])
def test_retry_middleware_does_not_multiply_requests(gemini, quota, order, kind):
    gemini.outage(None, kind=kind)
    middleware = list(order([ModelRetryMiddleware(initial_delay=0), quota]))
    with pytest.raises(QuotaError) as spent:
        create_agent(stock(), middleware=middleware).invoke(QUESTION)
    assert set(wire(gemini)) == {(PRO, kind), (FLASH, kind)}
    assert len(gemini.requests) == spent.value.attempts


@pytest.mark.parametrize("strategy", [lambda schema: schema, ProviderStrategy, ToolStrategy])
def test_response_format_is_asked_for_as_without_the_middleware(gemini, quota, strategy):
    create_agent(stock(), response_format=strategy(City)).invoke(QUESTION)
    spend_the_day(gemini, PRO)
    agent = create_agent(stock(), response_format=strategy(City), middleware=[quota])
    assert isinstance(agent.invoke(QUESTION)["structured_response"], City)
    assert wire(gemini) == SWITCHED
    assert gemini.requests[1].body == gemini.requests[0].body


def test_model_given_by_name_is_guarded(gemini, quota):
    gemini.script(Failure("rate_limit", retry_after=5))
    create_agent(f"google_genai:{PRO}", middleware=[quota]).invoke(QUESTION)
    assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]


def test_another_vendors_model_runs_with_a_warning(quota):
    agent = create_agent(other_vendor("Mine."), middleware=[quota])
    with pytest.warns(UserWarning, match="leaves OtherVendor unguarded"):
        assert agent.invoke(QUESTION)["messages"][-1].text == "Mine."
