"""Strategies for tenacity, for calls to Gemini that no guard wraps.

@tenacity.retry(
    retry=retry_if_transient(), wait=wait_server_delay(), stop=tenacity.stop_after_attempt(6)
)
def draw(): ...
"""

import random

from tenacity import RetryCallState, retry_if_exception, wait_exponential, wait_random
from tenacity.wait import WaitBaseT, wait_base

from gemini_quota._classify import classify
from gemini_quota._ledger.remedy import HOUR, Strike, remedy_for

__all__ = ["retry_if_transient", "wait_server_delay"]

# Five such waits add up to 62 s, so six attempts outlast a limit for a minute.
_BACKOFF = wait_exponential(multiplier=2, max=60) + wait_random(0, 1)


class retry_if_transient(retry_if_exception):  # noqa: N801 (tenacity's style)
    """Retry the errors that a short wait can cure: rate limits, overload and network faults.

    A daily quota, a billing problem, a bad request and an error that is not Gemini's are raised
    at once, and so is any error whose server asks for a wait of an hour or more.
    """

    def __init__(self) -> None:
        super().__init__(_is_transient)


class wait_server_delay(wait_base):  # noqa: N801
    """Wait as long as the server asked, in the error's body or in its `Retry-After` header.

    Args:
        fallback: The wait strategy for an error that states no delay. By default the wait
            starts at 2 s and doubles up to a minute, with jitter.
    """

    def __init__(self, fallback: WaitBaseT = _BACKOFF) -> None:
        self.fallback = fallback

    def __call__(self, retry_state: RetryCallState) -> float:
        error = retry_state.outcome.exception() if retry_state.outcome else None
        if (delay := classify(error).retry_after) is None:
            return self.fallback(retry_state)
        return Strike(retry_state.attempt_number, delay, random.random()).server_delay


def _is_transient(error: BaseException) -> bool:
    diagnosis = classify(error)
    return remedy_for(diagnosis).ends == "soon" and (diagnosis.retry_after or 0) < HOUR
