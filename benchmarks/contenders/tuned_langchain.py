from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_google_genai import ChatGoogleGenerativeAI

from benchmarks.contenders import Client


def build(models: list[str], rpm: int | None = None) -> Client:
    limiter = InMemoryRateLimiter(requests_per_second=rpm / 60) if rpm else None
    # By default each model would send six requests before the next one got its turn.
    first, *rest = (
        ChatGoogleGenerativeAI(model=model, max_retries=1, rate_limiter=limiter) for model in models
    )
    chain = (first.with_fallbacks(rest) if rest else first).with_retry(
        # It cannot read the server's delay. Waits of 10, 20 and 30 s just outlast a minute.
        exponential_jitter_params={"initial": 10, "max": 30},
        stop_after_attempt=20,
    )
    return Client(chain.invoke, chain.ainvoke)
