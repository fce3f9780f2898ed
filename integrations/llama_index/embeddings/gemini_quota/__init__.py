"""gemini-quota for LlamaIndex's embeddings."""

from gemini_quota._runtime.extras import needs_extra

with needs_extra("llamaindex", "llama_index.embeddings.gemini_quota"):
    from llama_index.embeddings.gemini_quota._embedding import QuotaAwareEmbedding

__all__ = ["QuotaAwareEmbedding"]
