"""`QuotaError` as LangChain's own handlers expect it."""

from collections.abc import Callable
from dataclasses import dataclass

from langchain_google_genai.chat_models import GoogleRateLimitError

from gemini_quota import QuotaError

RetryOn = tuple[type[BaseException], ...] | Callable[[BaseException], bool]


class GoogleQuotaError(QuotaError, GoogleRateLimitError):
    """Caught as either. Its remedies have been tried, so it is not retryable."""


@dataclass(frozen=True)
class UnlessQuota:
    """A `with_retry` condition that leaves quota failures alone."""

    retry_on: RetryOn

    def __call__(self, error: BaseException) -> bool:
        if isinstance(error, QuotaError):
            return False
        if callable(self.retry_on):
            return self.retry_on(error)
        return isinstance(error, self.retry_on or Exception)
