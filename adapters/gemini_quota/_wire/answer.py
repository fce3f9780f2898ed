"""One answer, in as many calls as it has parts."""

from base64 import urlsafe_b64decode
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager

from gemini_quota._call.drive import adrive, drive, opened
from gemini_quota._call.script_job import warn_if_outside
from gemini_quota._call.stream import atimed, timed
from gemini_quota._sdk.request import Json, Reply, Request
from gemini_quota._values.error import QuotaError
from gemini_quota._wire.invocation import Invocation
from gemini_quota._wire.part import Part
from gemini_quota._wire.response import Response
from gemini_quota._wire.stored import Stored


class CutShortError(ValueError, RuntimeError):
    """An answer stopped before its end. The stock models raise either of these types."""

    partial: str | bytes
    """The text that Gemini wrote, or else its audio."""


class Answer:
    def __init__(self, invocation: Invocation) -> None:
        self.invocation, self.client = invocation, invocation.models[0].client
        self._part: Part
        self._stored: Stored | None = None
        self._earlier: list[Response] = []
        """The parts that have ended."""
        self._unread: list[Reply] = []
        self._error: Exception | None = None

    def whole(self, request: Request) -> Reply:
        while self._needs_part:
            self._unread.append(list(self._replies(request))[-1])
        return self._unread.pop(0)

    async def awhole(self, request: Request) -> Reply:
        while self._needs_part:
            self._unread.append([reply async for reply in self._areplies(request)][-1])
        return self._unread.pop(0)

    def stream(self, request: Request) -> Generator[Reply, None, None]:
        self.invocation.streams.add(replies := self._replies(request))
        return replies

    def astream(self, request: Request) -> AsyncGenerator[Reply, None]:
        self.invocation.streams.add(replies := self._areplies(request))
        return replies

    def _replies(self, request: Request) -> Generator[Reply, None, None]:
        """One part. `_areplies` differs from this only in `await`."""
        with self._failing() as begun:
            if (rest := self._begin(request)) is None:
                call, blocks_loop = self._part.call(), self.invocation.blocks_loop
                with opened(call, in_task=False, blocks_loop=blocks_loop):
                    begun.append(
                        response := self._heard(drive(call, call.begin(), self._part.send))
                    )
                    try:
                        if not response.has_ended:
                            with closing(timed(call, response.source)) as replies:
                                while not response.has_ended:
                                    yield from response.ready()
                                    response.take(next(replies, None))
                        yield from self._unless_flawed(response)
                    except GeneratorExit:
                        raise  # The reader has all that it wants.
                    except BaseException as error:
                        response.error = error
                    finally:
                        report = drive(call, call.end(response))
                rest = self._end(response, report, is_new=True)
        yield from rest

    async def _areplies(self, request: Request) -> AsyncGenerator[Reply, None]:
        with self._failing() as begun:
            if (rest := self._begin(request)) is None:
                with opened(call := self._part.call(), in_task=True):
                    response = self._heard(await adrive(call, call.begin(), self._part.asend))
                    begun.append(response)
                    try:
                        if not response.has_ended:
                            async with aclosing(atimed(call, response.source)) as replies:
                                while not response.has_ended:
                                    for reply in response.ready():
                                        yield reply
                                    response.take(await anext(replies, None))
                        for reply in self._unless_flawed(response):
                            yield reply
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        response.error = error
                    finally:
                        report = await adrive(call, call.end(response))
                rest = self._end(response, report, is_new=True)
        for reply in rest:
            yield reply

    @property
    def _needs_part(self) -> bool:
        latest = self._earlier[-1] if self._unread else None
        return not latest or bool(latest.token and latest.form.restarts)

    @contextmanager
    def _failing(self) -> Iterator[list[Response]]:
        """Give the guard's errors the answer so far. The block adds its response to the list."""
        if self._error:
            raise self._error  # The SDK would go on from a checkpoint after any error.
        try:
            yield (begun := list[Response]())
        except Exception as error:
            self._error = error
            if isinstance(error, QuotaError | CutShortError):
                self.invocation.failure = error
                if (parts := [*self._earlier, *begun]) and parts[
                    0
                ].form.request.api != "embeddings":
                    error.partial = _said(parts)
            raise

    def _begin(self, request: Request) -> list[Reply] | None:
        """Make the next part. Returns its replies if a job's file has them."""
        if self._earlier and self._earlier[-1].token:
            self._part.go_on(self._earlier[-1], request)
        else:
            self._part, self._earlier = Part(self.invocation, request), []
        self._stored = stored = Stored.of(self._part)
        for response, answer in stored.found() if stored else ():
            if stored and not self._flaw(response) and self._is_worth_keeping(response):
                return self._end(self._heard(response), stored.report(response, answer))
        warn_if_outside(self.invocation.blocks)
        return None

    def _heard(self, response: Response) -> Response:
        """Take the response that is this part's. If a fallback gave it, it has begun afresh."""
        self.client = response.form.request.client
        if response.plan.index != self._part.author:
            self._earlier.clear()
            self._unread.clear()
        return response

    def _unless_flawed(self, response: Response) -> Iterator[Reply]:
        if flaw := self._flaw(response):
            yield from response.unfinished() if response.form.request.streams else ()
            raise flaw

    def _flaw(self, response: Response) -> Exception | None:
        """Most callers read only the text, and a parser would even complete half an object."""
        reading, route, spec = response.reading, response.form.route, self._part.spec
        if not spec.generates and not reading.has_content:
            return self.invocation.error(
                f"{route.name} answered without a sound vector for each of {spec.requests} texts. "
                "The vectors of the texts before them are in .partial.",
                attempts=self._part.attempts,
            )
        if reading.resumes:
            return None
        reason, advice = reading.reason, ""
        is_cut = reading.has_content and not (reading.is_whole or reading.fault)
        if reason == "CONTINUATION":
            is_cut = response.form.request.continues
        elif reason == "MAX_TOKENS" and route.max_output:
            is_cut = spec.structured
            advice = f" It reached max_output_tokens={route.max_output}. Raise that cap, or ask for less."
        elif reason == "MAX_TOKENS":
            is_cut |= spec.structured
            advice = " It reached the model's default for max_output_tokens. Ask for less."
        if is_cut and spec.repeatable:
            kind = "structured answer" if spec.structured else "answer"
            return CutShortError(f"The {kind} was cut short: {reason}.{advice}")
        return self.invocation.objection(response)

    def _is_worth_keeping(self, response: Response) -> bool:
        is_part = response.token or self._earlier
        return not response.reading.fault and bool(
            is_part or self.invocation.is_worth_keeping(response.text)
        )

    def _end(self, response: Response, report: Json, *, is_new: bool = False) -> list[Reply]:
        """The part's last replies. The last one of all carries the report."""
        replies = response.rest()
        if is_new and self._stored and self._is_worth_keeping(response):
            self._stored.keep(response, report)
        response.earlier, report = list(self._earlier), self.invocation.add_report(report)
        self._earlier.append(response)
        if response.token:
            return replies
        self.invocation.answered(response)
        if not (replies or response.form.request.streams):
            replies = [Reply("{}", {})]
        return [*replies[:-1], *(response.form.with_report(last, report) for last in replies[-1:])]


def _said(parts: list[Response]) -> str | bytes:
    text = "".join(part.text for part in parts)
    return (
        text or b"".join(urlsafe_b64decode(each) for part in parts for each in part.audio) or text
    )
