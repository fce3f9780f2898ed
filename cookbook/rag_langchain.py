"""RAG in LangChain: index without losing a batch, and answer under a spend limit.

Indexing waits out every limit. Embeddings are cached on disk, so a run that you stop pays only for
what is missing when you run it again.

Under a spend limit the compressor drops the lowest-ranked pages whole. A question whose pages were
chosen before the limit showed waits, and is sent with all of them.

A full spend window can outlast the default `max_wait`. Pass 660 if a late answer beats an error.
"""

from _samples import manual, spend_limit_at
from _simulator import simulator_or_live
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_classic.storage import LocalFileStore
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareCompressor, QuotaAwareEmbeddings

EMBEDDING = "gemini-embedding-2"
PROMPT = ChatPromptTemplate(
    [("system", "Answer in one sentence from these pages.\n\n{context}"), ("user", "{question}")]
)


def embeddings(guard: QuotaGuard) -> CacheBackedEmbeddings:
    return CacheBackedEmbeddings.from_bytes_store(
        QuotaAwareEmbeddings(model=EMBEDDING, guard=guard),
        LocalFileStore("embeddings"),
        namespace=EMBEDDING,
        key_encoder="sha256",
        # By default nothing is saved until every text is done.
        batch_size=50,
    )


def build_index(pages: list[str], indexing: QuotaGuard, asking: QuotaGuard) -> VectorStore:
    embeddings(indexing).embed_documents(pages)
    # The store finds those in the cache. Its own model embeds the questions, which cannot wait.
    return InMemoryVectorStore.from_texts(pages, embeddings(asking))


def answer(question: str, index: VectorStore, guard: QuotaGuard) -> None:
    retriever = ContextualCompressionRetriever(
        base_retriever=index.as_retriever(search_kwargs={"k": 30}),
        base_compressor=QuotaAwareCompressor(guard=guard),
    )
    chain = PROMPT | QuotaAwareChatModel(model="gemini-flash-latest", guard=guard)

    sources = [document.page_content for document in retriever.invoke(question)]
    message = chain.invoke({"context": "\n\n".join(sources), "question": question})
    print(f"{question} {message.text} (from {len(sources)} pages)")


if __name__ == "__main__":
    with simulator_or_live({EMBEDDING: Quota(rpm=100)}, reply=spend_limit_at("P42")) as run:
        guard = QuotaGuard(clock=run.clock)
        pages = manual(120)
        index = build_index(pages, QuotaGuard.batch(clock=run.clock), guard)
        print(f"Indexed {len(pages)} pages.")
        for pump in (7, 42, 99, 118):
            answer(f"How often do I service P{pump}?", index, guard)
