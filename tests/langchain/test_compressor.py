import pytest
from langchain_classic.chains import create_retrieval_chain
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

from gemini_quota import QuotaGuard, Shrink
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareCompressor, quota_aware
from tests.langchain.parts import press, stock
from tests.shrink.corpus import passage

PROMPT = ChatPromptTemplate([("system", "Use this context.\n\n{context}"), ("human", "{input}")])
QUESTION = {"input": "Which passage?"}


@pytest.fixture
def documents(request):
    # The process remembers what was dropped by its content, so each test has its own.
    return [Document(passage(f"{n} of {request.node.name}", 1_000)) for n in range(20)]


@pytest.fixture
def rag(gemini, guard, documents):
    retriever = ContextualCompressionRetriever(
        base_retriever=RunnableLambda(lambda _: documents),
        base_compressor=QuotaAwareCompressor(guard=guard),
    )
    chain = create_retrieval_chain(retriever, create_stuff_documents_chain(stock(), PROMPT))
    return quota_aware(chain, guard=guard)


def sent(request, documents):
    return [document for document in documents if document.page_content in request.text]


def test_everything_passes_without_pressure(gemini, rag, documents):
    assert rag.invoke(QUESTION)["context"] == sent(gemini.requests[0], documents) == documents


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_sources_shown_under_pressure_are_the_sources_sent(
    gemini, chat, rag, documents, asynchronous
):
    press(gemini, chat())
    shown = (await rag.ainvoke(QUESTION) if asynchronous else rag.invoke(QUESTION))["context"]
    assert len(shown) in (9, 10)
    assert shown == sent(gemini.requests[0], documents) == documents[: len(shown)]
    assert "omitted" not in gemini.requests[0].text


@pytest.mark.parametrize("allowed", ["ranked", "auto", True])
def test_call_that_meets_the_limit_first_has_its_system_context_cut_on_request(
    gemini, guard, rag, allowed
):
    gemini.script(Failure("spend_rate"))
    with guard.options(shrink=Shrink(documents=allowed)):
        rag.invoke(QUESTION)
    assert ("omitted" in gemini.answered[0].text) == (allowed is True)


@pytest.mark.parametrize("pool", [None, "prod"])
def test_fallback_in_another_project_does_not_hide_the_pressure(gemini, clock, documents, pool):
    guard = QuotaGuard(pool=pool, clock=clock)
    llm = quota_aware(stock().with_fallbacks([stock(api_key="other")]), guard=guard)
    press(gemini, llm)
    assert len(QuotaAwareCompressor(guard=guard).compress_documents(documents, "Which?")) < 20


def test_rerankers_scores_outrank_the_order(gemini, chat, rag, documents):
    for score, document in enumerate(documents):
        document.metadata["relevance_score"] = score
    press(gemini, chat())
    shown = rag.invoke(QUESTION)["context"]
    assert shown == documents[-len(shown) :] != documents


@pytest.mark.parametrize("score", [None, "high"])
def test_a_document_without_a_score_stays_among_scored_ones(gemini, chat, rag, documents, score):
    for position, document in enumerate(documents):
        document.metadata["relevance_score"] = position
    documents[-1].metadata["relevance_score"] = documents[0].metadata["relevance_score"] = score
    press(gemini, chat())
    shown = rag.invoke(QUESTION)["context"]
    assert shown == [documents[0], *documents[1 - len(shown) :]] != documents


def test_documents_with_equal_scores_all_stay(gemini, chat, rag, documents):
    for document in documents:
        document.metadata["relevance_score"] = 1.0
    press(gemini, chat())
    assert rag.invoke(QUESTION)["context"] == documents


@pytest.mark.parametrize("match_query", [False, True])
def test_a_low_ranked_match_stays_on_request(gemini, chat, guard, documents, match_query):
    documents[-1].page_content += " The ferry leaves at noon."
    compressor = QuotaAwareCompressor(guard=guard, match_query=match_query)
    question = "When is the ferry?"
    assert compressor.compress_documents(documents, question) == documents

    press(gemini, chat())
    shown = compressor.compress_documents(documents, question)
    chain = quota_aware(create_stuff_documents_chain(stock(), PROMPT), guard=guard)
    chain.invoke({"context": shown, "input": question})

    assert (documents[-1] in shown) is match_query
    assert len(shown) in (9, 10)
    assert shown == sent(gemini.requests[0], documents)


def test_everything_passes_again_once_the_pressure_has(gemini, chat, clock, rag, documents):
    press(gemini, chat())
    rag.invoke(QUESTION)
    clock.advance(3600)
    rag.invoke(QUESTION)
    assert sent(gemini.requests[-1], documents) == documents
