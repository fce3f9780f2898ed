"""Extract keywords from 30 pages and embed them, at 20 requests a day, buying nothing twice.

LlamaIndex's IngestionCache keeps a step only when all of its nodes are done, so a job longer than
a day's quota would keep nothing. `guard.job(resume=…)` keeps each answer and each vector as it
arrives, also if the run is stopped or killed.
"""

from _samples import manual
from _simulator import simulator_or_live
from llama_index.core import Document
from llama_index.core.extractors import KeywordExtractor
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota

MODEL = "gemini-flash-latest"


def ingest(pages: list[str], guard: QuotaGuard) -> None:
    llm = QuotaAwareLLM(MODEL, guard=guard)
    embedding = QuotaAwareEmbedding("gemini-embedding-2", guard=guard)
    keywords = KeywordExtractor(llm=llm, show_progress=False)
    pipeline = IngestionPipeline(transformations=[TokenTextSplitter(), keywords, embedding])
    with guard.job(resume="ingestion.db"), guard.track() as events:
        nodes = pipeline.run(documents=[Document(text=page) for page in pages])
    bought = sum(event.type == "answer" and event.model == MODEL for event in events)
    print(f"{len(nodes)} pages ingested, {bought} answers bought.")


if __name__ == "__main__":
    with simulator_or_live({MODEL: Quota(rpd=20)}) as run:
        # It never cuts a page, and sleeps through the daily reset.
        guard = QuotaGuard.batch(clock=run.clock)
        pages = manual(3 if run.live else 30)
        ingest(pages, guard)

        print("\nAgain, with two more pages:")
        ingest(manual(len(pages) + 2), guard)
