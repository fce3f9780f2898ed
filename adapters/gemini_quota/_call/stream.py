"""Streams. Until the first content they are retried like any call; after it, never."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from dataclasses import replace
from typing import ClassVar, Generic

from gemini_quota._call.call import Call
from gemini_quota._call.drive import Sent, adrive, closing, drive
from gemini_quota._call.exchange import Attempt, Exchange, Reading, T
from gemini_quota._call.policy import Policy


class Streaming(Exchange[T], ABC):
    usage_adds_up: ClassVar[bool]
    """Each chunk reports its own usage, rather than the total so far."""

    @abstractmethod
    def open(self, attempt: Attempt) -> Generator[T, None, None]: ...

    @abstractmethod
    def aopen(self, attempt: Attempt) -> AsyncGenerator[T, None]: ...

    @abstractmethod
    def unfinished(self, last: T | None) -> list[T]:
        """For a stream with no finish reason: raise, or give a last chunk to carry the report."""


class _Progress(Generic[T]):
    """One attempt's stream so far."""

    def __init__(self, exchange: Streaming[T]) -> None:
        self._exchange = exchange
        self._texts: list[str] = []
        self._last: T | None = None
        self._unsent: list[tuple[T, bool]] = []
        """Each with whether it carries the report."""
        self.reading = Reading()
        self.ended = False

    @property
    def text(self) -> str:
        return "".join(self._texts)

    @property
    def begun(self) -> bool:
        return self.ended or self.reading.has_content

    def take(self, chunk: T | None) -> None:
        """`None` is the end."""
        if chunk is None:
            self._end()
            return
        old, new = self.reading, self._exchange.read(chunk)
        self._texts.append(new.text)
        self._last = chunk
        combine = sum if self._exchange.usage_adds_up else max
        self.reading = Reading(
            text=old.text or new.text,
            has_content=old.has_content or new.has_content,
            finished=old.finished or new.finished,
            cut_short=old.cut_short or new.cut_short,
            input_tokens=combine((old.input_tokens, new.input_tokens)),
            output_tokens=combine((old.output_tokens, new.output_tokens)),
        )
        self._unsent.append((chunk, new.finished and not old.finished))

    def flush(self, call: Call[T]) -> list[T]:
        chunks, self._unsent = self._unsent, []
        return [call.annotate(chunk, self.reading) if last else chunk for chunk, last in chunks]

    def _end(self) -> None:
        if not self.reading.finished:
            self._unsent += [(chunk, True) for chunk in self._exchange.unfinished(self._last)]
            self.reading = replace(self.reading, finished=True)
        self.ended = True


def stream(policy: Policy, exchange: Streaming[T]) -> Generator[T, None, None]:
    def begin(attempt: Attempt) -> Sent:
        chunks, progress = exchange.open(attempt), _Progress(exchange)
        while not progress.begun:
            progress.take(next(chunks, None))
        return (chunks, progress), progress.reading

    call = Call(policy, exchange, streaming=True)
    with closing(call):
        (chunks, progress), _ = drive(call, call.begin(), begin)
        failure = None
        try:
            yield from progress.flush(call)
            while not progress.ended:
                progress.take(next(chunks, None))
                yield from progress.flush(call)
        except Exception as error:
            failure = error
        finally:
            chunks.close()
            drive(call, call.end_stream(progress.reading, progress.text, failure), begin)


async def astream(policy: Policy, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    async def begin(attempt: Attempt) -> Sent:
        chunks, progress = exchange.aopen(attempt), _Progress(exchange)
        while not progress.begun:
            progress.take(await _next(chunks, attempt))
        return (chunks, progress), progress.reading

    call = Call(policy, exchange, streaming=True)
    with closing(call, on_loop=True):
        (chunks, progress), _ = await adrive(call, call.begin(), begin)
        failure = None
        try:
            while True:
                for ready in progress.flush(call):
                    yield ready
                if progress.ended:
                    break
                progress.take(await _next(chunks, call.flight.plan.attempt))
        except Exception as error:
            failure = error
        finally:
            await chunks.aclose()
            await adrive(call, call.end_stream(progress.reading, progress.text, failure), begin)


async def _next(chunks: AsyncGenerator[T, None], attempt: Attempt) -> T | None:
    """On aiohttp the SDK can only time a whole stream, so we time its silences."""
    async with asyncio.timeout(attempt.timeout):
        return await anext(chunks, None)
