from benchmarks.contenders import Client
from gemini_quota import QuotaGuard
from langchain_gemini_quota import QuotaAwareChatModel


def build(models: list[str], guard: QuotaGuard | None = None) -> Client:
    guard = guard or QuotaGuard()
    llm = QuotaAwareChatModel(models=models, guard=guard)
    return Client(
        llm.invoke,
        llm.ainvoke,
        astream=llm.astream,
        as_tenant=lambda name: guard.options(tenant=name),
    )
