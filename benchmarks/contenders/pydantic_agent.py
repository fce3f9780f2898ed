import os
from collections.abc import AsyncIterator

from httpx2 import AsyncClient, Limits
from pydantic_ai import Agent
from pydantic_ai.capabilities import ModelFallback, RetryOnModelErrors
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from benchmarks.contenders import Client


def build(models: list[str], retry_soon: bool = False, timeout: float | None = None) -> Client:
    # A client of the provider's own is closed when a fallback ends, under the other callers.
    client = AsyncClient(timeout=600, limits=Limits(max_connections=1_000))
    provider = GoogleProvider(base_url=os.environ["GOOGLE_GEMINI_BASE_URL"], http_client=client)
    first, *rest = (GoogleModel(model, provider=provider) for model in models)
    # These wait as long as Gemini's RetryInfo says. The retrying transport reads only the
    # Retry-After header, which generateContent does not send.
    waits = {"initial_delay": 1 if retry_soon else 10, "max_delay": 30 if retry_soon else 60}
    if not rest:
        remedies = [RetryOnModelErrors(max_attempts=100, **waits)]
    elif retry_soon:
        remedies = [
            RetryOnModelErrors(max_attempts=4, **waits),
            ModelFallback(*rest, passes=5, **waits),
        ]
    else:
        remedies = [ModelFallback(*rest, passes=20, **waits)]
    agent = Agent(first, capabilities=remedies, model_settings=timeout and {"timeout": timeout})

    async def astream(prompt: str) -> AsyncIterator[str]:
        async with agent.run_stream(prompt) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    return Client(agent.run_sync, agent.run, lambda result: result.output, astream)
