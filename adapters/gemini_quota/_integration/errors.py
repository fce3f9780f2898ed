"""A `QuotaError` that is also the SDK's error, so that existing handlers catch it."""

from typing import Any, Self, cast

from google.genai.errors import APIError, ClientError, ServerError

from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.error import QuotaError

_UNAVAILABLE = 503, "UNAVAILABLE"
_EXHAUSTED = 429, "RESOURCE_EXHAUSTED"
_STATUSES = {
    Kind.OVERLOADED: _UNAVAILABLE,
    Kind.NETWORK: _UNAVAILABLE,
    Kind.DEADLINE: _UNAVAILABLE,
    Kind.MODEL_UNAVAILABLE: (404, "NOT_FOUND"),
}


def status_for(diagnosis: Diagnosis) -> tuple[int, str]:
    return _STATUSES.get(diagnosis.kind, _EXHAUSTED)


class _SdkError(APIError):
    """The SDK's error, built from a message, since there may be no HTTP response."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)


class GenaiQuotaError(QuotaError, _SdkError):
    """A `QuotaError` that is also the SDK's error. Like `OSError`, it becomes a subclass."""

    def __new__(cls, *args: Any, diagnosis: Diagnosis | None = None, **_: Any) -> Self:
        return cast(Self, Exception.__new__(cls.class_for(diagnosis) if diagnosis else cls, *args))

    @staticmethod
    def class_for(diagnosis: Diagnosis) -> type["GenaiQuotaError"]:
        return ServerQuotaError if status_for(diagnosis) == _UNAVAILABLE else ClientQuotaError

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message, **details)
        self.code, self.status = status_for(self.diagnosis)
        self.message, self.response = message, None
        self.details = {"error": {"code": self.code, "status": self.status, "message": message}}


class ClientQuotaError(GenaiQuotaError, ClientError):
    pass


class ServerQuotaError(GenaiQuotaError, ServerError):
    pass
