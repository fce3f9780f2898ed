"""One answer, in as many calls as it has parts."""

from base64 import urlsafe_b64decode
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager

from gemini_quota._call.call import Call
from gemini_quota._call.drive import adrive, astream, drive, stream
from gemini_quota._call.effects import Emit, ReaderLeft, Steps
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
        self._earlier: list[Response] = []
        """The parts that have ended."""
        self._unread: list[Reply] = []
        self._error: Exception | None = None

    # The SDK calls one of these four for each part.

    def whole(self, request: Request) -> Reply:
        return drive(self.invocation.policy, self._whole(request, in_task=False))  # type: ignore[no-any-return]

    async def awhole(self, request: Request) -> Reply:
        return await adrive(self.invocation.policy, self._whole(request, in_task=True))  # type: ignore[no-any-return]

    def stream(self, request: Request) -> Generator[Reply, None, None]:
        replies = stream(self.invocation.policy, self._next_part(request, in_task=False))
        self.invocation.streams.add(replies)
        return replies

    def astream(self, request: Request) -> AsyncGenerator[Reply, None]:
        replies = astream(self.invocation.policy, self._next_part(request, in_task=True))
        self.invocation.streams.add(replies)
        return replies

    def _whole(self, request: Request, *, in_task: bool) -> Steps[Reply]:
        while not self._unread or (self._earlier[-1].token and self._earlier[-1].form.restarts):
            *_, reply = yield from self._next_part(request, in_task=in_task)
            self._unread.append(reply)
        return self._unread.pop(0)

    def _next_part(self, request: Request, *, in_task: bool) -> Steps[list[Reply]]:
        """Emit a part's replies as they become safe to pass on, and return the last ones."""
        with self._failing() as begun:
            if self._earlier and self._earlier[-1].token:
                self._part.go_on(self._earlier[-1], request)
            else:
                self._part, self._earlier = Part(self.invocation, request, in_task=in_task), []
            if stored := Stored.of(self._part):
                for response, answer in stored.found():
                    if not self._flaw(response) and self._is_worth_keeping(response):
                        return self._end(self._heard(response), stored.report(response, answer))
            with self._part.call() as call:
                begun.append(response := self._heard((yield from call.begin())))
                has_reader = yield from self._read(call, response)
                report = yield from call.end(response)
            replies = self._end(response, report) if has_reader else []
            if stored and has_reader and self._is_worth_keeping(response):
                stored.keep(response, report)
            return replies

    def _read(self, call: Call, response: Response) -> Steps[bool]:
        """Read to the end, or to the response's error. Returns whether the reader is still there."""
        has_reader = True
        try:
            while response.stream and not response.has_ended:
                if replies := response.ready():
                    yield Emit(replies)
                response.take((yield from response.stream.next(call)))
            if flaw := self._flaw(response):
                if response.form.request.streams:
                    yield Emit(response.unfinished())
                raise flaw
        except ReaderLeft:
            has_reader = False
        except GeneratorExit:
            raise
        except BaseException as error:
            response.error = error
        yield from response.stream.close() if response.stream else ()
        return has_reader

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

    def _heard(self, response: Response) -> Response:
        """Take the response that is this part's. If a fallback gave it, it has begun afresh."""
        self.client = response.form.request.client
        if response.plan.index != self._part.author:
            self._earlier.clear()
            self._unread.clear()
        return response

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
        is_part = response.token or self._part.spec.continues
        return not response.reading.fault and bool(
            is_part or self.invocation.is_worth_keeping(response.text)
        )

    def _end(self, response: Response, report: Json) -> list[Reply]:
        """The part's last replies. The last one of all carries the report."""
        replies = response.rest()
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
