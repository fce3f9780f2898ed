"""Streams. Until the first content they are retried like any call; after it, never."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import replace
from typing import ClassVar, Generic

from gemini_quota._call.call import Call
from gemini_quota._call.drive import aretry, retry
from gemini_quota._call.exchange import Attempt, Exchange, Reading, T
from gemini_quota._call.policy import Policy
from gemini_quota._runtime.threads import off_loop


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

    def __init__(self, call: Call[T], exchange: Streaming[T]) -> None:
        self._call = call
        self._exchange = exchange
        self._texts: list[str] = []
        self._last: T | None = None
        self.reading = Reading()
        self.unsent: list[T] = []

    @property
    def text(self) -> str:
        return "".join(self._texts)

    def take(self, chunk: T) -> None:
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
        first_finish = new.finished and not old.finished
        self.unsent.append(self._call.annotate(chunk, self.reading) if first_finish else chunk)

    def end(self) -> None:
        if not self.reading.finished:
            closers = self._exchange.unfinished(self._last)
            self.reading = replace(self.reading, finished=True)
            self.unsent += [self._call.annotate(chunk, self.reading) for chunk in closers]

    def flush(self) -> list[T]:
        chunks, self.unsent = self.unsent, []
        return chunks


def stream(policy: Policy, exchange: Streaming[T]) -> Generator[T, None, None]:
    call = Call(policy, exchange, streaming=True)

    def begin(attempt: Attempt) -> tuple[tuple[Generator[T, None, None], _Progress[T]], Reading]:
        chunks, progress = exchange.open(attempt), _Progress(call, exchange)
        for chunk in chunks:
            progress.take(chunk)
            if progress.reading.has_content:
                break
        else:
            progress.end()
        return (chunks, progress), progress.reading

    (chunks, progress), _ = retry(call, begin)
    try:
        with closing(chunks):
            yield from progress.flush()
            for chunk in chunks:
                progress.take(chunk)
                yield from progress.flush()
        progress.end()
        yield from progress.flush()
    except Exception as error:
        failure = call.interrupted(error, progress.text)
        raise failure from failure.__cause__
    finally:
        call.finish(progress.reading)


async def astream(policy: Policy, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    call = Call(policy, exchange, streaming=True)

    async def begin(
        attempt: Attempt,
    ) -> tuple[tuple[AsyncGenerator[T, None], _Progress[T]], Reading]:
        chunks, progress = exchange.aopen(attempt), _Progress(call, exchange)
        async for chunk in chunks:
            progress.take(chunk)
            if progress.reading.has_content:
                break
        else:
            progress.end()
        return (chunks, progress), progress.reading

    (chunks, progress), _ = await aretry(call, begin)
    try:
        async with aclosing(chunks):
            for ready in progress.flush():
                yield ready
            async for chunk in chunks:
                progress.take(chunk)
                for ready in progress.flush():
                    yield ready
        progress.end()
        for ready in progress.flush():
            yield ready
    except Exception as error:
        failure = await off_loop(policy.store.shared, call.interrupted, error, progress.text)
        raise failure from failure.__cause__
    finally:
        call.finish(progress.reading)
