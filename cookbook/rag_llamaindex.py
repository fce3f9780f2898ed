"""RAG in LlamaIndex: index without losing a batch, and answer under a spend limit.

Indexing waits out every limit. Embeddings are cached on disk, so a run that you stop with Ctrl-C
pays only for what is missing when you run it again.

Under a spend limit the postprocessor drops the lowest-scored nodes whole. A question whose nodes
were chosen before the limit showed waits, and is sent with all of them. `as_query_engine` takes the
same `llm` and postprocessor.

A full spend window can outlast the default `max_wait`. Pass 660 if a late answer beats an error.
"""

from pathlib import Path

from _samples import manual, spend_limit_at
from _simulator import simulator_or_live
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaAwarePostprocessor

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota

EMBEDDING = "gemini-embedding-2"
# The cache is keyed on the text alone, so each embedding model needs its own file.
CACHE = f"embeddings/{EMBEDDING}.json"


def build_index(pages: list[str], guard: QuotaGuard) -> VectorStoreIndex:
    cache = SimpleKVStore.from_persist_path(CACHE) if Path(CACHE).exists() else SimpleKVStore()
    embed_model = QuotaAwareEmbedding(EMBEDDING, guard=guard, embeddings_cache=cache)
    documents = [Document(text=page) for page in pages]
    try:
        return VectorStoreIndex.from_documents(documents, embed_model=embed_model)
    finally:
        cache.persist(CACHE)


def answer(question: str, index: VectorStoreIndex, guard: QuotaGuard) -> None:
    engine = index.as_chat_engine(
        chat_mode="context",
        llm=QuotaAwareLLM(model="gemini-flash-latest", guard=guard),
        # The index's own would keep a question waiting as long as a batch.
        embed_model=QuotaAwareEmbedding(EMBEDDING, guard=guard),
        similarity_top_k=30,
        node_postprocessors=[QuotaAwarePostprocessor(guard=guard)],
    )
    response = engine.chat(question)
    print(f"{question} {response} (from {len(response.source_nodes)} pages)")


if __name__ == "__main__":
    with simulator_or_live({EMBEDDING: Quota(rpm=100)}, reply=spend_limit_at("P42")) as run:
        guard = QuotaGuard(clock=run.clock)
        pages = manual(120)
        index = build_index(pages, QuotaGuard.batch(clock=run.clock))
        print(f"Indexed {len(pages)} pages.")
        for pump in (7, 42, 99, 118):
            answer(f"How often do I service P{pump}?", index, guard)
