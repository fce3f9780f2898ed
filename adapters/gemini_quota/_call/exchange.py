"""What an integration provides for a call. An exchange translates, and makes no decisions."""

from abc import ABC, abstractmethod
from base64 import urlsafe_b64decode
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call.ticket import Ticket
from gemini_quota._sdk.demands import Demands
from gemini_quota._shrink.media import type_of
from gemini_quota._values.error import QuotaError
from gemini_quota._values.events import Event
from gemini_quota._values.price import Usage
from gemini_quota._values.prompt import Cut, Turn
from gemini_quota._values.route import Project, Route, Thinking

T = TypeVar("T")

REPORT_KEY = "gemini_quota"
SIGNED_AT_KEY = "gemini_quota_endpoint"
"""Marks a message whose thought signatures are not from the chain's first endpoint."""

PLACEHOLDER_SIGNATURE = urlsafe_b64decode("skip_thought_signature_validator")
"""A thought signature that every endpoint accepts. The SDK encodes it back into those words."""


class Tape(Protocol):
    """Records or plays back the replies to one attempt, for `job(resume=…)`."""

    def around(self, client: Any) -> Any:
        """Return a client like this one, whose requests pass through the tape."""

    def keep(self, report: dict[str, Any]) -> None:
        """Store the attempt's replies, which have become the call's answer."""


class Attempt(Struct, frozen=True):
    """How to send one request."""

    index: int
    """The model's position in the chain."""
    timeout: float
    """How many seconds the request may be silent."""
    thinking: Thinking | None = None
    """`None` keeps the user's own setting, here and in `max_output`."""
    max_output: int | None = None
    cut: Cut | None = None
    hide_thoughts: bool = False
    """Leave out `include_thoughts`, which this model rejects."""
    left_out: frozenset[str] = frozenset()
    """The names of the settings in `Route.tuning` that this model rejects."""
    resign: frozenset[int] = frozenset()
    """The positions of the turns that need the placeholder signature."""
    ticket: Ticket | None = None
    """Set only for a model on the batch tier."""
    tape: Tape | None = None
    is_replay: bool = False
    """Its tape answers in Gemini's place, so nothing is sent."""
    tap: object = None
    """The `Tap` that reads the request's replies. `_integration` adds it."""


class Reading(Struct, frozen=True):
    """What the guard needs to know about an answer, or about a chunk of one."""

    text: str = ""
    has_content: bool = False
    """It holds text, media or a tool call."""
    has_thoughts: bool = False
    finished: bool = False
    reason: str | None = None
    """Gemini's finish or block reason, such as `MAX_TOKENS`."""
    cut_short: bool = False
    fault: Literal["empty", "malformed"] | None = None
    """It ended with nothing in it, or with a broken tool call. A blocked answer has no fault."""
    resumes: bool = False
    """The request has ended, and another will ask for the rest of the answer."""
    usage: Usage = Usage()
    version: str | None = None
    """The reply's `modelVersion`."""
    tier: str | None = None
    """The service tier that served the request, in lower case, if the reply says."""

    @property
    def ending(self) -> dict[str, Any]:
        """The fields that say how the answer ended."""
        return {name: getattr(self, name) for name in ("finished", "reason", "cut_short", "fault")}

    def as_whole(self) -> "Reading":
        """Read this as a whole reply, which is empty if it has no content and no finish reason."""
        if self.finished or self.has_content:
            return self
        return replace(self, finished=True, fault="empty")

    def followed_by(self, chunk: "Reading") -> "Reading":
        """The reading of a stream after one more chunk. Its text is only that chunk's."""
        has_content = self.has_content or chunk.has_content
        # Content after a finish reason shows that the stream had not ended.
        goes_on = chunk.has_content or chunk.has_thoughts
        ending = (chunk if chunk.finished or goes_on else self).ending
        if has_content and ending["fault"] == "empty":
            ending["fault"] = None
        return replace(
            chunk,
            has_content=has_content,
            has_thoughts=self.has_thoughts or chunk.has_thoughts,
            usage=self.usage.updated(chunk.usage),
            version=chunk.version or self.version,
            tier=chunk.tier or self.tier,
            **ending,
        )


class Exchange(Generic[T]):
    """One call in a framework's terms. `T` is its answer, or a chunk of a stream."""

    error: ClassVar[type[QuotaError]] = QuotaError
    usage_adds_up: bool = False
    """Each chunk of a stream reports its own usage, rather than the total so far."""

    routes: Sequence[Route]
    turns: Sequence[Turn]
    requests: int = 1
    demands: Demands = Demands()
    shrinkable: bool = True
    generates: bool = True
    """False for embeddings, which have no output to pay for and no model to fall back to."""
    bulk: bool = False
    """The call is one batch of many, so `max_wait` starts again whenever any batch succeeds."""
    has_fallback: bool = False
    """The framework has another model to try if this call fails."""
    repeatable: bool = True
    """False if sending the request twice would start its work twice, as for an agent."""
    replayable: bool = False
    """Every request goes through its attempt's `tape`, if it has one."""
    record: "Callable[[Attempt], Attempt] | None" = None
    """Gives an attempt its tape. A job that keeps its answers sets this."""
    continues: bool = False
    """The request continues earlier ones, so its usage teaches nothing about `turns`."""
    home: Project | None = None
    """The account of the application's first model, if the framework fell back to this chain.

    `pool=` names that account's pool, and unmarked thought signatures are from its endpoint.
    """

    @property
    def media(self) -> Usage:
        """The prompt's estimated tokens of audio, images and video, which may cost more."""
        tokens = Counter[str]()
        for turn in self.turns:
            for key in turn.media:
                tokens[type_of(key).partition("/")[0]] += turn.fixed_tokens // len(turn.media)
        return Usage(
            input_audio_tokens=tokens["audio"],
            input_image_tokens=tokens["image"] + tokens["application"],  # A PDF's pages.
            input_video_tokens=tokens["video"],
        )

    @property
    def first_project(self) -> Project:
        return self.home or self.routes[0].project

    def read(self, answer: T) -> Reading:
        return Reading(has_content=True, finished=True)

    def annotate(self, answer: T, report: dict[str, Any], signed_at: str | None) -> T:
        return answer

    def read_error(self, error: Exception) -> Reading | None:
        """The reading of an answer that the server gave with a 200, if the framework raised."""
        return None

    def usage_before(self, error: Exception) -> Reading | None:
        """What a stream had reported when this error broke it, if anything."""
        return None

    def announce(self, wait: Event) -> None:
        """Tell the framework's user interface that the call has begun to wait."""

    async def aannounce(self, wait: Event) -> None:
        self.announce(wait)


class Unary(Exchange[T], ABC):
    @abstractmethod
    def send(self, attempt: Attempt) -> T:
        """Send exactly one request."""

    @abstractmethod
    async def asend(self, attempt: Attempt) -> T: ...
