"""Streams. Until the first content they are retried like any call; after it, never."""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import suppress
from typing import Any, Generic

from msgspec.structs import asdict, replace

from gemini_quota._call.call import Call
from gemini_quota._call.drive import Sent, adrive, drive, opened
from gemini_quota._call.exchange import Attempt, Exchange, Reading, T
from gemini_quota._call.policy import Policy


class Streaming(Exchange[T], ABC):
    @abstractmethod
    def open(self, attempt: Attempt) -> Generator[T, None, None]: ...

    @abstractmethod
    def aopen(self, attempt: Attempt) -> AsyncGenerator[T, None]: ...

    def unfinished(self, last: T | None) -> list[T]:
        """For a stream with no finish reason: raise, or give a last chunk to carry the report."""
        # The SDK drops some malformed errors in silence, and this is what gives them away.
        raise ConnectionError("The stream ended without a finish reason.")


def _combined(old: Reading, new: Reading, *, usage_adds_up: bool) -> Reading:
    values: dict[str, Any] = {name: was or getattr(new, name) for name, was in asdict(old).items()}
    values["usage"] = old.usage + new.usage if usage_adds_up else old.usage | new.usage
    if values["has_content"] and values["fault"] == "empty":
        values["fault"] = None  # One chunk was empty, and not the stream.
    return Reading(**values)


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
        return self.ended or self.reading.has_content or self.reading.has_thoughts

    def take(self, chunk: T | None) -> None:
        """`None` is the end."""
        if chunk is None:
            self._end()
            return
        old, new = self.reading, self._exchange.read(chunk)
        self._texts.append(new.text)
        self._last = chunk
        self.reading = _combined(old, new, usage_adds_up=self._exchange.usage_adds_up)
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

    with opened(Call(policy, exchange, streaming=True), in_task=False) as call:
        (chunks, progress), _ = drive(call, call.begin(), begin)
        failure = None
        try:
            yield from progress.flush(call)
            while not progress.ended:
                progress.take(drive(call, call.next_chunk(), lambda _: next(chunks, None)))
                yield from progress.flush(call)
        except GeneratorExit:
            raise  # The reader has all that it wants.
        except BaseException as error:
            failure = error
        finally:
            with suppress(ValueError):  # A thread that we have given up is still reading it.
                chunks.close()
            drive(call, call.end_stream(progress.reading, progress.text, failure), begin)


async def astream(policy: Policy, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    async def begin(attempt: Attempt) -> Sent:
        chunks, progress = exchange.aopen(attempt), _Progress(exchange)
        while not progress.begun:
            progress.take(await _next(chunks, attempt))
        return (chunks, progress), progress.reading

    with opened(Call(policy, exchange, streaming=True), in_task=True) as call:
        (chunks, progress), _ = await adrive(call, call.begin(), begin)
        failure = None
        try:
            while True:
                for ready in progress.flush(call):
                    yield ready
                if progress.ended:
                    break
                progress.take(
                    await adrive(call, call.next_chunk(), functools.partial(_next, chunks))
                )
        except GeneratorExit:
            raise  # The reader has all that it wants.
        except BaseException as error:
            failure = error
        finally:
            with suppress(RuntimeError):  # A task that we have cancelled is still reading it.
                await chunks.aclose()
            await adrive(call, call.end_stream(progress.reading, progress.text, failure), begin)


async def _next(chunks: AsyncGenerator[T, None], attempt: Attempt) -> T | None:
    """On aiohttp the SDK can only time a whole stream, so we time its silences."""
    async with asyncio.timeout(attempt.timeout):
        return await anext(chunks, None)
