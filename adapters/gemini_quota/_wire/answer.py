"""One answer, in as many calls as it has parts."""

import sys
import weakref
from collections.abc import AsyncGenerator, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

from gemini_quota._call.call import Call
from gemini_quota._call.drive import astream, drive, stream
from gemini_quota._call.effects import Emit, Pause, ReaderLeft, Steps
from gemini_quota._runtime.threads import in_thread
from gemini_quota._sdk.request import Json, Reply, Request
from gemini_quota._values.error import QuotaError
from gemini_quota._wire.form import Form
from gemini_quota._wire.invocation import Invocation, OtherApi
from gemini_quota._wire.part import Part
from gemini_quota._wire.response import Response
from gemini_quota._wire.stored import Stored


class CutShortError(ValueError, RuntimeError):
    """An answer stopped before its end. The stock models raise either of these types."""

    partial: str | bytes | None
    """The text that Gemini wrote, or else its audio."""


class Answer:
    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self._forms: dict[int, Form] = {}
        self._parts: list[Response] = []
        self._unread: list[Reply] = []
        self._error: Exception | None = None
        self._paused: Steps[Any] | None = None

    @property
    def client(self) -> Any:
        """The client whose endpoint gave the latest reply."""
        latest = self._parts[-1].form.request if self._parts else self.invocation.models[0]
        return latest.client

    def own_errors(self) -> AbstractContextManager[None]:
        return nullcontext() if self.invocation.converts_errors else self.invocation.own_errors()

    # The SDK calls one of these four for each part.

    def whole(self, request: Request) -> Reply:
        return self.invocation.drive(self._steps_for(request, in_task=False))  # type: ignore[no-any-return]

    async def awhole(self, request: Request) -> Reply:
        return await self.invocation.adrive(self._steps_for(request, in_task=True))  # type: ignore[no-any-return]

    def stream(self, request: Request) -> Generator[Reply, None, None]:
        replies = stream(self.invocation.policy, self._steps_for(request, in_task=False))
        self.invocation.streams.add(replies)
        return replies

    def astream(self, request: Request) -> AsyncGenerator[Reply, None]:
        replies = astream(self.invocation.policy, self._steps_for(request, in_task=True))
        self.invocation.streams.add(replies)
        return replies

    def _steps_for(self, request: Request, *, in_task: bool) -> Steps[Any]:
        begin = self._next_part if request.streams else self._whole
        steps: Steps[Any] = self._paused or begin(request, in_task=in_task)
        # A thread that reads ahead can reach this answer, and must not keep a dropped stream alive.
        self._steps, self._paused = weakref.ref(steps), None
        self._api, self.invocation.unparsed = request.api, None
        return steps

    def _whole(self, request: Request, *, in_task: bool) -> Steps[Reply]:
        while not self._unread or (self._parts[-1].token and self._parts[-1].form.restarts):
            *_, reply = yield from self._next_part(request, in_task=in_task)
            self._unread.append(reply)
        return self._unread.pop(0)

    def _next_part(self, request: Request, *, in_task: bool) -> Steps[list[Reply]]:
        if self._error:
            raise self._error  # The SDK would go on from a checkpoint after any error.
        try:
            part = Part(self.invocation, request, self._parts, self._forms, in_task=in_task)
            return (yield from self._replies(part))
        except Exception as error:
            self._error = error
            unfinished = self._parts[-1].unfinished() if self._parts and request.streams else []
            if isinstance(error, QuotaError | CutShortError):
                self.invocation.failure = error
                error.partial = self._parts[-1].partial if self._parts else None
                if self.invocation.converts_errors and isinstance(error.__cause__, Exception):
                    self._error = error.__cause__
        if unfinished:
            yield Emit(unfinished)
        raise self._error

    def _replies(self, part: Part) -> Steps[list[Reply]]:
        """Emit a part's replies as they become safe to pass on, and return the last ones."""
        if stored := Stored.of(part):
            for response, answer in stored.found():
                if not _flaw(part, response) and stored.is_worth_keeping(response):
                    self._take(response)
                    report = stored.report(response, answer)
                    return (yield from self._end(response, response.rest(), report))
        with ExitStack() as under_way:
            call = under_way.enter_context(part.call())
            self._take(response := (yield from call.begin()))
            try:
                if response.form.request.api != self._api:
                    self.invocation.unparsed, self.invocation.parser = self, response.plan.index
                    self._paused = self._steps()
                    yield Pause(OtherApi())
                has_reader = yield from _read(part, call, response)
            except GeneratorExit:  # The garbage collector's thread may hold a lock that we need.
                response.discard()
                if not sys.is_finalizing():
                    in_thread(partial(_settle_dropped, call, response, under_way.pop_all()))
                raise
            report = yield from call.end(response)
        if not has_reader:
            return []
        replies = response.rest()
        if stored and stored.is_worth_keeping(response):
            stored.keep(response, report)
        return (yield from self._end(response, replies, report))

    def _take(self, response: Response) -> None:
        if not response.earlier:  # It is the first part, or a fallback has begun afresh.
            self._unread.clear()
        self._parts = [*response.earlier, response]

    def _end(self, response: Response, replies: list[Reply], report: Json) -> Steps[list[Reply]]:
        """Pass on the part's last replies. The last one of all carries the report."""
        report = self.invocation.add_report(report)
        if response.token:
            return replies
        if not response.form.request.streams:
            replies = replies or [Reply("{}", {})]
        elif replies[:-1]:
            yield Emit(replies[:-1])
        self.invocation.response = response
        self.invocation.mark(report, response.form.route.project.endpoint)
        return [response.form.with_report(last, report) for last in replies[-1:]]


def _read(part: Part, call: Call, response: Response) -> Steps[bool]:
    """Read to the end, or to the response's error. Returns whether the reader is still there."""
    has_reader, has_more, source = True, not response.has_ended, response.stream
    try:
        if source and has_more and call.reads_ahead:
            yield from source.read_ahead(response, call)
        while source and has_more:
            if replies := response.ready():
                yield Emit(replies)
            has_more = yield from source.follow(call) if source.ahead else source.advance(response)
        response.error = _flaw(part, response)
    except ReaderLeft:
        has_reader = False
    except GeneratorExit:
        raise
    except BaseException as error:
        response.error = error
    yield from source.close() if source else ()
    return has_reader


def _settle_dropped(call: Call, response: Response, under_way: ExitStack) -> None:
    with under_way:
        drive(call.policy, call.end(response))


def _flaw(part: Part, response: Response) -> Exception | None:
    """The error for a reply that has ended, but is not a whole answer.

    Most callers read only the text, and a parser would even complete half an object.
    """
    reading, route, spec = response.reading, response.form.route, part.spec
    if not (spec.generates or reading.has_content):
        return part.invocation.error(
            f"{route.name} answered without a sound vector for each of {spec.requests} texts. "
            "The vectors of the texts before them are in .partial.",
            attempts=part.attempts,
        )
    if reading.resumes or not spec.repeatable:
        return None
    is_cut, advice = reading.has_content and not (reading.is_whole or reading.fault), ""
    if reading.reason == "CONTINUATION":
        is_cut = response.form.request.continues
    elif reading.reason == "MAX_TOKENS":
        is_cut = spec.structured or (is_cut and not route.max_output)
        advice = " It reached the model's default for max_output_tokens. Ask for less."
        if cap := route.max_output:
            advice = f" It reached max_output_tokens={cap}. Raise that cap, or ask for less."
    if not is_cut:
        return part.invocation.objection(response)
    kind = "structured answer" if spec.structured else "answer"
    return CutShortError(f"The {kind} was cut short: {reading.reason}.{advice}")
