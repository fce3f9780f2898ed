"""What a test tells the simulator to answer."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.options import check_numbers, number, require_number

ToolCall = tuple[str, Mapping[str, Any]]

SERVER_KINDS = [kind for kind in Kind if kind not in (Kind.BUDGET, Kind.DEADLINE)]


@dataclass(frozen=True, slots=True)
class Failure:
    """An error: Gemini's own for a `kind`, or a `status` and `body` sent as they are."""

    kind: Kind | str | None = None
    _: KW_ONLY
    retry_after: float | None = number(None, example=7.5)
    status: int | None = number(None, least=200, example=429)
    body: Mapping[str, Any] | list[Any] | str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.kind is None) == (self.status is None) or (self.kind and self.body is not None):
            raise ValueError(
                'Failure takes either a kind, as in Failure("rate_limit"), '
                "or a status and a body, as in Failure(status=429, body={...})."
            )
        if self.kind is not None and self.kind not in SERVER_KINDS:
            kinds = ", ".join(SERVER_KINDS)
            raise ValueError(
                f"{self.kind!r} is not a kind of error that Gemini gives. Use: {kinds}."
            )
        check_numbers(self)
        if self.retry_after is not None and self.kind is None:
            raise ValueError("retry_after needs a kind. Put the delay in body or headers.")


@dataclass(frozen=True, slots=True)
class Reply:
    """An answer. The request's output cap and stop sequences still apply to it."""

    text: str | None = None
    """`None` is the default answer, or no text where there are `tool_calls` or a `then`."""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    """Each call is a pair of a tool's name and its arguments."""
    thoughts: str = "Weighing the question."
    """The thought summary, for a request that asks for one."""
    thinking_tokens: int | None = number(None, example=1)
    """`None` follows the request's thinking level or budget."""
    finish_reason: str | None = "STOP"
    """`None` ends the answer without one. After "CONTINUATION" the SDK asks for the rest."""
    blocked: str | None = None
    """The reason, such as "SAFETY", for which the prompt is blocked and nothing is generated."""
    then: Failure | None = None
    """Ends a stream with this error, inside the HTTP 200. Any other request just fails."""
    cut_after: int | None = number(None, example=1)
    """A stream sends only this many chunks of its text. It then ends with the error in `then`, or
    else cleanly but with no finish reason."""
    code: str | None = None
    """Code that the model runs before it answers. As in Gemini, that chunk of a stream has STOP."""
    images: int = number(0, example=1)
    """How many images follow the text."""
    tool_tokens: int = number(0, example=1)
    """Tokens that built-in tools, such as URL context, have read. They are billed as input."""
    queries: int | None = number(None, example=1)
    """The queries of Search or Maps. `None` is one if the request has such a tool."""
    usage: Mapping[str, Any] = field(default_factory=dict)
    """Fields, by their names on the wire, that replace the reported usage. The bill stays true."""
    vectors: Callable[[list[list[float]]], Sequence[Any]] | None = None
    """For embeddings: a function from the right vectors to the ones that are sent."""
    silence: float = number(0.0, example=5)
    """Real seconds before the first byte."""
    hold: threading.Event | float | None = None
    """Pauses a stream after its first text, and any other answer before it begins. The pause
    lasts until the event is set, or for this many seconds on the simulator's clock."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str | None):
            raise TypeError(f"A reply's text is a str; got {self.text!r}. For JSON, dump it first.")
        if not isinstance(self.then, Failure | None):
            raise TypeError(f'then takes a Failure, as in Failure("overloaded"); got {self.then!r}')
        if self.blocked is not None and not isinstance(self.blocked, str):
            raise TypeError(f'blocked takes a reason, such as "SAFETY"; got {self.blocked!r}.')
        if self.blocked and (self.text or self.tool_calls or self.then):
            raise ValueError('A blocked prompt has no answer. Try finish_reason="SAFETY".')
        for call in self.tool_calls:
            match call:
                case (str(), Mapping()):
                    pass
                case _:
                    raise TypeError(f'A tool call is a pair like ("add", {{"a": 1}}); got {call!r}')
        if not (self.vectors is None or callable(self.vectors)):
            raise TypeError(f"vectors is a function, such as lambda v: v[1:]; got {self.vectors!r}")
        check_numbers(self)
        if not isinstance(self.hold, threading.Event | None):
            require_number("hold", self.hold, least=0, example=60)


Step = str | Reply | Failure | None


def as_outcome(step: object) -> Reply | Failure:
    if isinstance(step, Reply | Failure):
        return step
    if isinstance(step, str | None):
        return Reply(step)
    raise TypeError(f"An answer is a str, a Reply, a Failure or None; got {step!r}.")


class Script:
    """Queued outcomes. A model takes from its own queue first, then from the one for any model."""

    def __init__(self) -> None:
        self._queues: defaultdict[str | None, deque[Reply | Failure]] = defaultdict(deque)

    def add(self, steps: Iterable[Step], model: str | None) -> None:
        self._queues[model].extend([as_outcome(step) for step in steps])

    def take(self, names: Iterable[str], *, embedding: bool) -> Reply | Failure | None:
        for name in names:
            if own := self._queues.get(name):
                return own.popleft()
        shared = self._queues[None]
        # A RAG query both embeds and asks, and neither request may use up the other's step.
        if not shared or (_has_content if embedding else _has_vectors)(shared[0]):
            return None
        return shared.popleft()


def _has_vectors(outcome: Reply | Failure) -> bool:
    return isinstance(outcome, Reply) and outcome.vectors is not None


def _has_content(outcome: Reply | Failure) -> bool:
    return isinstance(outcome, Reply) and (
        outcome.text is not None or bool(outcome.tool_calls or outcome.blocked)
    )
