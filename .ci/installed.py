"""Uses each extra named on the command line, with commas between them."""

import importlib
import sys

from gemini_quota.testing import FakeGemini, Quota

FLASH, EMBEDDING = "gemini-flash-latest", "gemini-embedding-2"
MODULES = {
    "otel": "opentelemetry.metrics",
    "plot": "matplotlib.figure",
    "redis": "redis",
}

# Each of these must give all its public names with nothing but that extra.
PACKAGES = {
    "genai": ["gemini_quota.genai"],
    "langchain": ["langchain_gemini_quota"],
    "llamaindex": ["llama_index.embeddings.gemini_quota", "llama_index.llms.gemini_quota"],
}
CORE = ["gemini_quota", "gemini_quota.hooks", "gemini_quota.testing"]


def genai():
    from google.genai import Client

    from gemini_quota.genai import quota_aware, report_of

    client = quota_aware(Client(), fallbacks=[FLASH])
    response = client.models.generate_content(model="gemini-pro-latest", contents="Hello")
    assert report_of(response)["model"] == FLASH
    assert list(client.chats.create(model=FLASH).send_message_stream("Hello"))
    assert client.models.embed_content(model=EMBEDDING, contents="Hello").embeddings
    assert client.interactions.create(model=FLASH, input="Hello").output_text
    assert list(client.interactions.create(model=FLASH, input="Hello", stream=True))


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
        for package in CORE + PACKAGES.get(extra, []):
            exec(f"from {package} import *", {})
        if extra in MODULES:
            importlib.import_module(MODULES[extra])
        else:
            {"genai": genai, "langchain": langchain, "llamaindex": llamaindex}[extra]()
