"""One call to a chain of stock models: a chat, or a structured prediction."""

import inspect
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, MessageRole
from llama_index.llms.gemini_quota import _instrumentation, _messages, _stock
from llama_index.llms.gemini_quota._private import CHAT_METHODS, client_of
from llama_index.llms.gemini_quota._stock import Stock

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    REPORT_KEY,
    SIGNED_AT_KEY,
    Attempt,
    CallType,
    Config,
    Reading,
    Streaming,
    T,
    Unary,
    astream,
    describe,
    one_request,
    route_of,
    stream,
    with_output,
    with_tier,
)


class _Request(Unary[T], Streaming[T]):
    raises_when_cut = True
    usage_adds_up = False
    announce = staticmethod(_instrumentation.announce)
    methods: tuple[str, str, str, str]
    """To send and to stream, each sync and async."""

    def __init__(
        self, models: Sequence[Stock], messages: Sequence[ChatMessage], kwargs: dict[str, Any]
    ) -> None:
        self._models, self._messages, self._kwargs = models, list(messages), kwargs
        self._configs = [_stock.config_of(model, kwargs) for model in models]
        whole = [self._whole(config) for config in self._configs]
        self.routes = [
            route_of(client_of(model), model.model, config)
            for model, config in zip(models, whole, strict=True)
        ]
        self.turns = [_messages.to_turn(message) for message in messages]
        describe(self, whole[0])
        self.structured = self.structured or _messages.asks_for_schema(self.turns)

    def _whole(self, config: Config) -> Config:
        """With what the stock method will add."""
        return _stock.with_tools(config, self._kwargs)

    def _invoke(
        self, method: str, model: Stock, messages: list[ChatMessage], kwargs: dict[str, Any]
    ) -> Any:
        return getattr(model, method)(messages, **kwargs)

    def _begin(self, method: str, attempt: Attempt, call_type: CallType) -> Any:
        model = self._models[attempt.index]
        config = with_output(self._configs[attempt.index], attempt.thinking, attempt.max_output)
        config = with_tier(client_of(model), model.model, config)
        config["http_options"] = one_request(client_of(model), config, attempt.timeout, call_type)
        messages = _messages.for_attempt(self._messages, attempt)
        kwargs = self._kwargs | {"generation_config": config}
        return self._invoke(method, _stock.without_tier(model), messages, kwargs)

    def _call(self, method: str, attempt: Attempt, call_type: CallType) -> Any:
        if limiter := self._models[attempt.index].rate_limiter:
            limiter.acquire()
        return self._begin(method, attempt, call_type)

    async def _acall(self, method: str, attempt: Attempt, call_type: CallType) -> Any:
        if limiter := self._models[attempt.index].rate_limiter:
            await limiter.async_acquire()
        return await self._begin(method, attempt, call_type)

    def send(self, attempt: Attempt) -> Any:
        return self._call(self.methods[0], attempt, "unary")

    async def asend(self, attempt: Attempt) -> Any:
        return await self._acall(self.methods[1], attempt, "unary")

    def open(self, attempt: Attempt) -> Generator[T, None, None]:
        yield from self._call(self.methods[2], attempt, "stream")

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[T, None]:
        async with aclosing(await self._acall(self.methods[3], attempt, "async_stream")) as chunks:
            async for chunk in chunks:
                yield chunk


class Chat(_Request[ChatResponse]):
    methods = CHAT_METHODS

    def read(self, answer: ChatResponse) -> Reading:
        return _messages.read(answer)

    def annotate(
        self, answer: ChatResponse, report: dict[str, Any], signed_at: str | None
    ) -> ChatResponse:
        answer.additional_kwargs = answer.additional_kwargs | {REPORT_KEY: report}
        if signed_at:
            answer.message.additional_kwargs[SIGNED_AT_KEY] = signed_at
        return answer

    def read_error(self, error: Exception) -> Reading | None:
        reasons = ("MAX_TOKENS", "MALFORMED_FUNCTION_CALL")
        ended = isinstance(error, RuntimeError) and str(error).endswith(reasons)
        return Reading(cut_short=True) if ended else None

    def unfinished(self, last: ChatResponse | None) -> list[ChatResponse]:
        """The stock model drops a last chunk that has no parts, and the finish reason with it."""
        last = last or ChatResponse(message=ChatMessage(role=MessageRole.ASSISTANT))
        return [last.model_copy(update={"delta": ""})]


@dataclass(frozen=True)
class _Formatted:
    """Stands in for a prompt template whose messages are settled."""

    messages: list[ChatMessage]

    def format_messages(self) -> list[ChatMessage]:
        return self.messages


class Prediction(_Request[Any]):
    methods = (
        "structured_predict",
        "astructured_predict",
        "stream_structured_predict",
        "astream_structured_predict",
    )

    def __init__(
        self,
        models: Sequence[Stock],
        messages: Sequence[ChatMessage],
        kwargs: dict[str, Any],
        output_cls: type,
    ) -> None:
        self._output_cls = output_cls
        self._latest: Any = None
        super().__init__(models, messages, kwargs)

    def _whole(self, config: Config) -> Config:
        return {**config, "response_schema": self._output_cls}

    def stream(self, guard: QuotaGuard) -> Generator[Any, None, None]:
        with self._with_partial():
            yield from stream(guard, self)

    async def astream(self, guard: QuotaGuard) -> AsyncGenerator[Any, None]:
        with self._with_partial():
            async with aclosing(astream(guard, self)) as objects:
                async for latest in objects:
                    yield latest

    @contextmanager
    def _with_partial(self) -> Iterator[None]:
        """Each chunk is the whole object so far, so the last one is all that was delivered."""
        try:
            yield
        except QuotaError as error:
            if self._latest is not None:
                error.partial = self._latest.model_dump_json(exclude_unset=True)
            raise

    def _invoke(
        self, method: str, model: Stock, messages: list[ChatMessage], kwargs: dict[str, Any]
    ) -> Any:
        without_span = inspect.unwrap(getattr(type(model), method))
        return without_span(model, self._output_cls, _Formatted(messages), kwargs)

    def read(self, answer: Any) -> Reading:
        self._latest = answer
        return Reading(has_content=True)

    def read_error(self, error: Exception) -> Reading | None:
        """The stock model does not look at the finish reason here. It fails to parse the JSON."""
        return Reading(cut_short=True) if isinstance(error, ValueError) else None

    def unfinished(self, last: Any) -> list[Any]:
        return []
