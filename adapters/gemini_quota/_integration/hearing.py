"""One attempt's run of the framework: what it gave, what Gemini said, and what may be passed on.

A stream's chunk is held back in two cases. A chunk with a finish reason waits for the next one,
because Gemini may go on after `STOP`, as it does with code execution. Only the last chunk before
the real end counts as finished, and it carries the report. And once a stream has sent a
checkpoint, later chunks wait for the next checkpoint. If the connection drops, Gemini writes
everything after the last checkpoint anew, and the reader must not get both versions.
"""

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call.exchange import Attempt, Reading
from gemini_quota._integration.tap import Tap

NOTHING: Any = object()
"""Stands in for the framework's answer where only the guard has something to learn."""

_WHOLE = (None, "STOP", "CONTINUATION")


class CutShortError(ValueError, RuntimeError):
    """A structured answer stopped before its end. The stock models raise either of these types."""

    partial: str
    """The text that Gemini wrote."""


class Heard(Struct, frozen=True):
    """The framework's answer or chunk, with the guard's reading of it."""

    answer: Any
    reading: Reading
    paused: "Hearing | None" = None
    """The run to go on from, if the answer needs another request."""
    report: dict[str, Any] | None = None


class _Held(NamedTuple):
    chunk: Any
    text: str
    replies: int
    """How many of Gemini's replies had arrived when the framework gave this chunk."""


class Hearing:
    def __init__(self, exchange: Any, attempt: Attempt, earlier: "Hearing | None" = None) -> None:
        """`earlier` ran the previous part. The framework repeats its chunks, and we skip them."""
        self.tap: Tap = earlier.tap.resumed() if earlier else Tap()
        self.attempt = replace(attempt, tap=self.tap)
        self.delivered: int = earlier.delivered if earlier else 0
        """How many chunks have been passed on, in all parts of the answer."""
        self.reading = Reading()
        """The reading of this request so far. Its text is only the newest chunk's."""
        self._exchange, self._to_skip = exchange, self.delivered
        self._held: list[_Held] = []
        self._last = None

    def whole(self, answer: Any) -> Heard:
        self._read(answer)
        self.reading = self.reading.as_whole()
        if error := self.cut_short_error():
            raise error
        return Heard(answer, self.reading)

    def chunk(self, chunk: Any) -> list[Heard]:
        self._last = chunk
        if self._to_skip:
            self._to_skip -= 1
            return []
        self._read(chunk)
        self._held.append(_Held(chunk, self.reading.text, len(self.tap.replies)))
        if self.reading.finished:
            return self._release(len(self._held) - 1)
        # While chunks are held, the guard must still see that the stream is alive.
        return self._release(self._safe()) or [Heard(NOTHING, self._so_far())]

    def end(self) -> list[Heard]:
        self._read(NOTHING)
        if not self.reading.finished:
            raise ConnectionError("The stream ended without a finish reason.")
        if error := self.cut_short_error():
            raise error
        if self._held:
            last, text, _ = self._held.pop()
        else:  # The framework has dropped the chunk with the finish reason.
            last, text = self._exchange.closing_chunk(self._last) or NOTHING, ""
        return [*self._release(len(self._held)), Heard(last, replace(self.reading, text=text))]

    def pause(self) -> list[Heard]:
        """Ends a part after which the answer goes on. What followed its checkpoint is dropped."""
        self._read(NOTHING)
        # A broken stream that has not stated its output is billed by an estimate.
        stated = not self.tap.broken or bool(self.reading.usage.output_tokens)
        reading = replace(self._so_far(), has_content=True, finished=stated, resumes=True)
        return [*self._release(self._safe()), Heard(NOTHING, reading, paused=self)]

    def failure(self) -> list[Heard]:
        """The held chunks and the usage, which are passed on before an error is raised."""
        if self.tap.checkpoint:
            return self.pause()
        self._read(NOTHING)
        reading = self.reading if self.was_answered else self._so_far()
        usage = replace(reading, text="", has_content=False, has_thoughts=False)
        return [*self._release(len(self._held)), Heard(NOTHING, usage)]

    @property
    def was_answered(self) -> bool:
        """Whether Gemini's reply arrived whole, so that an error is the framework's own."""
        return not self.tap.broken and (self.reading.finished or self.tap.error_is_for_reply)

    def cut_short_error(self) -> CutShortError | None:
        """A parser would complete half a structured answer, and return it as if it were whole."""
        reason, cap = self.reading.reason, self._exchange.routes[self.attempt.index].max_output
        if reason in _WHOLE or self.reading.fault or not self._exchange.demands.structured:
            return None
        if reason != "MAX_TOKENS" and not self.reading.has_content:
            return None  # It was blocked, which the framework reports in its own way.
        advice = ""
        if reason == "MAX_TOKENS":
            advice = f" It reached max_output_tokens={cap}. Raise that cap, or ask for less."
            if not cap:
                advice = " It reached the model's default for max_output_tokens. Ask for less."
        error = CutShortError(f"The structured answer was cut short: {reason}.{advice}")
        error.partial = self.tap.text or self.reading.text
        return error

    def _read(self, answer: Any) -> None:
        if self.tap.replies:
            self.reading = self.reading.followed_by(self.tap.take())
        elif answer is not NOTHING:
            new = self._exchange.read(answer)
            if self._exchange.usage_adds_up:
                new = replace(new, usage=self.reading.usage + new.usage)
            self.reading = self.reading.followed_by(new)

    def _so_far(self, text: str = "") -> Reading:
        return replace(self.reading, text=text, **Reading().ending)

    def _safe(self) -> int:
        """How many of the held chunks Gemini would not write again after a dropped connection."""
        checkpoint = self.tap.checkpoint
        return sum(not checkpoint or held.replies <= checkpoint for held in self._held)

    def _release(self, count: int) -> list[Heard]:
        ready, self._held = self._held[:count], self._held[count:]
        self.delivered += count
        return [Heard(held.chunk, self._so_far(held.text)) for held in ready]
