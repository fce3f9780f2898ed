"""One answer, over as many requests as it takes.

Gemini 4 gives a long answer in parts, and a broken stream can go on from its last checkpoint. The
SDK would send those further requests by itself. We make each part a call of its own, so that it is
admitted, retried and billed like any other. For the next part the framework is run again, and the
tap gives the SDK the earlier parts without a request.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, cast

from msgspec.structs import replace

from gemini_quota._call.exchange import Attempt, Exchange, Reading, T, Unary
from gemini_quota._call.isolation import isolated
from gemini_quota._call.stream import Streaming
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._integration.hearing import NOTHING, CutShortError, Heard, Hearing
from gemini_quota._integration.tap import Paused
from gemini_quota._job import replay
from gemini_quota._values.error import QuotaError
from gemini_quota._values.prompt import Turn

_SUMMED = ("attempts", "waited", "cost")
_PASSED_ON = (*Exchange.__annotations__, "announce", "aannounce")


class _Part(Unary[Heard], Streaming[Heard]):
    """The exchange, as the guard sees it for one part of the answer."""

    def __init__(self, exchange: Any, before: Heard | None = None) -> None:
        for name in _PASSED_ON:
            setattr(self, name, getattr(exchange, name))
        self.home = exchange.first_project  # Its own routes may begin later in the chain.
        self.exchange, self.before, self._first = exchange, before, 0
        self._failures: list[tuple[Exception, Hearing]] = []  # An error may not be hashable.
        if before and (earlier := before.paused):
            # Another model would have to begin again, which a stream that has begun cannot.
            self._first = earlier.attempt.index
            end = self._first + 1 if earlier.delivered else None
            self.routes = exchange.routes[self._first : end]
            self.shrinkable, self.continues = False, True
            # Gemini reads all that it has written so far again, and bills it as input.
            written = Turn("model", (), earlier.tap.output_tokens)
            self.turns = [*exchange.turns, written]

    def send(self, attempt: Attempt) -> Heard:
        hearing = self._hearing(attempt)
        try:
            return hearing.whole(self.exchange.send(hearing.attempt))
        except Paused:
            return hearing.pause()[-1]
        except Exception as error:
            hearing.failure()
            raise self._noted(error, hearing)  # noqa: B904

    async def asend(self, attempt: Attempt) -> Heard:
        hearing = self._hearing(attempt)
        try:
            return hearing.whole(await self.exchange.asend(hearing.attempt))
        except Paused:
            return hearing.pause()[-1]
        except Exception as error:
            hearing.failure()
            raise self._noted(error, hearing)  # noqa: B904

    def open(self, attempt: Attempt) -> Generator[Heard, None, None]:
        hearing = self._hearing(attempt)
        try:
            with closing(self.exchange.open(hearing.attempt)) as chunks:
                for chunk in chunks:
                    yield from hearing.chunk(chunk)
            yield from hearing.end()
        except Paused:
            yield from hearing.pause()
        except Exception as error:
            yield from hearing.failure()
            raise self._noted(error, hearing)  # noqa: B904

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[Heard, None]:
        hearing = self._hearing(attempt)
        try:
            async with aclosing(self.exchange.aopen(hearing.attempt)) as chunks:
                while (chunk := await _next(chunks, attempt.timeout)) is not NOTHING:
                    for heard in hearing.chunk(chunk):
                        yield heard
            for heard in hearing.end():
                yield heard
        except Paused:
            for heard in hearing.pause():
                yield heard
        except Exception as error:
            for heard in hearing.failure():
                yield heard
            raise self._noted(error, hearing)  # noqa: B904

    def read(self, heard: Heard) -> Reading:
        return heard.reading

    def read_error(self, error: Exception) -> Reading | None:
        hearing = self._hearing_of(error)
        if hearing and hearing.was_answered:
            return hearing.reading.as_whole()
        return cast(Reading | None, self.exchange.read_error(error))

    def usage_before(self, error: Exception) -> Reading | None:
        hearing = self._hearing_of(error)
        if hearing and hearing.reading.usage.input_tokens:
            return replace(hearing.reading, finished=False)
        return None

    def annotate(self, heard: Heard, report: dict[str, Any], signed_at: str | None) -> Heard:
        if earlier := self.before and self.before.report:
            report = joined(earlier, report)
        if heard.answer is NOTHING:
            return replace(heard, report=report)
        return replace(heard, answer=self.exchange.annotate(heard.answer, report, signed_at))

    def _hearing(self, attempt: Attempt) -> Hearing:
        if attempt.index == 0 and (earlier := self.before and self.before.paused):
            # A continuation repeats the first request, but no cap of ours may end the answer.
            same = replace(earlier.attempt, timeout=attempt.timeout, ticket=attempt.ticket)
            same = replace(same, tape=attempt.tape, is_replay=attempt.is_replay)
            return Hearing(self.exchange, replace(same, max_output=None), earlier)
        return Hearing(self.exchange, replace(attempt, index=attempt.index + self._first))

    def _noted(self, error: Exception, hearing: Hearing) -> Exception:
        """The error to raise. A parser's complaint about half an answer does not name the cause."""
        if hearing.was_answered and not isinstance(error, CutShortError):
            error = hearing.cut_short_error() or error
        self._failures.append((error, hearing))
        return error

    def _hearing_of(self, error: Exception) -> Hearing | None:
        return next((hearing for each, hearing in self._failures if each is error), None)


