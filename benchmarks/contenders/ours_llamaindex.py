from llama_index.llms.gemini_quota import QuotaAwareLLM

from benchmarks.contenders import Client


def build(models: list[str]) -> Client:
    llm = QuotaAwareLLM(models=models)
    return Client(llm.complete, llm.acomplete)
