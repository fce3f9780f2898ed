"""One `interactions.create`, in which each request that the SDK makes is a guarded call."""

from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any

from google.genai import Client

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    REPORT_KEY,
    CutShortError,
    arun,
    astream,
    isolated,
    joined,
    one_deadline,
    run,
    stream,
)
from gemini_quota.genai._exchange import Model
from gemini_quota.genai._interactions_exchange import InteractionRequest
from gemini_quota.genai._interactions_sdk import (
    AsyncStream,
    Interrupted,
    InterruptedQuotaError,
    Stream,
    create_through,
)


class Creation:
    def __init__(
        self, client: Client, fallbacks: Sequence[Model], guard: QuotaGuard, arguments: Any
    ) -> None:
        self._client, self._fallbacks, self._guard = client, fallbacks, guard
        self._arguments = dict(arguments)
        # The SDK would count the guard's waits against this, so it bounds each request instead.
        timeout = self._arguments.pop("timeout", None)
        self._timeout: float | None = getattr(timeout, "read", timeout)
        self._report: dict[str, Any] | None = None
        self._texts: list[str] = []

    def create(self) -> Any:
        with one_deadline(self._guard), self._own_errors():
            reply = create_through(self._client.interactions, self._send, **self._arguments)
        if isinstance(reply, Stream):
            reply.generator = self._read(reply.generator)
        return reply

    async def acreate(self) -> Any:
        resource = self._client.aio.interactions
        with one_deadline(self._guard), self._own_errors():
            reply = await create_through(resource, self._asend, **self._arguments)
        if isinstance(reply, AsyncStream):
            reply.generator = self._aread(reply.generator)
        return reply

    @isolated
    def _read(self, events: Any) -> Generator[Any, None, None]:
        with self._own_errors(streamed=True):
            yield from events

    @isolated
    async def _aread(self, events: Any) -> AsyncGenerator[Any, None]:
        with self._own_errors(streamed=True):
            async with aclosing(events):
                async for event in events:
                    yield event

    @contextmanager
    def _own_errors(self, *, streamed: bool = False) -> Iterator[None]:
        """Take the guard's error out of the SDK's wrapper, and give it the text of all parts."""
        try:
            yield
        except Exception as raised:
            error = raised.__cause__ if isinstance(raised, Interrupted) else raised
            if not isinstance(error, QuotaError | CutShortError):
                raise
            if error is not raised and isinstance(error, QuotaError):
                error = InterruptedQuotaError.of(error, raised)
            if text := "".join(self._texts):
                # A stream has already delivered the text of the part that failed.
                error.partial = text if streamed else text + (error.partial or "")
            raise error from error.__cause__

    def _send(self, **request: Any) -> Any:
        exchange = InteractionRequest(self._client, self._fallbacks, self._timeout, request)
        if not exchange.streamed:
            return self._noted(run(self._guard, exchange), exchange)
        events = self._events(exchange)
        next(events)
        return _Stream(events, exchange.response)

    async def _asend(self, **request: Any) -> Any:
        exchange = InteractionRequest(self._client, self._fallbacks, self._timeout, request)
        if not exchange.streamed:
            return self._noted(await arun(self._guard, exchange), exchange)
        events = self._aevents(exchange)
        await anext(events)
        return _AsyncStream(events, exchange.response)

    # Both streams first yield `None`, once an answer has begun. So `create` itself waits and
    # raises, as the SDK's does, and the call belongs to the blocks that are open around `create`.

    def _events(self, exchange: InteractionRequest) -> Generator[Any, None, None]:
        with closing(stream(self._guard, exchange)) as events:
            for position, event in enumerate(events):
                if not position:
                    yield None
                yield self._noted(event, exchange)

    async def _aevents(self, exchange: InteractionRequest) -> AsyncGenerator[Any, None]:
        begun = False
        async with aclosing(astream(self._guard, exchange)) as events:
            async for event in events:
                if not begun:
                    begun = True
                    yield None
                yield self._noted(event, exchange)

    def _noted(self, reply: Any, exchange: InteractionRequest) -> Any:
        """Keep a reply's text, and make its report cover the earlier parts of the answer too."""
        self._texts.append(exchange.read(reply).text)
        if report := getattr(reply, REPORT_KEY, None):
            self._report = joined(self._report, report) if self._report else report
            for holder in (reply, getattr(reply, "interaction", reply)):
                setattr(holder, REPORT_KEY, self._report)
        return reply


class _Stream(Stream[Any]):
    """The SDK's stream, over the guard's events. Closing it ends the call."""

    def __init__(self, events: Generator[Any, None, None], response: Any) -> None:
        self.generator = self._events = events
        self.response, self._closed = response, False

    def close(self) -> None:
        self._closed = True
        self._events.close()


class _AsyncStream(AsyncStream[Any]):
    def __init__(self, events: AsyncGenerator[Any, None], response: Any) -> None:
        self.generator = self._events = events
        self.response, self._closed = response, False

    async def close(self) -> None:
        self._closed = True
        await self._events.aclose()
