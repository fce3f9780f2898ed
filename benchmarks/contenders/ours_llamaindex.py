from collections.abc import AsyncIterator

from llama_index.llms.gemini_quota import QuotaAwareLLM

from benchmarks.contenders import Client
from gemini_quota import QuotaGuard


def build(models: list[str], guard: QuotaGuard | None = None) -> Client:
    guard = guard or QuotaGuard()
    llm = QuotaAwareLLM(models=models, guard=guard)

    async def astream(prompt: str) -> AsyncIterator[object]:
        async for chunk in await llm.astream_complete(prompt):
            yield chunk

    return Client(
        llm.complete,
        llm.acomplete,
        astream=astream,
        as_tenant=lambda name: guard.options(tenant=name),
    )
