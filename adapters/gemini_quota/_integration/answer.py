"""One answer, read from Gemini's replies, over as many requests as it takes.

Gemini 4 gives a long answer in parts, and the SDK asks for each by itself. We make each part a
call, so that it is admitted, retried and billed like any other. For the next part the framework
is run again, and the tap gives the SDK the earlier parts without a request.
"""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call import drive
from gemini_quota._call import stream as streaming
from gemini_quota._call.blocks import carrying
from gemini_quota._call.exchange import Attempt, Exchange, Reading, T, Unary
from gemini_quota._call.stream import Streaming
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._integration.tap import Paused, Tap
from gemini_quota._values.error import QuotaError

_NOTHING: Any = object()
_SUMMED = ("attempts", "waited", "cost")
_PASSED_ON = (*Exchange.__annotations__, "announce", "aannounce")


class _Heard(Struct, frozen=True):
    """The framework's answer or chunk, if there is one, and what Gemini said."""

    answer: Any
    reading: Reading
    paused: "_Run | None" = None
    report: dict[str, Any] | None = None


class _Run:
    """One attempt's run of the framework."""

    def __init__(self, part: "_Part", attempt: Attempt) -> None:
        self._part, self._exchange = part, part.exchange
        earlier = part.before.paused if part.before and attempt.index == 0 else None
        self._tap: Tap = Tap([*earlier._tap.paid, earlier._tap.replies] if earlier else ())
        self._replayed: int = earlier.chunks if earlier else 0
        self._last, self._finished = None, False
        self.chunks: int = 0
        self.attempt: Attempt = (
            replace(earlier.attempt, timeout=attempt.timeout, tap=self._tap)
            if earlier
            else replace(attempt, index=attempt.index + part.first, tap=self._tap)
        )

    def hear(self, answer: Any) -> _Heard:
        if self._tap.replies:
            self._part.usage_adds_up = False
            reading = self._tap.take()
        else:
            reading = self._exchange.read(answer)
        self._finished |= reading.finished
        return _Heard(answer, reading)

    def hear_whole(self, answer: Any) -> _Heard:
        return _Heard(answer, self.hear(answer).reading.as_whole())

    def hear_chunk(self, chunk: Any) -> list[_Heard]:
        self.chunks, self._last = self.chunks + 1, chunk
        return [self.hear(chunk)] if self.chunks > self._replayed else []

    def pause(self) -> _Heard:
        reading = replace(self._tap.take(), has_content=True, finished=True)
        return _Heard(_NOTHING, reading, paused=self)

    def end(self) -> list[_Heard]:
        """For a last chunk that the framework has dropped."""
        if self._finished or not self._tap.reason:
            return []
        chunks = self._exchange.unfinished(self._last) or [_NOTHING]
        return [_Heard(chunk, self._tap.take()) for chunk in chunks]

    def fail(self, error: Exception) -> list[_Heard]:
        """Where the framework raises for a whole reply, that reply has been paid for."""
        tap, reading = self._tap, self._tap.whole()
        if tap.reason or tap.error_is_for_reply:
            self._part.raised_for.append((error, reading))
        usage = _Heard(_NOTHING, replace(reading, text="", has_content=False))
        return [usage] if tap.reason else []


