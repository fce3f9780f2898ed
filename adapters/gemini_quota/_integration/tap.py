"""The tap reads Gemini's own replies, because every framework hides a part of them.

For each attempt, an exchange gives its stock model `tapped(client, attempt)` in place of its
client. `run` and `stream` then take each `Reading` from the replies, even where the framework
raises for one or drops a chunk. The exchange's own `read` counts only where nothing passed the tap,
as with the Interactions API.

A request's timeout and retries are not set here, since a tracer that has patched the client, such
as LangSmith's `wrap_gemini`, sends it past the tap.
"""

from asyncio import CancelledError
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from functools import partial
from typing import Any

from gemini_quota._batch.client import batching
from gemini_quota._call.exchange import Attempt, Reading
from gemini_quota._sdk import reply as replies
from gemini_quota._sdk.stand_in import Senders, original_of, senders_of, stand_in
from gemini_quota._values.price import Usage


class Paused(BaseException):
    """The SDK wants the rest of a long answer. It would catch an `Exception`, so this is none."""


class Tap:
    """Lets one request through, after it has replayed the earlier parts of the answer.

    Args:
        paid: The replies to each earlier request.
        written: The output tokens in those replies.
    """

    def __init__(self, paid: Sequence[Sequence[Any]] = (), written: int = 0) -> None:
        self.paid, self._to_replay, self._written = paid, list(paid), written
        self._sent = False
        self._error: Exception | None = None
        self._has_content = any(replies.has_content(reply) for each in paid for reply in each)
        self._metering: dict[str, Any] = {"usage": Usage()}
        self._reasons: dict[int, str | None] = {}
        self._may_resume = True
        self._stopped = False
        """A reply has had a final reason, after which the SDK never resumes from a checkpoint."""
        self._taken = 0
        self.replies: list[Any] = []
        self.checkpoint = 0
        """How many of `replies` lead up to the last checkpoint, if the SDK would resume from it."""
        self.broken = False
        """The request has failed, or its stream has ended too early."""
        self.error_is_for_reply = False
        """Set by an exchange that raises for what Gemini answered, though it gave no reason."""

    @property
    def reason(self) -> str | None:
        """The finish or block reason, such as `SAFETY`, once every candidate has ended."""
        reasons = [reason for _, reason in sorted(self._reasons.items())]
        if not (reasons and all(reasons)) or (reasons[0] == "CONTINUATION" and self._may_resume):
            return None
        return "MAX_TOKENS" if "MAX_TOKENS" in reasons else reasons[0]

    @property
    def answer(self) -> list[Any]:
        """The replies to all parts of the answer."""
        return [reply for part in (*self.paid, self.replies) for reply in part]

    @property
    def text(self) -> str:
        return "".join(map(replies.text_of, self.answer))

    @property
    def output_tokens(self) -> int:
        """The tokens that the model has written, in all parts of the answer."""
        return self._written + max(0, int(self._metering["usage"].output_tokens))

    def resumed(self) -> "Tap":
        """The tap for the answer's next part."""
        return Tap([*self.paid, self.replies[: self.checkpoint or None]], self.output_tokens)

    def take(self) -> Reading:
        """The content that is new since the last time, with the usage so far."""
        new, self._taken = self.replies[self._taken :], len(self.replies)
        reason = self.reason
        return Reading(
            text="".join(map(replies.text_of, new)),
            has_content=self._has_content if reason else any(map(replies.has_content, new)),
            has_thoughts=any(map(replies.has_thoughts, new)),
            **replies.ending(reason, has_content=self._has_content),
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
            self._check_end()

    async def astream(self, stream: Any, **request: Any) -> AsyncGenerator[Any, None]:
        if self._to_replay:
            for chunk in self._replay():
                yield chunk
            return
        with self._only_request():
            async with aclosing(stream(**request)) as chunks:
                async for chunk in chunks:
                    yield self._note(chunk, request)
            self._check_end()

    def _check_end(self) -> None:
        """A missing finish reason gives away a cut stream, and the errors that the SDK drops."""
        ended = self._reasons and all(self._reasons.values())
        if not ended and (self.replies or self.paid):
            raise ConnectionError("The stream ended without a finish reason.")

    def _replay(self) -> list[Any]:
        return [reply.model_copy(deep=True) for reply in self._to_replay.pop(0)]

    @contextmanager
    def _only_request(self) -> Iterator[None]:
        if self._sent:
            # The SDK is asking for more. The guard must hear of any error, and admit the request.
            raise self._error or Paused()
        self._sent = True
        try:
            yield
        except Exception as error:
            self.broken, self._error = True, error
            raise
        except CancelledError:
            self.broken = True
            raise

    def _note(self, reply: Any, request: dict[str, Any]) -> Any:
        self._has_content |= replies.has_content(reply)
        metering = replies.metering(reply)
        usage = self._metering["usage"].updated(metering.get("usage", Usage()))
        self._metering |= metering | {"usage": usage}
        self._reasons |= replies.reasons_of(reply)
        self._may_resume = (
            getattr(request.get("config"), "automatic_continuation", None) is not False
        )
        self._stopped |= bool(self.reason or reply.prompt_feedback)
        if self._stopped or not self._may_resume:
            self.checkpoint = 0
        elif replies.has_checkpoint(reply):
            self.checkpoint = len(self.replies) + 1
        # The SDK changes the parts of an answer as it joins them, and we may have to replay them.
        only_part = self.reason and not (self.paid or self.replies)
        self.replies.append(reply if only_part else reply.model_copy(deep=True))
        return reply


def tap_of(attempt: Attempt) -> Tap:
    assert isinstance(attempt.tap, Tap)
    return attempt.tap


def transported(client: Any, attempt: Attempt) -> Any:
    """The client that sends an attempt: by the batch tier and through a job's tape, if any."""
    client = batching(client, attempt)
    return attempt.tape.around(client) if attempt.tape else client


def tapped(client: Any, attempt: Attempt) -> Any:
    """A `genai.Client` for this attempt. It shares `client`'s connections."""
    client = original_of(client)  # A guarded client would otherwise be guarded twice.
    client = transported(client, attempt)
    tap, real = tap_of(attempt), senders_of(client, whole_answers=False)
    hooks: tuple[Any, ...] = tap.send, tap.asend, tap.stream, tap.astream
    return stand_in(client, Senders(*map(partial, hooks, real)), whole_answers=False)
