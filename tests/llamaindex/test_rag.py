"""Query engines and chat engines, on the prompts that LlamaIndex builds."""

import itertools
from itertools import cycle

import pytest
from llama_index.core import SummaryIndex, VectorStoreIndex
from llama_index.core.prompts import PromptTemplate
from llama_index.core.response_synthesizers import TreeSummarize
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaAwarePostprocessor

from gemini_quota import Limits, QuotaGuard, Shrink
from gemini_quota.testing import Failure, Quota
from tests.llamaindex.app import MARKER, press
from tests.names import EMBEDDING, FLASH, PRO

QUESTION = "What does the harbour ledger say?"
SALTS = itertools.count(100)
MODES = ["compact", "refine", "tree_summarize", "simple_summarize"]
ANSWER = f"A simulated answer from {FLASH}."


def passage(n, salt):
    """About 1,000 tokens that no other passage, and no other test, shares."""
    lines = (f"Entry {salt}{n}x{line} records cargo {n * line}." for line in range(110))
    return "The harbour ledger. " * (n + 1) + " ".join(lines)


@pytest.fixture
def index(gemini, guard, llm, settings):
    settings.llm = llm
    settings.embed_model = QuotaAwareEmbedding(
        EMBEDDING, guard=guard, embedding_config={"output_dimensionality": 256}
    )
    salt = next(SALTS)
    return VectorStoreIndex([TextNode(text=passage(n, salt)) for n in range(20)])


