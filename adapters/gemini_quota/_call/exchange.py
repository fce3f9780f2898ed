"""What an integration provides for a call. It translates, and decides nothing."""

from abc import ABC, abstractmethod
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from gemini_quota._values.error import QuotaError
from gemini_quota._values.prompt import Cut, Turn
from gemini_quota._values.route import Route, Thinking

T = TypeVar("T")

REPORT_KEY = "gemini_quota"
SIGNED_AT_KEY = "gemini_quota_endpoint"
"""Marks a message whose thought signatures are not from the chain's first endpoint."""

PLACEHOLDER_SIGNATURE = urlsafe_b64decode("skip_thought_signature_validator")
"""Accepted by every endpoint. The SDK encodes it again, so the server sees those words."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """How to send one request."""

    index: int
    """Of the model in the chain."""
    timeout: float
    """Seconds of silence."""
    thinking: Thinking | None = None
    """`None` leaves the user's setting, here and in `max_output`."""
    max_output: int | None = None
    cut: Cut | None = None
    resign: frozenset[int] = frozenset()
    """The turns that need the placeholder signature."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What the guard needs to know of an answer, or of a chunk of one."""

    text: str = ""
    has_content: bool = False
    """Text, thoughts, media or a tool call: anything that a reader could have used."""
    finished: bool = False
    cut_short: bool = False
    input_tokens: int = 0
    output_tokens: int = 0


class Exchange(Generic[T]):
    """One call in a framework's terms. `T` is its answer, or a chunk of a stream."""

    error: ClassVar[type[QuotaError]] = QuotaError
    raises_when_cut: ClassVar[bool] = False
    """The framework has no way to return an answer that was cut short."""

    routes: Sequence[Route]
    turns: Sequence[Turn]
    requests = 1
    overhead_tokens = 0
    """The estimated size of its tool declarations and schemas."""
    shrinkable = True
    bulk = False
    """One batch of many. Its budget for waiting starts again with each batch that succeeds."""
    structured = False
    """Half an answer is worth nothing."""
    text_output = True
    modalities: frozenset[str] = frozenset()
    """What it asks for besides text."""
    may_call_tools = False
    shows_thoughts = False
    has_fallback = False
    """The framework has another model to try if this call fails."""
    home: str | None = None
    """The endpoint that unmarked signatures are from, if not that of the first route."""

    def read(self, answer: T) -> Reading:
        return Reading(has_content=True, finished=True)

    def annotate(self, answer: T, report: dict[str, Any], signed_at: str | None) -> T:
        return answer

    def means_cut_short(self, error: Exception) -> bool:
        return False


class Unary(Exchange[T], ABC):
    @abstractmethod
    def send(self, attempt: Attempt) -> T:
        """Send exactly one request."""

    @abstractmethod
    async def asend(self, attempt: Attempt) -> T: ...
