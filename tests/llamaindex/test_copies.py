"""Copies, dumps and pickles."""

import copy
import pickle
import socket
import threading

import pytest
from google.genai.types import HttpOptions
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.extractors import KeywordExtractor
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.ingestion.pipeline import get_transformation_hash
from llama_index.core.schema import TextNode
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaAwarePostprocessor

from gemini_quota import QuotaGuard
from gemini_quota.testing import Failure
from tests.llamaindex.app import config, stock, vertex
from tests.names import EMBEDDING, FLASH, PRO, wire

SECRET = "my-secret"
SMALL = {"output_dimensionality": 8}


def unpickled(component):
    return pickle.loads(pickle.dumps(component))


def nodes():
    return [TextNode(text=f"Text {n}") for n in range(4)]


@pytest.mark.parametrize("duplicate", [copy.copy, QuotaAwareLLM.model_copy, unpickled])
def test_a_copy_has_the_same_chain_settings_and_guard(gemini, duplicate):
    guard = QuotaGuard(max_wait=7)
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, generation_config={"seed": 1})
    gemini.script(Failure("daily_quota"))

    twin = duplicate(llm)
    twin.complete("Hello")
    llm.complete("Hello")

    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (FLASH, None)]
    assert config(gemini.requests[1]) == {"seed": 1}
    assert repr(twin.guard) == repr(guard)


def test_a_dump_rebuilds_the_chain_and_its_temperature(gemini):
    llm = QuotaAwareLLM.from_json(QuotaAwareLLM(models=[FLASH, PRO], temperature=0.3).to_json())
    llm.complete("Hello")
    assert llm.models == [FLASH, PRO]
    assert config(gemini.requests[0]) == {"temperature": 0.3}


def test_pickling_leaves_a_configured_model_whole(gemini):
    counter = TokenCountingHandler()
    counter.lock = threading.Lock()
    model = stock(PRO, temperature=0.3, callback_manager=CallbackManager([counter]))
    llm = QuotaAwareLLM(model)

    unpickled(llm).complete("Hello")
    model.complete("Hello")
    llm.complete("Hello")

    assert config(gemini.answered[0])["temperature"] == 0.3
    assert len(counter.llm_token_counts) == 2


@pytest.mark.parametrize("wrapper", [QuotaAwareLLM, QuotaAwareEmbedding])
@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": SECRET},
        {"http_options": {"headers": {"x-goog-api-key": SECRET}}},
        {"http_options": HttpOptions(headers={"Authorization": f"Bearer {SECRET}"})},
        {"vertexai_config": vertex(SECRET)},
    ],
    ids=["key", "header", "options", "vertex"],
)
def test_no_repr_dump_or_pickle_holds_a_credential(gemini, wrapper, settings):
    model = wrapper(PRO, **settings)
    forms = (repr(model), str(model), model.to_dict(), model.to_json(), model.to_payload())
    assert SECRET not in str((forms, pickle.dumps(model)))


def test_a_configured_models_key_is_in_no_repr_dump_or_pickle(gemini):
    llm = QuotaAwareLLM(stock(PRO, api_key=SECRET))
    assert SECRET not in str((repr(llm), llm.to_json(), llm.to_payload(), pickle.dumps(llm)))


def test_other_headers_survive_a_pickle(gemini):
    options = HttpOptions(headers={"x-team": "search"})
    unpickled(QuotaAwareLLM(PRO, http_options=options)).complete("Hello")
    assert gemini.requests[0].headers["x-team"] == "search"


def test_unpickling_without_a_key_says_so(gemini, monkeypatch):
    data = pickle.dumps(QuotaAwareLLM(PRO))
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="Set GOOGLE_API_KEY"):
        patch.delenv("GOOGLE_API_KEY")
        pickle.loads(data)


@pytest.mark.parametrize("wrapper", [QuotaAwareLLM, QuotaAwareEmbedding, QuotaAwarePostprocessor])
def test_a_guard_that_cannot_be_pickled_is_not_swapped_for_the_default(gemini, wrapper):
    guard = QuotaGuard(on_event=lambda event: None)
    component = wrapper(*([] if wrapper is QuotaAwarePostprocessor else [PRO]), guard=guard)
    with pytest.raises((AttributeError, pickle.PicklingError), match="lambda"):
        pickle.dumps(component)
    assert component.guard is guard


def test_a_postprocessor_keeps_its_guard_and_options_in_a_pickle():
    postprocessor = QuotaAwarePostprocessor(guard=QuotaGuard(pool="prod"), match_query=True)
    copy = unpickled(postprocessor)
    assert "pool='prod'" in repr(copy.guard)
    assert copy.match_query


def test_an_ingestion_cache_tells_settings_apart_but_not_guards(gemini):
    def key(transformation):
        return get_transformation_hash(nodes(), transformation)

    def extractor(**settings):
        return KeywordExtractor(llm=QuotaAwareLLM(PRO, **settings))

    embedding, patient = QuotaAwareEmbedding(EMBEDDING), QuotaGuard(max_wait=600)
    assert key(embedding) == key(unpickled(embedding))
    assert key(embedding) == key(QuotaAwareEmbedding(EMBEDDING, guard=patient))
    assert key(embedding) != key(QuotaAwareEmbedding(EMBEDDING, embedding_config=SMALL))
    assert key(extractor()) == key(extractor(guard=patient)) != key(extractor(temperature=0.9))


def test_an_ingestion_pipeline_runs_on_spawned_workers(gemini):
    extractor = KeywordExtractor(llm=QuotaAwareLLM(models=[PRO, FLASH]), show_progress=False)
    embedding = QuotaAwareEmbedding(EMBEDDING, embedding_config=SMALL)
    pipeline = IngestionPipeline(transformations=[extractor, embedding])
    gemini.retire(PRO)

    done = pipeline.run(nodes=nodes(), num_workers=2)

    assert [len(node.embedding) for node in done] == [8] * 4
    assert all(FLASH in node.metadata["excerpt_keywords"] for node in done)
    embedded = [request for request in gemini.answered if request.model == EMBEDDING]
    assert sum(len(request.texts) for request in embedded) == 4


@pytest.mark.parametrize("wrapper", [QuotaAwareLLM, QuotaAwareEmbedding, QuotaAwarePostprocessor])
def test_no_repr_dump_or_pickle_holds_the_stores_password(gemini, wrapper):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        guard = QuotaGuard(store=f"redis://:{SECRET}@127.0.0.1:{unanswered.getsockname()[1]}")
        part = wrapper(*([] if wrapper is QuotaAwarePostprocessor else [PRO]), guard=guard)
        assert SECRET not in str((repr(part), part.to_json(), pickle.dumps(part)))
