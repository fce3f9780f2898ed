"""Reading Gemini's own replies, of which every framework hides a part.

An exchange gives its stock model `tapped(client, attempt)` in place of its client, for that
attempt. That is all: the door's `run` and `stream` then take each `Reading` from the replies,
also where the framework raises for one or drops a last chunk, and guard each request of a long
answer. The exchange's own `read` counts only where nothing passed the tap, as with the
Interactions API, and its `unfinished` is asked for a chunk in place of a dropped one.
`tap_of(attempt).reason` tells an exchange how the answer ended.

A request's timeout and retries are not set here, since a tracer that has patched the client, such
as LangSmith's `wrap_gemini`, sends it past the tap.
"""

from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from functools import partial
from typing import Any

from gemini_quota._call.exchange import Attempt, Reading
from gemini_quota._sdk import reply as replies
from gemini_quota._sdk.stand_in import Senders, original_of, senders_of, stand_in
from gemini_quota._values.price import Usage


class Paused(BaseException):
    """The SDK wants the rest of a long answer. No `Exception`, which it would catch."""


class Tap:
    """Lets one request through. Those before it are answered from `paid`, one list for each."""

    def __init__(self, paid: Sequence[Sequence[Any]] = ()) -> None:
        self._to_replay = list(paid)
        self._sent = False
        self._error: Exception | None = None
        self._has_content = any(replies.has_content(reply) for each in paid for reply in each)
        self._metering: dict[str, Any] = {}
        self._taken = 0
        self.paid = paid
        self.replies: list[Any] = []
        self.reason: str | None = None
        """The finish or block reason, such as `SAFETY`, once the answer has ended."""
        self.error_is_for_reply = False
        """Set by an exchange that raises for what Gemini answered, though it gave no reason."""

    def take(self) -> Reading:
        """The content that is new since the last time, with the usage so far."""
        new, self._taken = self.replies[self._taken :], len(self.replies)
        return self._read(new)

    def whole(self) -> Reading:
        return self._read(self.replies).as_whole()

    def _read(self, new: Sequence[Any]) -> Reading:
        return Reading(
            text="".join(map(replies.text_of, new)),
            has_content=any(map(replies.has_content, new)),
            has_thoughts=any(map(replies.has_thoughts, new)),
            **replies.ending(self.reason, has_content=self._has_content),
            **self._metering,
        )

    def send(self, send: Any, **request: Any) -> Any:
        if self._to_replay:
            return self._replay()[0]
        with self._only_request():
            return self._note(send(**request), request)

    async def asend(self, send: Any, **request: Any) -> Any:
        if self._to_replay:
            return self._replay()[0]
        with self._only_request():
            return self._note(await send(**request), request)

    def stream(self, stream: Any, **request: Any) -> Generator[Any, None, None]:
        if self._to_replay:
            yield from self._replay()
            return
        with self._only_request(), closing(stream(**request)) as chunks:
            for chunk in chunks:
                yield self._note(chunk, request)

    async def astream(self, stream: Any, **request: Any) -> AsyncGenerator[Any, None]:
        if self._to_replay:
            for chunk in self._replay():
                yield chunk
            return
        with self._only_request():
            async with aclosing(stream(**request)) as chunks:
                async for chunk in chunks:
                    yield self._note(chunk, request)

    def _replay(self) -> list[Any]:
        return [reply.model_copy(deep=True) for reply in self._to_replay.pop(0)]

    @contextmanager
    def _only_request(self) -> Iterator[None]:
        if self._sent:
            # The SDK would resume a broken stream, and the guard would never hear of the error.
            raise self._error or Paused()
        self._sent = True
        try:
            yield
        except Exception as error:
            self._error = error
            raise

    def _note(self, reply: Any, request: dict[str, Any]) -> Any:
        self._has_content |= replies.has_content(reply)
        metering = replies.metering(reply)
        usage = self._metering.get("usage", Usage()) | metering.get("usage", Usage())
        self._metering |= metering | {"usage": usage}
        reason = replies.reason_of(reply)
        continues = getattr(request.get("config"), "automatic_continuation", None) is not False
        if reason and not (reason == "CONTINUATION" and continues):
            self.reason = reason
        # The SDK changes the parts of an answer as it joins them, and we may have to replay them.
        only_part = self.reason and not (self.paid or self.replies)
        self.replies.append(reply if only_part else reply.model_copy(deep=True))
        return reply


def tap_of(attempt: Attempt) -> Tap:
    assert isinstance(attempt.tap, Tap)
    return attempt.tap


def tapped(client: Any, attempt: Attempt) -> Any:
    """A `genai.Client` for this attempt. It shares `client`'s connections."""
    client = original_of(client)  # One that is guarded already would be guarded twice.
    tap, real = tap_of(attempt), senders_of(client, whole_answers=False)
    hooks: tuple[Any, ...] = tap.send, tap.asend, tap.stream, tap.astream
    return stand_in(client, Senders(*map(partial, hooks, real)), whole_answers=False)