class _Part(Unary[_Heard], Streaming[_Heard]):
    """The exchange, as the guard sees it for one part of the answer."""

    def __init__(self, exchange: Any, before: _Heard | None = None) -> None:
        for name in _PASSED_ON:
            setattr(self, name, getattr(exchange, name))
        self.home = exchange.first_account  # Its own routes may begin later in the chain.
        self.exchange, self.before, self.first = exchange, before, 0
        self.raised_for: list[tuple[Exception, Reading]] = []  # An error may not be hashable.
        if before and before.paused:
            # Another model would have to begin again, which a stream that has begun cannot.
            self.first = before.paused.attempt.index
            end = self.first + 1 if before.paused.chunks else None
            self.routes = exchange.routes[self.first : end]
            self.shrinkable = False

    def send(self, attempt: Attempt) -> _Heard:
        run = _Run(self, attempt)
        try:
            return run.hear_whole(self.exchange.send(run.attempt))
        except Paused:
            return run.pause()
        except Exception as error:
            run.fail(error)
            raise

    async def asend(self, attempt: Attempt) -> _Heard:
        run = _Run(self, attempt)
        try:
            return run.hear_whole(await self.exchange.asend(run.attempt))
        except Paused:
            return run.pause()
        except Exception as error:
            run.fail(error)
            raise

    def open(self, attempt: Attempt) -> Generator[_Heard, None, None]:
        run = _Run(self, attempt)
        try:
            with closing(self.exchange.open(run.attempt)) as chunks:
                for chunk in chunks:
                    yield from run.hear_chunk(chunk)
            yield from run.end()
        except Paused:
            yield run.pause()
        except Exception as error:
            yield from run.fail(error)
            raise

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[_Heard, None]:
        run = _Run(self, attempt)
        try:
            async with aclosing(self.exchange.aopen(run.attempt)) as chunks:
                async for chunk in chunks:
                    for heard in run.hear_chunk(chunk):
                        yield heard
            for heard in run.end():
                yield heard
        except Paused:
            yield run.pause()
        except Exception as error:
            for heard in run.fail(error):
                yield heard
            raise

    def read(self, heard: _Heard) -> Reading:
        return heard.reading

    def read_error(self, error: Exception) -> Reading | None:
        paid_for = (reading for each, reading in self.raised_for if each is error)
        return next(paid_for, None) or self.exchange.read_error(error)

    def unfinished(self, last: _Heard | None) -> list[_Heard]:
        return [_Heard(each, Reading()) for each in self.exchange.unfinished(last and last.answer)]

    def annotate(self, heard: _Heard, report: dict[str, Any], signed_at: str | None) -> _Heard:
        if earlier := self.before and self.before.report:
            report = joined(earlier, report)
        if heard.answer is _NOTHING:
            return replace(heard, report=report)
        return replace(heard, answer=self.exchange.annotate(heard.answer, report, signed_at))


def joined(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """One report for two calls that the user made as one."""
    shrunk = (earlier if earlier["model"] == later["model"] else later)["shrunk"]
    return later | {name: _sum(earlier[name], later[name]) for name in _SUMMED} | {"shrunk": shrunk}


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else round(one + other, 9)


class _Stream:
    """Gives the next part for as long as the last one was paused."""

    def __init__(self, exchange: Any) -> None:
        self._exchange = exchange
        self._paused: _Heard | None = None
        self._texts: list[str] = []

    def __iter__(self) -> Iterator[_Part]:
        yield _Part(self._exchange)
        while before := self._paused:
            self._paused = None
            yield _Part(self._exchange, before)

    def take(self, heard: _Heard) -> list[Any]:
        self._texts.append(heard.reading.text)
        self._paused = heard if heard.paused else None
        return [] if heard.answer is _NOTHING else [heard.answer]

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
        heard = drive.run(policy, _Part(exchange))
        while heard.paused:
            heard = drive.run(policy, _Part(exchange, heard))
    return cast(T, heard.answer)


async def arun(guard: QuotaGuard, exchange: Unary[T]) -> T:
    with (policy := policy_of(guard)).one_deadline():
        heard = await drive.arun(policy, _Part(exchange))
        while heard.paused:
            heard = await drive.arun(policy, _Part(exchange, heard))
    return cast(T, heard.answer)


@carrying
def stream(guard: QuotaGuard, exchange: Streaming[T]) -> Generator[T, None, None]:
    answer = _Stream(exchange)
    for part in answer:
        with answer.whole_partial(), closing(streaming.stream(policy_of(guard), part)) as chunks:
            for heard in chunks:
                yield from answer.take(heard)


@carrying
async def astream(guard: QuotaGuard, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    answer = _Stream(exchange)
    for part in answer:
        with answer.whole_partial():
            async with aclosing(streaming.astream(policy_of(guard), part)) as chunks:
                async for heard in chunks:
                    for chunk in answer.take(heard):
                        yield chunk
