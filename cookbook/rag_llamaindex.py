"""RAG in LlamaIndex: index without losing a batch, and answer under a spend limit.

Embeddings wait out a minute limit batch by batch. They are cached on disk, so a run that a daily
quota stops pays only for what is missing when you run it again.

Under a spend limit the lowest-scored nodes are dropped whole. A question whose nodes were
chosen before the limit showed loses the middle of its prompt instead.
"""

from pathlib import Path

from _samples import manual
from _simulator import simulator_or_live
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaAwarePostprocessor

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota, Spend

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


def answer(questions: list[str], index: VectorStoreIndex, guard: QuotaGuard) -> None:
    engine = index.as_query_engine(
        llm=QuotaAwareLLM(model="gemini-flash-latest", guard=guard),
        similarity_top_k=30,
        node_postprocessors=[QuotaAwarePostprocessor(guard=guard)],
    )
    for question in questions:
        response = engine.query(question)
        sources = response.source_nodes
        print(f"{question} {response}")
        print(f"  from {len(sources)} pages, best first: {sources[0].text[:40]}...")


if __name__ == "__main__":
    with simulator_or_live({EMBEDDING: Quota(rpm=100)}, spend=Spend(tokens=75_000)) as run:
        # 660 s rides out a spend window.
        guard = QuotaGuard(max_wait=660, clock=run.clock)
        pages = manual(120)
        index = build_index(pages, guard)
        print(f"Indexed {len(pages)} pages.")
        answer([f"How often do I service P{n}?" for n in (7, 42, 99, 118)], index, guard)
