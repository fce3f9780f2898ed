"""Running a call inside `job(resume=…)`: from the job's file if it can be, else under the guard.

The framework first builds its request against a `Player`, which sends nothing. If the file has an
answer to that request, the framework gets it, and no `Call` is made, so no permit is taken. If it
has none, the call runs as usual, with a `Recorder` on each attempt.
"""

import functools
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any, Generic

from msgspec.structs import replace

from gemini_quota._call import drive
from gemini_quota._call import stream as streaming
from gemini_quota._call.exchange import Attempt, Exchange, T, Unary
from gemini_quota._call.plan import DEFAULT_TIMEOUT
from gemini_quota._call.policy import Policy
from gemini_quota._call.rejections import Divide
from gemini_quota._call.reporter import free_report
from gemini_quota._call.stream import Streaming
from gemini_quota._job.file import Answer, JobFile
from gemini_quota._job.tally import Tally
from gemini_quota._job.tapes import Player, Recorder, Request
from gemini_quota._report.log import warn_once
from gemini_quota._runtime.interrupt import check_interrupt
from gemini_quota._runtime.threads import in_thread, running_loop
from gemini_quota._values.route import Route


def run(policy: Policy, exchange: Unary[T]) -> T:
    for playback in _playbacks(policy, exchange):
        with playback.tried():
            return playback.with_report(_outside_loop(exchange.send, playback.attempt))
    return drive.run(policy, exchange)


async def arun(policy: Policy, exchange: Unary[T]) -> T:
    for playback in _playbacks(policy, exchange):
        with playback.tried():
            return playback.with_report(await exchange.asend(playback.attempt))
    return await drive.arun(policy, exchange)


def stream(policy: Policy, exchange: Streaming[T]) -> Generator[T, None, None]:
    for playback in _playbacks(policy, exchange):
        with playback.tried():
            chunks: list[T] = _outside_loop(list, exchange.open(playback.attempt))
            break
    else:
        yield from streaming.stream(policy, exchange)
        return
    yield from playback.chunks(chunks)


async def astream(policy: Policy, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    for playback in _playbacks(policy, exchange):
        with playback.tried():
            chunks = [chunk async for chunk in exchange.aopen(playback.attempt)]
            break
    else:
        async with aclosing(streaming.astream(policy, exchange)) as live:
            async for chunk in live:
                yield chunk
        return
    for chunk in playback.chunks(chunks):
        yield chunk


def _outside_loop(function: Callable[[Any], T], argument: Any) -> T:
    """LlamaIndex's sync methods call `asyncio.run`, which fails in a running loop."""
    return in_thread(lambda: function(argument)).result() if running_loop() else function(argument)


def _playbacks(policy: Policy, exchange: Exchange[T]) -> Iterator["_Playback[T]"]:
    """Yield each try at a stored answer. When they run out, the exchange is set to record."""
    tallies = (block.job for block in reversed(policy.blocks) if isinstance(block.job, Tally))
    if not (file := next((tally.file for tally in tallies if tally.file), None)):
        return
    if not exchange.replayable:
        warn_once(file, "A job does not keep or replay the answers of the Interactions API.")
        return
    check_interrupt(policy.scopes)
    file.check()
    playback = _Playback(policy, exchange, file)
    yield playback
    while playback.answers:
        playback.prepare_next()
        yield playback
    if request := playback.request:
        if 0 < playback.alike < len(request.digests):
            raise Divide(playback.alike)
        exchange.record = functools.partial(
            _record, file, request, playback.tenant, exchange.routes
        )


class _Stop(BaseException):
    """Ends the framework's run at its request. The SDK would catch an `Exception`."""


class _Playback(Generic[T]):
    """The search for one call's stored answer."""

    def __init__(self, policy: Policy, exchange: Exchange[T], file: JobFile) -> None:
        self._policy, self._exchange, self._file = policy, exchange, file
        self._fallbacks = {_name(route): at for at, route in enumerate(exchange.routes) if at}
        self._index, self._was_played = 0, False
        self.tenant = policy.tenant
        self.request: Request | None = None
        """The request to the first model, under which any model's answer is stored."""
        self.answers: list[Answer] = []
        self.alike = 0
        """Where to divide a list of texts, so that the first part is all stored or all new."""

    @property
    def attempt(self) -> Attempt:
        return Attempt(self._index, DEFAULT_TIMEOUT, tape=Player(self._find), is_replay=True)

    @contextmanager
    def tried(self) -> Iterator[None]:
        """Swallow the framework's errors. A stored answer that it rejects is asked afresh."""
        with suppress(_Stop, Exception):
            yield

    def prepare_next(self) -> None:
        """Turn to the fallback whose answer was found, or else look for another answer."""
        index = self._answered_by
        if self._was_played or index == self._index:
            index, self.answers = 0, []
        self._index, self._was_played = index, False

    @property
    def _answered_by(self) -> int:
        """The position in the chain of the model whose answer was found."""
        return self._fallbacks.get(self.answers[0].fallback or "", 0)

    def with_report(self, answer: T) -> T:
        exchange, stored = self._exchange, self.answers[0]
        report = free_report(self._policy, exchange, self._index)
        report |= {"tier": stored.tier, "shrunk": stored.shrunk}
        endpoint = exchange.routes[self._index].project.endpoint
        foreign = endpoint != exchange.first_project.endpoint
        return exchange.annotate(answer, report, endpoint if foreign else None)

    def chunks(self, chunks: list[T]) -> Iterator[T]:
        """The last chunk of a stream carries its report."""
        yield from chunks[:-1]
        yield self.with_report(chunks[-1])

    def _find(self, request: Request) -> list[str]:
        if not self.answers:
            self.request = request
            found = self._file.claim(request.digests, self.tenant, self._fallbacks)
            if isinstance(found, int):
                self.alike = found
                raise _Stop
            self.answers = found
        if self._was_played or self._index != self._answered_by:
            raise _Stop
        self._was_played = True
        return request.join([answer.replies for answer in self.answers])


def _record(
    file: JobFile, request: Request, tenant: str | None, routes: Sequence[Route], attempt: Attempt
) -> Attempt:
    """Give an attempt a tape, whose replies go into the file if they become the call's answer."""
    fallback, ticket = _name(routes[attempt.index]) if attempt.index else None, attempt.ticket

    def keep(replies: list[str], report: dict[str, Any]) -> None:
        cost = report["cost"] and report["cost"] / len(request.digests)
        about = cost, report["tier"], fallback, report["shrunk"], ticket.origin if ticket else None
        answers = [Answer(each, *about) for each in request.split(replies)]
        file.keep(request.digests, tenant, answers)

    return replace(attempt, tape=Recorder(keep))


def _name(route: Route) -> str:
    """Name a fallback with the settings in which it may differ from the first model."""
    return f"{route.name} {tuple(route.thinking)} {route.max_output} {sorted(route.tools)}"
