"""gemini-quota for LlamaIndex."""

from gemini_quota._runtime.extras import needs_extra

with needs_extra("llamaindex", "llama_index.llms.gemini_quota"):
    from llama_index.llms.gemini_quota._engines import keep_blocks_of_engines
    from llama_index.llms.gemini_quota._instrumentation import QuotaWaitEvent
    from llama_index.llms.gemini_quota._llm import QuotaAwareLLM
    from llama_index.llms.gemini_quota._postprocessor import QuotaAwarePostprocessor

keep_blocks_of_engines()

__all__ = ["QuotaAwareLLM", "QuotaAwarePostprocessor", "QuotaWaitEvent"]