async def _next(chunks: AsyncGenerator[Any, None], silence: float) -> Any:
    """On aiohttp the SDK can only time a whole stream, so we time its silences."""
    async with asyncio.timeout(silence):
        return await anext(chunks, NOTHING)


def joined(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Adds up the reports of two calls that the user made as one."""
    shrunk = (earlier if earlier["model"] == later["model"] else later)["shrunk"]
    return later | {name: _sum(earlier[name], later[name]) for name in _SUMMED} | {"shrunk": shrunk}


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else round(one + other, 9)


class _Stream:
    """The parts of a streamed answer. There is another for as long as the last one was paused."""

    def __init__(self, exchange: Any) -> None:
        self._exchange = exchange
        self._paused: Heard | None = None
        self._texts: list[str] = []

    def __iter__(self) -> Iterator[_Part]:
        yield _Part(self._exchange)
        while before := self._paused:
            self._paused = None
            yield _Part(self._exchange, before)

    def take(self, heard: Heard) -> list[Any]:
        self._texts.append(heard.reading.text)
        self._paused = heard if heard.paused else None
        return [] if heard.answer is NOTHING else [heard.answer]

    @contextmanager
    def whole_partial(self) -> Iterator[None]:
        earlier = "".join(self._texts)
        try:
            yield
        except QuotaError as error:
            if earlier:
                error.partial = earlier + (error.partial or "")
            raise


def run(guard: QuotaGuard, exchange: Unary[T]) -> T:
    with (policy := policy_of(guard)).one_deadline():
        heard = replay.run(policy, _Part(exchange))
        while heard.paused:
            heard = replay.run(policy, _Part(exchange, heard))
    return cast(T, heard.answer)


async def arun(guard: QuotaGuard, exchange: Unary[T]) -> T:
    with (policy := policy_of(guard)).one_deadline():
        heard = await replay.arun(policy, _Part(exchange))
        while heard.paused:
            heard = await replay.arun(policy, _Part(exchange, heard))
    return cast(T, heard.answer)


@isolated
def stream(guard: QuotaGuard, exchange: Streaming[T]) -> Generator[T, None, None]:
    answer = _Stream(exchange)
    for part in answer:
        with answer.whole_partial(), closing(replay.stream(policy_of(guard), part)) as chunks:
            for heard in chunks:
                yield from answer.take(heard)


@isolated
async def astream(guard: QuotaGuard, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    answer = _Stream(exchange)
    for part in answer:
        with answer.whole_partial():
            async with aclosing(replay.astream(policy_of(guard), part)) as chunks:
                async for heard in chunks:
                    for chunk in answer.take(heard):
                        yield chunk
