"""The stock models, unguarded, on each API that they speak."""

import threading

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_google_genai import ChatGoogleGenerativeAI, GoogleGenerativeAIEmbeddings
from pydantic import BaseModel

from gemini_quota.testing import Failure, Quota, Reply
from tests.simulator.calls import FLASH, PRO

interactions = pytest.mark.skipif(
    "use_interactions_api" not in ChatGoogleGenerativeAI.model_fields,
    reason="This langchain-google-genai predates the Interactions API.",
)


class City(BaseModel):
    name: str
    population: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def chat(**options):
    return ChatGoogleGenerativeAI(model=PRO, max_retries=1, **options)


@pytest.fixture(
    params=[
        pytest.param({}, id="generateContent"),
        pytest.param({"use_interactions_api": True}, id="interactions", marks=interactions),
    ]
)
def llm(request, gemini):
    return chat(**request.param)


def whole(chunks):
    first, *rest = chunks
    return sum(rest, first)


def test_answer_and_stream_agree_with_the_log(gemini, llm):
    for message in llm.invoke("Hello"), whole(llm.stream("Hello")):
        assert message.text == f"A simulated answer from {PRO}."
        assert message.response_metadata["finish_reason"] == "STOP"
        assert message.usage_metadata["input_tokens"] == gemini.requests[0].input_tokens
        assert message.usage_metadata["output_tokens"] == gemini.requests[0].output_tokens


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output_needs_no_script(llm, method):
    assert isinstance(llm.with_structured_output(City, method=method).invoke("Hello"), City)


@pytest.mark.parametrize("streamed", [False, True])
def test_parallel_tool_calls_come_back_with_their_signature(gemini, llm, streamed):
    gemini.script(Reply(tool_calls=[("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]), "Done.")
    llm, question = llm.bind_tools([add]), HumanMessage("Add.")
    step = whole(llm.stream([question])) if streamed else llm.invoke([question])
    results = [ToolMessage(f"={add(**c['args'])}", tool_call_id=c["id"]) for c in step.tool_calls]

    assert llm.invoke([question, step, *results]).text == "Done."
    assert "=3" in gemini.requests[1].text
    assert "=7" in gemini.requests[1].text


def test_low_cap_gives_an_empty_answer(llm):
    llm = llm.bind(max_output_tokens=100)
    for message in llm.invoke("Hello"), whole(llm.stream("Hello")):
        assert (message.text, message.response_metadata["finish_reason"]) == ("", "MAX_TOKENS")


def test_held_stream_delivers_text_then_its_error(gemini, llm):
    release = threading.Event()
    gemini.script(Reply("aabbcc", hold=release, then=Failure("overloaded")))
    texts = (chunk.text for chunk in llm.stream("Hello") if chunk.text)
    assert next(texts) == "aa"
    release.set()
    assert [next(texts), next(texts)] == ["bb", "cc"]
    with pytest.raises(Exception, match="overloaded"):
        next(texts)


@interactions
def test_interactions_share_the_quota_and_name_the_window(gemini):
    gemini.quotas[PRO] = Quota(rpd=1)
    chat().invoke("Hello")
    with pytest.raises(Exception, match=r"1 requests per day on Free Tier.* retry in 20h0m0s"):
        chat(use_interactions_api=True).invoke("Hello")


@interactions
def test_stored_interaction_counts_towards_the_next(gemini):
    llm = chat(use_interactions_api=True, store=True)
    first = llm.invoke("word" * 100).response_metadata["interaction_id"]
    assert llm.invoke("word", previous_interaction_id=first).usage_metadata["input_tokens"] == 101
    with pytest.raises(Exception, match="not found"):
        llm.invoke("word", previous_interaction_id="elsewhere")


def test_langchain_embeds_each_document(gemini):
    embeddings = GoogleGenerativeAIEmbeddings(model="gemini-embedding-2", output_dimensionality=8)
    assert len(embeddings.embed_documents(["one", "two"])) == 2
    assert gemini.requests[0].texts == ["one", "two"]


def test_llamaindex_retrieves_the_passage_that_answers(gemini):
    core = pytest.importorskip("llama_index.core")
    from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
    from llama_index.llms.google_genai import GoogleGenAI

    documents = [core.Document(text=text) for text in ("Cats like fish.", "Quotas reset nightly.")]
    index = core.VectorStoreIndex.from_documents(documents, embed_model=GoogleGenAIEmbedding())
    engine = index.as_query_engine(llm=GoogleGenAI(model=FLASH), similarity_top_k=1)
    gemini.script("Nightly.")

    assert str(engine.query("When do quotas reset?")) == "Nightly."
    assert "Quotas reset nightly." in gemini.requests[-1].text
    assert "Cats" not in gemini.requests[-1].text


async def test_llamaindex_agent_finishes_a_tool_loop(gemini):
    workflow = pytest.importorskip("llama_index.core.agent.workflow")
    from llama_index.llms.google_genai import GoogleGenAI

    gemini.script(Reply(tool_calls=[("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]), "Done.")
    agent = workflow.FunctionAgent(tools=[add], llm=GoogleGenAI(model=FLASH))
    assert str(await agent.run("Add.")) == "Done."
