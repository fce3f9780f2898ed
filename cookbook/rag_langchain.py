"""RAG in LangChain: index without losing a batch, and answer under a spend limit.

Embeddings wait out a minute limit batch by batch. They are cached on disk, so a run that a daily
quota stops pays only for what is missing when you run it again.

Under a spend limit the lowest-ranked pages are dropped whole. A question whose pages were
chosen before the limit showed loses the middle of its prompt instead.
"""

from _samples import manual
from _simulator import simulator_or_live
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_classic.storage import LocalFileStore
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota, Spend
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareCompressor, QuotaAwareEmbeddings

EMBEDDING = "gemini-embedding-2"
PROMPT = ChatPromptTemplate(
    [("system", "Answer in one sentence from these pages.\n\n{context}"), ("user", "{question}")]
)


def build_index(pages: list[str], guard: QuotaGuard) -> VectorStore:
    embeddings = CacheBackedEmbeddings.from_bytes_store(
        QuotaAwareEmbeddings(model=EMBEDDING, guard=guard),
        LocalFileStore("embeddings"),
        namespace=EMBEDDING,
        key_encoder="sha256",
        # By default nothing is saved until every text is done.
        batch_size=50,
    )
    return InMemoryVectorStore.from_texts(pages, embeddings)


def answer(questions: list[str], index: VectorStore, guard: QuotaGuard) -> None:
    retriever = ContextualCompressionRetriever(
        base_retriever=index.as_retriever(search_kwargs={"k": 30}),
        base_compressor=QuotaAwareCompressor(guard=guard),
    )
    chain = PROMPT | QuotaAwareChatModel(model="gemini-flash-latest", guard=guard)

    for question in questions:
        sources = [document.page_content for document in retriever.invoke(question)]
        message = chain.invoke({"context": "\n\n".join(sources), "question": question})
        print(f"{question} {message.text}")
        print(f"  from {len(sources)} pages, best first: {sources[0][:40]}...")


if __name__ == "__main__":
    with simulator_or_live({EMBEDDING: Quota(rpm=100)}, spend=Spend(tokens=75_000)) as run:
        # 660 s rides out a spend window.
        guard = QuotaGuard(max_wait=660, clock=run.clock)
        pages = manual(120)
        index = build_index(pages, guard)
        print(f"Indexed {len(pages)} pages.")
        answer([f"How often do I service P{n}?" for n in (7, 42, 99, 118)], index, guard)
