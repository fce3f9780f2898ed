"""A `QuotaError` that is also an error of the Interactions API, which has exceptions of its own."""

from typing import Any

from gemini_quota import Diagnosis, QuotaError
from gemini_quota._integration import (
    ClientQuotaError,
    GenaiQuotaError,
    Interrupted,
    ServerQuotaError,
    interaction_errors,
    status_for,
)

compat_errors = interaction_errors()


class InteractionQuotaError(GenaiQuotaError, compat_errors.APIStatusError):  # type: ignore[misc, name-defined]
    """A `QuotaError` that handlers of the Interactions API's own exceptions also catch."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message, **details)
        self.status_code, self.body = self.code, self.details

    @staticmethod
    def class_for(diagnosis: Diagnosis) -> type[GenaiQuotaError]:
        return {404: NoModelError, 429: NoQuotaError}.get(status_for(diagnosis)[0], NoAnswerError)


class NoQuotaError(InteractionQuotaError, ClientQuotaError, compat_errors.RateLimitError):  # type: ignore[misc, name-defined]
    pass


class NoModelError(InteractionQuotaError, ClientQuotaError, compat_errors.NotFoundError):  # type: ignore[misc, name-defined]
    pass


class NoAnswerError(InteractionQuotaError, ServerQuotaError, compat_errors.InternalServerError):  # type: ignore[misc, name-defined]
    pass


class InterruptedQuotaError(InteractionQuotaError, Interrupted):  # type: ignore[misc]
    """A `QuotaError` for a later part of a long answer, with the SDK's token to resume from."""

    @staticmethod
    def class_for(diagnosis: Diagnosis) -> type[GenaiQuotaError]:
        return InterruptedQuotaError

    @classmethod
    def of(cls, error: Any, wrapper: Exception) -> QuotaError:
        both = cls(str(error), diagnosis=error.diagnosis)
        both.__dict__ = vars(error) | vars(wrapper)
        both.__cause__ = error.__cause__
        return both
