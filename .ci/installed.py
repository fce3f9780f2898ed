"""Uses each extra named on the command line, with commas between them."""

import importlib
import sys

from gemini_quota.testing import FakeGemini, Quota

FLASH, EMBEDDING = "gemini-flash-latest", "gemini-embedding-2"
MODULES = {
    "genai": "google.genai",
    "otel": "opentelemetry.metrics",
    "plot": "matplotlib.figure",
    "redis": "redis",
}


def langchain():
    from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareEmbeddings

    llm = QuotaAwareChatModel()
    assert llm.invoke("Hello").response_metadata["gemini_quota"]["model"] == FLASH
    assert list(llm.stream("Hello"))
    assert QuotaAwareEmbeddings(model=EMBEDDING).embed_query("Hello")


def llamaindex():
    from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
    from llama_index.llms.gemini_quota import QuotaAwareLLM

    llm = QuotaAwareLLM()
    assert llm.complete("Hello").additional_kwargs["gemini_quota"]["model"] == FLASH
    assert list(llm.stream_complete("Hello"))
    assert QuotaAwareEmbedding(model_name=EMBEDDING).get_text_embedding_batch(["Hello"])


with FakeGemini(quotas={"gemini-pro-latest": Quota(rpd=0)}):
    for extra in sys.argv[1].split(","):
        if extra in MODULES:
            importlib.import_module(MODULES[extra])
        else:
            {"langchain": langchain, "llamaindex": llamaindex}[extra]()
