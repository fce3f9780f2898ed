"""What the wire tells a call: what it is for, and what Gemini has replied."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Literal, Protocol

from msgspec import Struct

from gemini_quota._call.blocks import Blocks
from gemini_quota._call.options import Options
from gemini_quota._call.policy import Policy
from gemini_quota._pool.payer import Payer
from gemini_quota._report.advice import SkipReason
from gemini_quota._values.error import QuotaError
from gemini_quota._values.events import Event
from gemini_quota._values.price import Usage
from gemini_quota._values.prompt import Turn
from gemini_quota._values.route import Project, Route

_MALFORMED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE")


class Caller(Protocol):
    """Whoever made the call."""

    policy: Policy
    blocks: Blocks
    error: type[QuotaError]
    blocks_loop: bool
    """It was made while an event loop was running in its thread."""
    bulk: bool
    """The call is one batch of many, so `max_wait` starts again whenever any batch succeeds."""
    has_fallback: bool
    """The framework has another model to try if this call fails."""
    home: Project | None
    """The project of the application's first model, if the framework fell back to this chain."""

    def announce(self, wait: Event) -> None: ...
    async def aannounce(self, wait: Event) -> None: ...


class CallSpec(Struct, kw_only=True, dict=True):
    """What a call asks for, as the request to its first model shows it."""

    routes: list[Route]
    caller: Caller
    home: Project
    """The project of the application's first model, which `pool=` names.

    A thought signature is taken to be from its endpoint, unless it is known to be from another.
    """
    turns: Sequence[Turn]
    skipped: Mapping[int, SkipReason] = {}
    """The models that cannot go on from what another has begun."""
    streams: bool = False
    requests: int = 1
    """Gemini counts each text to embed as a request."""
    candidates: int = 1
    """How many answers it asks for. Each is billed, and each may reach the output cap."""
    declarations: int = 0
    """The estimated tokens of its tools and schemas."""
    modalities: frozenset[str] = frozenset()
    """The kinds of output that it asks for besides text, such as `image`."""
    structured: bool = False
    """The answer must follow a schema. A forced tool call is one way to ask that."""
    outline: Hashable = None
    """The names of its settings, with their flags and counts but none of their text."""
    generates: bool = True
    """False for embeddings, which have no output to pay for and no model to fall back to."""
    repeatable: bool = True
    """False if sending the request twice would start its work twice, as for an agent."""
    continues: bool = False
    """The request continues earlier ones, so its usage teaches nothing about `turns`."""
    shrinkable: bool = True

    @property
    def policy(self) -> Policy:
        return self.caller.policy

    @cached_property
    def options(self) -> Options:
        return self.policy.options_in(self.caller.blocks)

    @cached_property
    def payer(self) -> Payer:
        return self.policy.payer(self.home)

    @property
    def calls(self) -> int:
        """How many of a job's calls it counts as. A long answer counts with its first part."""
        return 0 if self.continues else self.requests


class Reading(Struct, frozen=True):
    """What a reply has said so far."""

    has_content: bool = False
    """It holds text, media or a tool call."""
    has_thoughts: bool = False
    finished: bool = False
    reason: str | None = None
    """Gemini's finish or block reason, such as `MAX_TOKENS`."""
    resumes: bool = False
    """Another call will ask for the rest of the answer."""
    usage: Usage = Usage()
    version: str | None = None
    """The reply's `modelVersion`."""
    tier: str | None = None
    """The service tier that served the request, in lower case, if the reply says."""

    @property
    def fault(self) -> Literal["empty", "malformed"] | None:
        """It ended with nothing in it, or with a broken tool call. Being blocked is no fault."""
        if self.reason in _MALFORMED:
            return "malformed"
        return "empty" if self.finished and not self.has_content and self.is_whole else None

    @property
    def has_begun(self) -> bool:
        return self.has_content or self.has_thoughts

    @property
    def is_whole(self) -> bool:
        return self.reason in (None, "STOP")


class Outcome(Protocol):
    """A request that has failed, or whose reply has begun to arrive."""

    error: BaseException | None
    has_ended: bool
    """The reply has arrived in full. An error is then a fault of the answer, and has no remedy."""

    @property
    def reading(self) -> Reading: ...

    def discard(self) -> None:
        """Let go of its stream, which closes the connection."""
