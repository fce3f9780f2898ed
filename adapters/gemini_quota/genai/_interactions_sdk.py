"""Every use of the SDK's private names that guarding `interactions.create` needs.

The SDK's resource has two layers. The generated class sends one request and retries it. Its
subclass checks the arguments, asks for the rest of a long answer and resumes a dropped stream.
The guard goes between the two, so each request is a call and the SDK still joins the answers.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import httpx
from google.genai import errors
from google.genai._gaos.lib import compat_errors
from google.genai._gaos.utils.eventstreaming import AsyncStream, Stream

from gemini_quota import Diagnosis, QuotaError, classify
from gemini_quota.genai._error import (
    ClientQuotaError,
    GenaiQuotaError,
    ServerQuotaError,
    status_for,
)

__all__ = ["AsyncStream", "Stream"]

Interrupted: Any = getattr(errors, "ContinuationInterruptedError", InterruptedError)
"""The SDK wraps the failure of a later part in this. A release that lacks it wraps nothing."""


def create_through(resource: Any, send: Callable[..., Any], **arguments: Any) -> Any:
    """Run the SDK's `create`, which hands each of its requests to `send`."""
    intercepted: Any = object.__new__(_with_interceptor(resource.__class__))
    vars(intercepted).update(vars(resource), send=send)
    return intercepted.create(**arguments)


def create_once(resource: Any, **request: Any) -> Any:
    """Send exactly one request. With `attempts=1`, SDK 2 would still send two."""
    once = copy.copy(resource)
    once.sdk_configuration = copy.copy(resource.sdk_configuration)
    once.sdk_configuration.retry_config = None
    generated: Any = type(resource).__mro__[1]
    return generated.create(once, **request)


def error_from(reported: Any) -> Exception:
    """Turn an error that the server reported inside a 200 into the SDK's exception for it."""
    body = {"error": dict(reported or {})}
    status = classify(body).status
    response: Any = httpx.Response(status or 200, request=httpx.Request("POST", ""))
    return compat_errors.APIError.generate(status, body, None, response)


@functools.cache
def _with_interceptor(upper: type) -> type:
    def create(self: Any, **request: Any) -> Any:
        return self.send(**request)

    return type(
        upper.__name__, (upper, type("Interceptor", upper.__bases__, {"create": create})), {}
    )


class InteractionQuotaError(GenaiQuotaError, compat_errors.APIStatusError):  # type: ignore[misc]
    """A `QuotaError` that handlers of the Interactions API's own exceptions also catch."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message, **details)
        self.status_code, self.body = self.code, self.details

    @staticmethod
    def class_for(diagnosis: Diagnosis) -> type[GenaiQuotaError]:
        return {404: NoModelError, 429: NoQuotaError}.get(status_for(diagnosis)[0], NoAnswerError)


class NoQuotaError(InteractionQuotaError, ClientQuotaError, compat_errors.RateLimitError):  # type: ignore[misc]
    pass


class NoModelError(InteractionQuotaError, ClientQuotaError, compat_errors.NotFoundError):  # type: ignore[misc]
    pass


class NoAnswerError(InteractionQuotaError, ServerQuotaError, compat_errors.InternalServerError):  # type: ignore[misc]
    pass


class InterruptedQuotaError(InteractionQuotaError, Interrupted):  # type: ignore[misc]
    """A `QuotaError` for a later part of a long answer, with the SDK's token to resume from."""

    @staticmethod
    def class_for(diagnosis: Diagnosis) -> type[GenaiQuotaError]:
        return InterruptedQuotaError

    @classmethod
    def of(cls, error: QuotaError, wrapper: Exception) -> QuotaError:
        both = cls(str(error), diagnosis=error.diagnosis)
        both.__dict__ = vars(error) | vars(wrapper)
        both.__cause__ = error.__cause__
        return both
