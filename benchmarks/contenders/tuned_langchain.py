from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_google_genai import ChatGoogleGenerativeAI

from benchmarks.contenders import Client

_SOON = {"initial": 0.5, "jitter": 0.5, "max": 30}
# It cannot read the server's delay. Waits of 10, 20 and 30 s just outlast a minute.
_LATE = {"initial": 10, "max": 30}


def build(
    models: list[str],
    rpm: int | None = None,
    retry_soon: bool = False,
    timeout: float | None = None,
) -> Client:
    limiter = InMemoryRateLimiter(requests_per_second=rpm / 60) if rpm else None
    # By default each model would send six requests before the next one got its turn.
    llms = [
        ChatGoogleGenerativeAI(model=model, max_retries=1, rate_limiter=limiter, timeout=timeout)
        for model in models
    ]
    if retry_soon:
        tries = [*[4] * (len(llms) - 1), 20]
        llms = [
            llm.with_retry(exponential_jitter_params=_SOON, stop_after_attempt=most)
            for llm, most in zip(llms, tries, strict=True)
        ]
    first, *rest = llms
    chain = first.with_fallbacks(rest) if rest else first
    if not retry_soon:
        chain = chain.with_retry(exponential_jitter_params=_LATE, stop_after_attempt=20)
    # with_retry leaves streams alone, but a fallback is tried until the first chunk.
    return Client(chain.invoke, chain.ainvoke, astream=chain.with_fallbacks([chain] * 3).astream)
