"""One call to a chain of stock models: a chat, or a structured prediction."""

import inspect
import json
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from typing import Any

from google.genai.types import GenerateContentResponse
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, MessageRole
from llama_index.core.output_parsers.utils import extract_json_str
from llama_index.llms.gemini_quota import _instrumentation, _messages, _replies, _stock
from llama_index.llms.gemini_quota._private import CHAT_METHODS, client_of, with_client
from llama_index.llms.gemini_quota._stock import Stock
from llama_index.llms.gemini_quota._structured import reports
from llama_index.llms.google_genai.utils import chat_from_gemini_response
from msgspec import Struct
from msgspec.structs import replace
from pydantic import BaseModel

from gemini_quota._integration import (
    REPORT_KEY,
    SIGNED_AT_KEY,
    Attempt,
    CallType,
    Config,
    Demands,
    Streaming,
    Unary,
    one_request,
    route_of,
    tap_of,
    tapped,
    with_output,
    with_tier,
)


class Answer(Struct, frozen=True):
    """A whole answer, or a chunk."""

    value: Any
    """What the stock model gave, or `None` in place of a last chunk that it has dropped."""
    attempt: Attempt | None = None
    report: dict[str, Any] | None = None
    signed_at: str | None = None


class Request(Unary[Answer], Streaming[Answer]):
    announce = staticmethod(_instrumentation.announce)
    replayable = True
    may_be_empty = False
    methods: tuple[str, str, str, str]
    """The names of the stock methods that send and that stream, each sync and then async."""

    def __init__(
        self, models: Sequence[Stock], messages: Sequence[ChatMessage], kwargs: dict[str, Any]
    ) -> None:
        self.models, self.messages, self._kwargs = models, list(messages), kwargs
        self._configs = [_stock.config_of(model, kwargs) for model in models]
        self.settings = [self._whole(config) for config in self._configs]
        """For each model, all that its request says apart from the messages."""
        self.routes = [
            route_of(client_of(model), model.model, config)
            for model, config in zip(models, self.settings, strict=True)
        ]
        self.turns = [_messages.to_turn(message) for message in messages]
        self.demands = Demands(
            self.settings[0], schema_in_prompt=_messages.asks_for_schema(self.turns)
        )
        # Read these now, since a stream ends outside the span and the context that it began in.
        self._trace, self._reports = _instrumentation.Trace(), reports.get()

    @abstractmethod
    def _whole(self, config: Config) -> Config:
        """The settings, together with those that the stock method will add."""

    @abstractmethod
    def _invoke(
        self, method: str, model: Stock, messages: list[ChatMessage], kwargs: dict[str, Any]
    ) -> Any: ...

    @abstractmethod
    def parse(self, reply: GenerateContentResponse, *, as_chunk: bool = False) -> Any:
        """Turns a cached reply into the caller's value. Raises `ValueError` if it does not fit."""

    @abstractmethod
    def present(self, answer: Answer, before: Any = None) -> Any:
        """What the caller gets, if anything. `before` is a stream's previous chunk."""

    def partial(self, last: Any, text: str) -> str:
        return text

    # Sending

    def send(self, attempt: Attempt) -> Answer:
        with self._explaining(attempt):
            return Answer(self._call(self.methods[0], attempt, "unary"), attempt)

    async def asend(self, attempt: Attempt) -> Answer:
        with self._explaining(attempt):
            return Answer(await self._acall(self.methods[1], attempt, "unary"), attempt)

    def open(self, attempt: Attempt) -> Generator[Answer, None, None]:
        value = None
        with self._explaining(attempt, streaming=True):
            for value in self._call(self.methods[2], attempt, "stream"):
                yield Answer(value, attempt)
        self._check_end(attempt, value)

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[Answer, None]:
        value = None
        with self._explaining(attempt, streaming=True):
            values = await self._acall(self.methods[3], attempt, "async_stream")
            async with aclosing(values):
                async for value in values:
                    yield Answer(value, attempt)
        self._check_end(attempt, value)

    def _call(self, method: str, attempt: Attempt, call_type: CallType) -> Any:
        if (limiter := self.models[attempt.index].rate_limiter) and not attempt.is_replay:
            limiter.acquire()
        return self._begin(method, attempt, call_type)

    async def _acall(self, method: str, attempt: Attempt, call_type: CallType) -> Any:
        if (limiter := self.models[attempt.index].rate_limiter) and not attempt.is_replay:
            await limiter.async_acquire()
        return await self._begin(method, attempt, call_type)

    def _begin(self, method: str, attempt: Attempt, call_type: CallType) -> Any:
        model, config = self.models[attempt.index], self._configs[attempt.index]
        client = client_of(model)
        config = with_output(
            config, attempt.thinking, attempt.max_output, attempt.hide_thoughts, attempt.left_out
        )
        config = with_tier(client, model.model, config)
        config["http_options"] = one_request(client, config, attempt.timeout, call_type)
        messages = _messages.for_attempt(self.messages, attempt)
        model = with_client(_stock.without_tier(model), tapped(client, attempt))
        return self._invoke(method, model, messages, self._kwargs | {"generation_config": config})

    # Errors for a 200

    @contextmanager
    def _explaining(self, attempt: Attempt, *, streaming: bool = False) -> Iterator[None]:
        """Adds Gemini's reason to the stock model's error for a blocked or broken answer."""
        try:
            yield
        except Exception as error:
            tap = tap_of(attempt)
            if not tap.broken and (tap.reason if streaming else tap.replies):
                tap.error_is_for_reply = True
                reason = _replies.why_unusable(tap_of(attempt).answer)
                if reason and str(reason) not in str(error):
                    if streaming:
                        raise reason from error
                    error.add_note(str(reason))
            raise

    def _check_end(self, attempt: Attempt, last: Any) -> None:
        """Raises for a stream that ended badly. The stock model ignores a chunk with no parts."""
        replies = tap_of(attempt).answer
        error = _replies.why_unusable(replies)
        if not error and last is None and not self.may_be_empty:
            error = _replies.empty(replies)
        if error:
            tap_of(attempt).error_is_for_reply = True
            raise error

    # The answer

    def closing_chunk(self, last: Answer | None) -> Answer:
        return Answer(None, last.attempt if last else None)

    def annotate(self, answer: Answer, report: dict[str, Any], signed_at: str | None) -> Answer:
        self._trace.answered_by(report["model"])
        if self._reports is not None:
            self._reports.append(report)
        return replace(answer, report=report, signed_at=signed_at)


