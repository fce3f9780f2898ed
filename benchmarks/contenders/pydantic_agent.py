import os

from pydantic_ai import Agent
from pydantic_ai.capabilities import ModelFallback, RetryOnModelErrors
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from benchmarks.contenders import Client


def build(models: list[str]) -> Client:
    provider = GoogleProvider(base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    first, *rest = (GoogleModel(model, provider=provider) for model in models)
    # These wait as long as Gemini's RetryInfo says. The retrying transport reads only the
    # Retry-After header, which generateContent does not send.
    waits = {"initial_delay": 10, "max_delay": 60}
    remedy = (
        ModelFallback(*rest, passes=20, **waits)
        if rest
        else RetryOnModelErrors(max_attempts=100, **waits)
    )
    agent = Agent(first, capabilities=[remedy])
    return Client(agent.run_sync, agent.run, lambda result: result.output)
