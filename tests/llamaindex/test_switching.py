"""A switch of model or endpoint never causes a 400."""

import pytest
from google import genai
from google.genai.errors import ClientError
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory
from llama_index.llms.gemini_quota import QuotaAwareLLM
from sqlalchemy.ext.asyncio import create_async_engine

from gemini_quota import QuotaError
from gemini_quota.testing import Failure, FakeGemini, Quota, Reply
from tests.llamaindex.app import ADD, PREDICTIONS, call, collect, config, stock, user, vertex
from tests.names import FLASH, PRO, wire

CALL = Reply(tool_calls=[("add", {"a": 1, "b": 2})])
PLACEHOLDER = "skip_thought_signature_validator"


def signatures(request):
    parts = [part for content in request.body["contents"] for part in content["parts"]]
    return [part["thoughtSignature"] for part in parts if "thoughtSignature" in part]


def thinking(request):
    return config(request).get("thinkingConfig")


def result_of(message):
    (block,) = (block for block in message.blocks if isinstance(block, ToolCallBlock))
    return ChatMessage(
        role="tool", content="3", additional_kwargs={"tool_call_id": block.tool_call_id}
    )


async def run_agent(llm, streaming):
    ran = []

    def look_up(city: str) -> str:
        """Look a city up."""
        ran.append(city)
        return "Found."

    agent = FunctionAgent(llm=llm, tools=[look_up], streaming=streaming)
    return str(await agent.run("Compare three cities.")), ran


def look_up(*cities):
    calls = [("look_up", {"city": city}) for city in cities]
    return Reply(text="Looking.", thoughts="Hmm.", tool_calls=calls)


@pytest.mark.parametrize("streaming", [False, True])
async def test_an_agent_finishes_on_flash_when_pro_runs_out_between_steps(gemini, llm, streaming):
    gemini.quotas = {PRO: Quota(rpd=1)}
    gemini.script(look_up("Oslo", "Rome"), look_up("Lima"), "Done.")

    answer, ran = await run_agent(llm, streaming)

    assert (answer, sorted(ran)) == ("Done.", ["Lima", "Oslo", "Rome"])
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (FLASH, None), (FLASH, None)]
    assert PLACEHOLDER not in signatures(gemini.requests[-1])


@pytest.mark.parametrize("streaming", [False, True])
async def test_an_agent_finishes_on_vertex(gemini, guard, streaming):
    thoughts = {"thinking_config": {"include_thoughts": True}}
    models = [PRO, stock(FLASH, vertexai_config=vertex())]
    llm = QuotaAwareLLM(models=models, guard=guard, generation_config=thoughts)
    gemini.quotas = {PRO: Quota(rpd=1)}
    gemini.script(look_up("Oslo"), look_up("Lima"), "Done.")

    assert await run_agent(llm, streaming) == ("Done.", ["Oslo", "Lima"])

    assert [request.kind for request in gemini.refused] == ["daily_quota"]
    from_pro, from_vertex = signatures(gemini.requests[-1])
    assert gemini.requests[-1].vertex
    assert from_pro == PLACEHOLDER != from_vertex


async def as_is(messages):
    return messages


async def through_memory(messages):
    engine = create_async_engine("sqlite+aiosqlite://")
    memory = Memory.from_defaults(async_engine=engine)
    await memory.aput_messages(messages)
    kept = await memory.aget()
    await engine.dispose()
    return kept


async def through_json(messages):
    return [ChatMessage.model_validate_json(message.model_dump_json()) for message in messages]


@pytest.mark.parametrize("method", ["chat_with_tools", "astream_chat_with_tools"])
@pytest.mark.parametrize("keep", [as_is, through_memory, through_json])
async def test_a_tool_loop_goes_to_another_endpoint_and_back(gemini, guard, clock, keep, method):
    first = stock(PRO)
    with FakeGemini(clock=clock) as other:
        llm = QuotaAwareLLM(models=[first, stock(FLASH)], guard=guard)
        gemini.script(CALL, Failure("daily_quota"), "Done.")
        other.script(CALL)
        history = [user("Add twice.")]
        for _ in range(2):
            *_, response = await collect(getattr(llm, method)([ADD], chat_history=history))
            history = await keep([*history, response.message, result_of(response.message)])
        guard.reset()
        await collect(getattr(llm, method)([ADD], chat_history=history))

    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (PRO, None)]
    assert wire(other) == [(FLASH, None)]
    assert signatures(other.requests[0]) == [PLACEHOLDER]
    own, foreign = signatures(gemini.requests[-1])
    assert own != PLACEHOLDER == foreign


def test_another_vendors_tool_call_gets_the_placeholder(gemini, llm):
    block = ToolCallBlock(tool_call_id="call_1", tool_name="add", tool_kwargs={"a": 1, "b": 2})
    message = ChatMessage(role="assistant", blocks=[block])
    llm.chat_with_tools([ADD], chat_history=[user("Add."), message, result_of(message)])
    assert signatures(gemini.answered[0]) == [PLACEHOLDER]
    assert message.additional_kwargs == {}


@pytest.mark.parametrize("method", ["chat", "astream_chat", *PREDICTIONS[:2]])
@pytest.mark.parametrize(
    ("setting", "fallback"),
    [
        ({"thinking_level": "minimal"}, PRO),
        ({"thinking_budget": 0}, PRO),
        ({"thinking_level": "low"}, "gemini-2.5-flash"),
    ],
    ids=["minimal", "no budget", "no levels"],
)
async def test_thinking_that_a_fallback_rejects_is_withdrawn_for_good(
    gemini, guard, setting, fallback, method
):
    settings = {"thinking_config": setting}
    llm = QuotaAwareLLM(models=[FLASH, fallback], guard=guard, generation_config=settings)
    gemini.script(Failure("daily_quota"))

    for _ in range(2):
        await collect(call(llm, method))

    assert [request.kind for request in gemini.requests] == [
        "daily_quota",
        "bad_request",
        None,
        None,
    ]
    assert [thinking(request) for request in gemini.answered] == [None, None]


def test_thinking_that_the_first_model_rejects_is_the_users_error(gemini, llm):
    with pytest.raises(ClientError, match="MINIMAL is not supported"):
        llm.complete("Hello", generation_config={"thinking_config": {"thinking_level": "minimal"}})
    assert wire(gemini) == [(PRO, "bad_request")]


@pytest.fixture
def cache_for(gemini):
    with genai.Client() as client:
        yield lambda model: client.caches.create(model=model, config={"contents": "A book."}).name


@pytest.mark.parametrize("per_call", [False, True])
def test_a_model_that_lacks_the_cache_is_skipped_with_a_reason(gemini, guard, cache_for, per_call):
    cached = {"cached_content": cache_for(PRO)}
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, **({} if per_call else cached))
    gemini.script(Failure("daily_quota"))

    with pytest.raises(QuotaError, match=f"{FLASH}: .*cached content"):
        llm.complete("Who did it?", generation_config=cached if per_call else {})

    assert wire(gemini)[1:] == [(PRO, "daily_quota")]


def test_a_fallback_with_a_cache_of_its_own_answers(gemini, guard, cache_for):
    models = [stock(name, cached_content=cache_for(name)) for name in (PRO, FLASH)]
    gemini.script(Failure("daily_quota"))
    QuotaAwareLLM(models=models, guard=guard).complete("Who did it?")
    assert gemini.requests[-1].body["cachedContent"] == models[1].cached_content
    assert wire(gemini)[-1] == (FLASH, None)