class Chat(Request):
    methods = CHAT_METHODS
    may_be_empty = True

    def _whole(self, config: Config) -> Config:
        return _stock.with_tools(config, self._kwargs)

    def _invoke(
        self, method: str, model: Stock, messages: list[ChatMessage], kwargs: dict[str, Any]
    ) -> Any:
        return getattr(model, method)(messages, **kwargs)

    def parse(self, reply: GenerateContentResponse, *, as_chunk: bool = False) -> ChatResponse:
        response: ChatResponse = chat_from_gemini_response(reply, [])
        text = response.message.content or ""
        if not (text or reply.function_calls or _messages.has_image(response.message)):
            raise ValueError("The answer is empty.")
        if not reply.function_calls:
            if self.settings[0].get("response_mime_type") == "application/json":
                json.loads(text)
            elif _messages.asks_for_schema(self.turns):
                json.loads(extract_json_str(text))
        response.delta = text if as_chunk else None
        return response

    def present(self, answer: Answer, before: ChatResponse | None = None) -> ChatResponse | None:
        response: ChatResponse | None = answer.value
        if not answer.report:
            return response
        if response is None:
            before = before or ChatResponse(message=ChatMessage(role=MessageRole.ASSISTANT))
            response = before.model_copy(update={"delta": ""})
        response.additional_kwargs = response.additional_kwargs | {REPORT_KEY: answer.report}
        if answer.signed_at:
            response.message.additional_kwargs[SIGNED_AT_KEY] = answer.signed_at
        return response


class _Formatted(Struct, frozen=True):
    """Stands in for a prompt template whose messages are settled."""

    messages: list[ChatMessage]

    def format_messages(self) -> list[ChatMessage]:
        return self.messages


class Prediction(Request):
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
        output_cls: type[BaseModel],
    ) -> None:
        self._output_cls = output_cls
        super().__init__(models, messages, kwargs)

    def _whole(self, config: Config) -> Config:
        return {**config, "response_schema": self._output_cls}

    def _invoke(
        self, method: str, model: Stock, messages: list[ChatMessage], kwargs: dict[str, Any]
    ) -> Any:
        without_span = inspect.unwrap(getattr(type(model), method))
        return without_span(model, self._output_cls, _Formatted(messages), kwargs)

    def parse(self, reply: GenerateContentResponse, *, as_chunk: bool = False) -> BaseModel:
        return self._output_cls.model_validate_json(reply.text or "")

    def present(self, answer: Answer, before: Any = None) -> Any:
        return answer.value

    def partial(self, last: BaseModel, text: str) -> str:
        """Each chunk is the whole object so far, so the last one is all that was delivered."""
        return last.model_dump_json(exclude_unset=True)