def prompts(gemini):
    return [
        request
        for request in gemini.answered
        if QUESTION in request.text and request.model != EMBEDDING
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("streaming", [False, True])
def test_a_query_engine_falls_back(gemini, index, mode, streaming):
    gemini.script(Failure("rate_limit"), Failure("daily_quota"), model=PRO)
    engine = index.as_query_engine(response_mode=mode, streaming=streaming, similarity_top_k=3)

    assert str(engine.query(QUESTION)) == ANSWER

    assert len(gemini.refused) == 2
    assert [request.model for request in prompts(gemini)] == [FLASH] * (
        3 if mode == "refine" else 1
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("streaming", [False, True])
async def test_an_async_query_engine_falls_back(gemini, index, mode, streaming):
    gemini.script(Failure("daily_quota"), model=PRO)
    response = await index.as_query_engine(response_mode=mode, streaming=streaming).aquery(QUESTION)
    assert str(await response.get_response() if streaming else response) == ANSWER
    assert len(gemini.refused) == 1


@pytest.mark.parametrize("mode", ["context", "condense_plus_context", "condense_question"])
@pytest.mark.parametrize("method", ["chat", "stream_chat"])
def test_a_chat_engine_goes_on_after_a_fallback(gemini, index, mode, method):
    engine = index.as_chat_engine(chat_mode=mode)
    engine.chat("Hello")
    gemini.script(Failure("daily_quota"), model=PRO)

    response = getattr(engine, method)(QUESTION)

    text = "".join(response.response_gen) if method == "stream_chat" else response.response
    assert text.strip() == ANSWER
    assert len(gemini.refused) == 1


ENGINES = {
    "compact": lambda index, **options: index.as_query_engine(**options).query,
    "tree": lambda index, **options: (
        index.as_query_engine(response_mode="tree_summarize", **options).query
    ),
    "question first": lambda index, **options: (
        index.as_query_engine(
            text_qa_template=PromptTemplate("{query_str}\nUse only this:\n{context_str}"), **options
        ).query
    ),
    "context in the system message": lambda index, **options: (
        index.as_chat_engine(chat_mode="context", **options).chat
    ),
    "condense plus context": lambda index, **options: (
        index.as_chat_engine(chat_mode="condense_plus_context", **options).chat
    ),
}
CHAT_ENGINES = ["context in the system message", "condense plus context"]


@pytest.mark.parametrize(("engine", "steps"), list(zip(ENGINES, cycle([2, 1]))))
def test_the_cut_keeps_the_question_and_what_matches_it(
    gemini, clock, llm, index, settings, engine, steps
):
    shrink = Shrink(documents=engine in CHAT_ENGINES or "auto")
    settings.llm = llm = QuotaAwareLLM(PRO, guard=QuotaGuard(shrink=shrink, clock=clock))
    ENGINES[engine](index, similarity_top_k=20)(QUESTION)
    press(gemini, llm, steps)

    response = ENGINES[engine](index, similarity_top_k=20)(QUESTION)

    whole, cut = prompts(gemini)
    assert 0.7 < cut.input_tokens / (whole.input_tokens / 2**steps) < 1.1
    assert MARKER in cut.text
    assert response.source_nodes[0].text.partition(" records")[0] in cut.text
    assert cut.text[:200] == whole.text[:200] and cut.text[-200:] == whole.text[-200:]


@pytest.mark.parametrize("engine", ENGINES)
def test_by_default_every_source_is_sent_whole(gemini, llm, index, engine):
    press(gemini, llm)
    response = ENGINES[engine](index, similarity_top_k=20)(QUESTION)
    assert all(node.text in prompts(gemini)[0].text for node in response.source_nodes)


@pytest.mark.parametrize("postprocessed", [False, True])
def test_tree_summarize_is_sent_every_node_of_a_summary_index(gemini, guard, llm, postprocessed):
    nodes = [TextNode(text=passage(n, "s")[:600]) for n in range(120)]
    helpers = [QuotaAwarePostprocessor(guard=guard)] * postprocessed
    engine = SummaryIndex(nodes).as_query_engine(
        llm=llm, response_mode="tree_summarize", node_postprocessors=helpers
    )
    press(gemini, llm)

    sources = engine.query(QUESTION).source_nodes

    sent = " ".join(request.text for request in prompts(gemini))
    assert len(sources) == 120
    assert all(source.text.strip() in sent for source in sources)


@pytest.mark.parametrize(
    "words", ["Ox 17 is at bay 4. ", "The committee considered several proposals. "]
)
def test_tree_summarize_packs_prompts_that_fit_a_declared_limit(gemini, clock, words):
    gemini.quotas[FLASH] = Quota(tpm=10_000)
    guard = QuotaGuard.batch(limits={FLASH: Limits(tpm=10_000)}, clock=clock)
    synthesizer = TreeSummarize(llm=QuotaAwareLLM(FLASH, guard=guard))

    assert synthesizer.get_response(QUESTION, [words * 100] * 30) == ANSWER

    assert sum(request.input_tokens for request in gemini.answered) > 10_000
    assert not gemini.refused


def test_a_refine_step_keeps_the_question_and_the_answer_so_far(gemini, guard, llm, index):
    press(gemini, llm, 2)
    small = QuotaAwareLLM(PRO, guard=guard, context_window=24_000)
    gemini.script("The answer so far.")

    with guard.options(shrink=Shrink(documents="auto")):
        index.as_query_engine(llm=small, similarity_top_k=20).query(QUESTION)

    _, refine, *_ = prompts(gemini)
    assert MARKER in refine.text and "The answer so far." in refine.text


def test_the_postprocessor_passes_everything_without_pressure(gemini, guard, index):
    helpers = [QuotaAwarePostprocessor(guard=guard)]
    response = index.as_query_engine(similarity_top_k=20, node_postprocessors=helpers).query(
        QUESTION
    )
    assert len(response.source_nodes) == 20


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("steps", [1, 2])
def test_the_sources_shown_are_the_sources_sent(gemini, guard, llm, index, engine, steps):
    ranked = [node.text for node in index.as_retriever(similarity_top_k=20).retrieve(QUESTION)]
    helpers = [QuotaAwarePostprocessor(guard=guard)]
    press(gemini, llm, steps)

    response = ENGINES[engine](index, similarity_top_k=20, node_postprocessors=helpers)(QUESTION)

    (prompt,) = prompts(gemini)
    shown = [node.text for node in response.source_nodes]
    assert len(shown) == pytest.approx(20 / 2**steps, abs=1)
    assert shown == ranked[: len(shown)] == [text for text in ranked if text in prompt.text]
    assert MARKER not in prompt.text


async def test_the_postprocessor_works_in_an_async_query(gemini, guard, llm, index):
    helpers = [QuotaAwarePostprocessor(guard=guard)]
    engine = index.as_query_engine(similarity_top_k=20, node_postprocessors=helpers)
    press(gemini, llm)

    with guard.track() as events:
        response = await engine.aquery(QUESTION)

    assert len(response.source_nodes) <= 10
    assert MARKER not in prompts(gemini)[0].text
    assert "retrieval" in [event.model for event in events]


def test_a_reduced_prompt_is_cut_for_a_further_step_only(gemini, guard, llm, index):
    helpers = [QuotaAwarePostprocessor(guard=guard)]
    press(gemini, llm)
    gemini.script(Failure("spend_rate"), model=PRO)

    with guard.options(shrink=Shrink(documents="auto")):
        index.as_query_engine(similarity_top_k=20, node_postprocessors=helpers).query(QUESTION)

    reduced, cut = gemini.requests[-2:]
    assert MARKER not in reduced.text
    assert 0.35 < cut.input_tokens / reduced.input_tokens < 0.55


def test_the_postprocessor_weighs_the_metadata_that_the_model_reads(gemini, guard, llm):
    nodes = [
        NodeWithScore(node=TextNode(text="A title", metadata={"body": passage(n, "m")}), score=n)
        for n in range(20)
    ]
    press(gemini, llm)
    kept = QuotaAwarePostprocessor(guard=guard).postprocess_nodes(nodes)
    assert 8 <= len(kept) <= 10
    assert kept == nodes[-len(kept) :]


@pytest.mark.parametrize("match_query", [False, True])
@pytest.mark.parametrize("query", ["When is the ferry?", None])
def test_a_low_scored_match_stays_on_request(gemini, guard, llm, match_query, query):
    salt = next(SALTS)
    nodes = [NodeWithScore(node=TextNode(text=passage(n, salt)), score=n) for n in range(20)]
    nodes[0].node.text += " The ferry leaves at noon."
    postprocessor = QuotaAwarePostprocessor(guard=guard, match_query=match_query)
    press(gemini, llm)

    kept = postprocessor.postprocess_nodes(nodes, query_str=query)

    assert (nodes[0] in kept) is bool(match_query and query)
    assert 8 <= len(kept) <= 10
    assert kept[-1] == nodes[-1]


def test_the_postprocessor_drops_nothing_where_documents_must_stay_whole(gemini, clock, index):
    guard = QuotaGuard(shrink=Shrink(documents=False), clock=clock)
    llm, helpers = QuotaAwareLLM(PRO, guard=guard), [QuotaAwarePostprocessor(guard=guard)]
    press(gemini, llm)

    engine = index.as_query_engine(llm=llm, similarity_top_k=20, node_postprocessors=helpers)

    assert len(engine.query(QUESTION).source_nodes) == 20
    assert MARKER not in prompts(gemini)[0].text
