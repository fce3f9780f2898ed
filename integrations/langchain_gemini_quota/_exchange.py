"""One call to a chain of stock chat models."""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from gemini_quota._integration import (
    REPORT_KEY,
    SIGNED_AT_KEY,
    Attempt,
    Exchange,
    Reading,
    Streaming,
    T,
    Unary,
)
from langchain_gemini_quota import _messages, _stock
from langchain_gemini_quota._error import GoogleQuotaError
from langchain_gemini_quota._stock import Stock


class _Chat(Exchange[T]):
    error = GoogleQuotaError

    def __init__(
        self,
        models: Sequence[Stock],
        messages: Sequence[BaseMessage],
        kwargs: dict[str, Any],
        has_fallback: bool,
        home: str | None,
    ) -> None:
        self._models, self._messages, self._kwargs = models, messages, kwargs
        self.has_fallback, self.home = has_fallback, home
        self.routes = [_stock.route_of(model, kwargs) for model in models]
        self.turns = [_messages.to_turn(message) for message in messages]
        self.structured = _stock.wants_json(models[0], kwargs)
        self.may_call_tools = bool(kwargs.get("tools") or kwargs.get("functions"))

    def _arguments(self, attempt: Attempt) -> tuple[Stock, dict[str, Any]]:
        model = self._models[attempt.index]
        interactions = _stock.uses_interactions(model, self._kwargs)
        messages = _messages.for_attempt(self._messages, attempt, interactions=interactions)
        return model, {"messages": messages, **_stock.keywords(model, self._kwargs, attempt)}

    # The stock methods that we call lie below its rate limiter, so we take our turn there.

    def _ready(self, attempt: Attempt) -> tuple[Stock, dict[str, Any]]:
        if limiter := self._models[attempt.index].rate_limiter:
            limiter.acquire()
        return self._arguments(attempt)

    async def _aready(self, attempt: Attempt) -> tuple[Stock, dict[str, Any]]:
        if limiter := self._models[attempt.index].rate_limiter:
            await limiter.aacquire()
        return self._arguments(attempt)


class ChatCall(_Chat[ChatResult], Unary[ChatResult]):
    def send(self, attempt: Attempt) -> ChatResult:
        model, arguments = self._ready(attempt)
        return model._generate(**arguments)

    async def asend(self, attempt: Attempt) -> ChatResult:
        model, arguments = await self._aready(attempt)
        return await model._agenerate(**arguments)

    def read(self, answer: ChatResult) -> Reading:
        return _messages.read(answer.generations[0])

    def annotate(
        self, answer: ChatResult, report: dict[str, Any], signed_at: str | None
    ) -> ChatResult:
        for generation in answer.generations:
            _annotate(generation, report, signed_at)
        return answer


class ChatStream(_Chat[ChatGenerationChunk], Streaming[ChatGenerationChunk]):
    usage_adds_up = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        thinking = _stock.thinking_of(self._models[0], self._kwargs)
        self.shows_thoughts = bool(thinking.include_thoughts)

    def open(self, attempt: Attempt) -> Generator[ChatGenerationChunk, None, None]:
        model, arguments = self._ready(attempt)
        yield from model._stream(**arguments)

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[ChatGenerationChunk, None]:
        model, arguments = await self._aready(attempt)
        chunks = cast(AsyncGenerator[ChatGenerationChunk, None], model._astream(**arguments))
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk

    def read(self, answer: ChatGenerationChunk) -> Reading:
        return _messages.read(answer)

    def annotate(
        self, answer: ChatGenerationChunk, report: dict[str, Any], signed_at: str | None
    ) -> ChatGenerationChunk:
        _annotate(answer, report, signed_at)
        return answer

    def unfinished(self, last: ChatGenerationChunk | None) -> list[ChatGenerationChunk]:
        # The SDK drops some malformed errors in silence, and this is what gives them away.
        raise ConnectionError("The stream ended without a finish reason.")


def _annotate(generation: ChatGeneration, report: dict[str, Any], signed_at: str | None) -> None:
    """LangChain copies a generation's info into its message's `response_metadata`."""
    if generation.generation_info is None:
        generation.generation_info = {}
    generation.generation_info[REPORT_KEY] = report
    if signed_at:
        generation.generation_info[SIGNED_AT_KEY] = signed_at
