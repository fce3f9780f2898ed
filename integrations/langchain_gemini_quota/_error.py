"""`QuotaError` as LangChain's own handlers expect it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, cast

from langchain_core.exceptions import ModelConnectionError
from langchain_google_genai.chat_models import (
    GoogleAPIError,
    GoogleModelNotFoundError,
    GoogleRateLimitError,
)

from gemini_quota import Diagnosis, Kind, QuotaError, classify
from gemini_quota._integration import ServerQuotaError

Handled = tuple[type[BaseException], ...]


class GoogleQuotaError(QuotaError, GoogleRateLimitError):
    """A `QuotaError` that is also the stock model's rate limit error, but is not retryable.

    Like `OSError`, it picks a subclass by its cause, so that a handler written for the stock
    model's error goes on working.
    """

    def __new__(cls, *args: Any, diagnosis: Diagnosis | None = None, **_: Any) -> Self:
        chosen = _BY_KIND.get(diagnosis.kind, cls) if diagnosis else cls
        return cast(Self, Exception.__new__(chosen, *args))


class GoogleOverloadedError(GoogleQuotaError, ServerQuotaError, GoogleAPIError):
    pass


class GoogleRetiredError(GoogleQuotaError, GoogleModelNotFoundError):
    pass


class GoogleNetworkError(GoogleQuotaError, ModelConnectionError):
    pass


_BY_KIND: dict[Kind, type[GoogleQuotaError]] = {
    Kind.OVERLOADED: GoogleOverloadedError,
    Kind.MODEL_UNAVAILABLE: GoogleRetiredError,
    Kind.NETWORK: GoogleNetworkError,
    Kind.DEADLINE: GoogleNetworkError,
}


def with_network_error(handled: Handled) -> Handled:
    """The handled errors, plus our network error if they include an HTTP library's.

    The stock model raises the errors of three such libraries, and ours cannot inherit from all.
    """
    if not issubclass(GoogleNetworkError, handled) and any(map(_is_network_error, handled)):
        return (*handled, GoogleNetworkError)
    return handled


def _is_network_error(error: type[BaseException]) -> bool:
    with suppress(TypeError):
        return classify(error.__new__(error)).kind is Kind.NETWORK
    return False


@dataclass(frozen=True)
class UnlessQuota:
    """A `with_retry` condition that leaves quota failures alone."""

    retry_on: Handled | Callable[[BaseException], bool]

    def __call__(self, error: BaseException) -> bool:
        if isinstance(error, QuotaError):
            return False
        if callable(self.retry_on):
            return self.retry_on(error)
        return isinstance(error, self.retry_on or Exception)
