"""What an error from Gemini means."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

Dimension = Literal["requests", "input_tokens", "images"]

IDENTICAL_PAYLOAD = "identical-payload"
"""The `quota_id` that we give Google's limit on repeating one request, which has no id."""


class Kind(StrEnum):
    """The problems that call for different remedies."""

    RATE_LIMIT = "rate_limit"
    DAILY_QUOTA = "daily_quota"
    ZERO_QUOTA = "zero_quota"
    MODEL_UNAVAILABLE = "model_unavailable"
    SPEND_RATE = "spend_rate"
    OVERLOADED = "overloaded"
    CAPACITY = "capacity"
    NETWORK = "network"
    UNKNOWN_429 = "unknown_429"
    BILLING = "billing"
    CONTEXT_OVERFLOW = "context_overflow"
    AUTH = "auth"
    BAD_REQUEST = "bad_request"
    STORAGE_QUOTA = "storage_quota"
    BUDGET = "budget"
    """The user's own cap on spending stopped the call. Google has not refused it."""
    DEADLINE = "deadline"
    """The time that the user allowed for the call, or for its job, ran out."""
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The classifier's reading of one error. Whatever the error did not state is `None`.

    The repr leaves out all text taken from the error, since any of it may echo a prompt.
    """

    kind: Kind
    dimension: Dimension | None = None
    retry_after: float | None = None
    """The server's delay in seconds: the largest, where it gave several."""
    model: str | None = field(default=None, repr=False)
    """The model that the error names, which may not be the one asked for."""
    limit: int | None = None
    quota_id: str | None = field(default=None, repr=False)
    code: str | None = field(default=None, repr=False)
    """The server's name for the error, such as `RESOURCE_EXHAUSTED` or `too_many_requests`."""
    status: int | None = None
    """The HTTP status."""
    message: str = field(default="", repr=False)
    """The server's message, with keys redacted."""
    evidence: str = field(default="", repr=False)
    """The part of the error that decided the kind."""
