"""Guard a LlamaIndex query engine that is already built.

An engine keeps the models that it was built with, so setting `Settings.llm` afterwards guards
nothing. Ask its index for another engine: that embeds nothing again and sends no request. Repeat
the old engine's options, and carry over its prompts.

If you hold only the engine, `RetrieverQueryEngine.from_args(engine.retriever, llm=...)` guards the
answer, and leaves the question's embedding as it was.
"""

from _samples import look_up, manual
from _simulator import simulator_or_live
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.base.base_query_engine import BaseQueryEngine
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM
from llama_index.llms.google_genai import GoogleGenAI

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota

PRO, FLASH, EMBEDDING = "gemini-pro-latest", "gemini-flash-latest", "gemini-embedding-2"


def existing_app() -> tuple[VectorStoreIndex, BaseQueryEngine]:
    documents = [Document(text=page) for page in manual(5)]
    index = VectorStoreIndex.from_documents(documents, embed_model=GoogleGenAIEmbedding(EMBEDDING))
    return index, index.as_query_engine(llm=GoogleGenAI(model=PRO), similarity_top_k=3)


def guarded(index: VectorStoreIndex, old: BaseQueryEngine, guard: QuotaGuard) -> BaseQueryEngine:
    # Each also takes your configured stock model in place of a name.
    engine = index.as_query_engine(
        llm=QuotaAwareLLM(models=[PRO, FLASH], guard=guard),
        embed_model=QuotaAwareEmbedding(EMBEDDING, guard=guard),
        similarity_top_k=3,
    )
    engine.update_prompts(old.get_prompts())
    return engine


if __name__ == "__main__":
    with simulator_or_live({PRO: Quota(rpm=2, rpd=3)}, reply=look_up) as run:
        guard = QuotaGuard(clock=run.clock)
        engine = guarded(*existing_app(), guard)

        for question in (f"How often do I service P{n}?" for n in range(1, 6)):
            # An engine that is not guarded leaves no events.
            with guard.track() as events:
                response = engine.query(question)
            print(f"{question} ({events[-1].model}, waited {events[-1].wait:.0f} s): {response}")
