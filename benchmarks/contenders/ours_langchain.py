from benchmarks.contenders import Client
from langchain_gemini_quota import QuotaAwareChatModel


def build(models: list[str]) -> Client:
    llm = QuotaAwareChatModel(models=models)
    return Client(llm.invoke, llm.ainvoke)
