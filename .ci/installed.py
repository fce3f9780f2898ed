"""One guarded call through the framework named on the command line."""

import sys

from gemini_quota.testing import FakeGemini, Quota

with FakeGemini(quotas={"gemini-pro-latest": Quota(rpd=0)}):
    if sys.argv[1] == "langchain":
        from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareEmbeddings

        report = QuotaAwareChatModel().invoke("Hello").response_metadata
        vector = QuotaAwareEmbeddings(model="gemini-embedding-2").embed_query("Hello")
    else:
        from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
        from llama_index.llms.gemini_quota import QuotaAwareLLM

        report = QuotaAwareLLM().complete("Hello").additional_kwargs
        vector = QuotaAwareEmbedding(model_name="gemini-embedding-2").get_query_embedding("Hello")

assert report["gemini_quota"]["model"] == "gemini-flash-latest"
assert vector
