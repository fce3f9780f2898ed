"""One call to a chain of stock models. The first of them runs once, on a guarded client."""

import inspect
import json
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from google.genai.types import (
    GenerateContentConfig,
    GenerateContentResponse,
    HttpOptions,
    UserContent,
)
from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ImageBlock, MessageRole
from llama_index.core.output_parsers.pydantic import PYDANTIC_FORMAT_TMPL
from llama_index.core.output_parsers.utils import extract_json_str
from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.llms.gemini_quota import _instrumentation, _replies, _stock
from llama_index.llms.gemini_quota._private import CHAT_METHODS, with_client
from llama_index.llms.gemini_quota._stock import Stock
from llama_index.llms.gemini_quota._uploads import Uploads
from llama_index.llms.google_genai.utils import chat_from_gemini_response
from pydantic import BaseModel

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    REPORT_KEY,
    SIGNED_AT_KEY,
    Invocation,
    Request,
    Response,
    built,
    client_for,
    signers_of,
)

_SCHEMA_PHRASE = PYDANTIC_FORMAT_TMPL.partition("{")[0].strip()
"""With these words a Pydantic output parser puts its schema into the text of a prompt."""


class Chat(Invocation):
    announce = staticmethod(_instrumentation.announce)
    methods = CHAT_METHODS
    """The names of the stock methods that send and that stream, each sync and then async."""
    may_be_empty = True

    def __init__(
        self,
        guard: QuotaGuard,
        stock: Sequence[Stock],
        messages: Sequence[ChatMessage],
        kwargs: dict[str, Any],
        cache: BaseKVStore | None,
        reports: list[dict[str, Any]] | None,
    ) -> None:
        """The call also leaves its report in `reports`, since a bare object has no place for it."""
        super().__init__(guard, list(map(_stock.entry, stock)))
        self.stock, self.messages, self._kwargs = stock, list(messages), kwargs
        self.structured = any(_SCHEMA_PHRASE in (each.content or "") for each in messages)
        self.signers = signers_of(
            (message.additional_kwargs.get(SIGNED_AT_KEY), message.model_dump)
            for message in messages
        )
        self.cache, self.uploads, self._reports = cache, Uploads(), reports
        # Read this now, since a stream ends outside the span that it began in.
        self._spans = _instrumentation.open_spans()
        self._last: Any = None

    def settings(self, index: int) -> dict[str, Any]:
        """All that a model's request says apart from the messages."""
        return _stock.with_tools(_stock.config_of(self.stock[index], self._kwargs), self._kwargs)

    def ask(self, method: int) -> Any:
        """Run the stock method at this position in `methods`."""
        self.uploads.intercept(client := client_for(self))
        model = with_client(self.stock[0], client)
        # The stock model changes the messages that it is given, and the SDK adds to the headers.
        config = _stock.config_of(model, self._kwargs)
        if isinstance(options := config.get("http_options"), HttpOptions):
            config["http_options"] = options.model_copy(
                update={"headers": {**(options.headers or {})}}
            )
        kwargs = self._kwargs | {"generation_config": config}
        return self._invoke(self.methods[method], model, list(map(_copy, self.messages)), kwargs)

    def _invoke(self, method: str, model: Stock, messages: list[ChatMessage], kwargs: Any) -> Any:
        return getattr(model, method)(messages, **kwargs)

    def sketch(self) -> Request:
        """A request like the first model's, but with only the messages' text and so no upload."""
        first = self.models[0]
        texts = [UserContent(message.content or "") for message in self.messages]
        config = self.settings(0) | {"automatic_function_calling": {"disable": True}}
        asked: Any = {"model": first.route.model, "contents": texts, "config": config}
        return built(first.client, lambda client: client.models.generate_content(**asked))

    def request_to(self, index: int, first: Request) -> Request:
        """A fallback's request: the first model's, with each setting in which the two differ."""
        own, theirs, model = self.settings(index), self.settings(0), self.models[index]
        changes = {
            name: own.get(name) for name in {*own, *theirs} if own.get(name) != theirs.get(name)
        }
        changes.pop(self._overridden(), None)
        config = GenerateContentConfig(**dict(first.arguments["config"]) | changes)
        return first.rebuild(model.client, model.route.model, config=config)

    def _overridden(self) -> str:
        """The setting that the stock method replaces, whatever a model has for it."""
        has_system = any(m.role == MessageRole.SYSTEM and m.content for m in self.messages[:1])
        return "system_instruction" if has_system else ""

    def uploads_for(self, index: int, request: Request) -> Callable[[], Request] | None:
        if not self.uploads.files:
            return None
        return partial(self.uploads.placed_in, request, self.stock[index].file_mode)

    def objection(self, response: Response) -> Exception | None:
        return _replies.why_unusable(response, may_be_empty=self.may_be_empty)

    def trace(self, report: dict[str, Any]) -> None:
        for span in self._spans:
            span["llm.model_name"] = report["model"]
        if self._reports is not None:
            self._reports[:] = [report]

    def present(self, value: Any) -> Any:
        """A response or a chunk, with the marks of an answer that has just ended."""
        self._last = value
        if marks := self.take_marks():
            value.additional_kwargs = value.additional_kwargs | {REPORT_KEY: marks.pop(REPORT_KEY)}
            value.message.additional_kwargs.update(marks)
        return value

    def closing_chunks(self) -> list[Any]:
        """A chunk for the report, since the stock model drops a last chunk that has no parts."""
        last = self._last or ChatResponse(message=ChatMessage(role=MessageRole.ASSISTANT))
        return [self.present(last.model_copy(update={"delta": ""}))] if self.marks else []

    def parse(self, reply: GenerateContentResponse, *, as_chunk: bool = False) -> Any:
        """Turns a cached reply into the caller's value. Raises `ValueError` if it does not fit."""
        response: ChatResponse = chat_from_gemini_response(reply, [])
        text = response.message.content or ""
        has_image = any(isinstance(block, ImageBlock) for block in response.message.blocks)
        if not (text or reply.function_calls or has_image):
            raise ValueError("The answer is empty.")
        if not reply.function_calls:
            if self.settings(0).get("response_mime_type") == "application/json":
                json.loads(text)
            elif self.structured:
                json.loads(extract_json_str(text))
        response.delta = text if as_chunk else None
        return response


class Prediction(Chat):
    """It gives bare objects, which have no place for a report."""

    methods = (
        "structured_predict",
        "astructured_predict",
        "stream_structured_predict",
        "astream_structured_predict",
    )
    may_be_empty = False
    output_cls: type[BaseModel]

    def settings(self, index: int) -> dict[str, Any]:
        return _stock.config_of(self.stock[index], self._kwargs) | {
            "response_schema": self.output_cls,
        }

    def _overridden(self) -> str:
        return "response_mime_type"

    def _invoke(self, method: str, model: Stock, messages: list[ChatMessage], kwargs: Any) -> Any:
        without_span = inspect.unwrap(getattr(type(model), method))
        prompt = SimpleNamespace(format_messages=lambda: messages)  # They are formatted already.
        return without_span(model, self.output_cls, prompt, kwargs)

    def accepts(self, response: Response) -> bool:
        try:
            return bool(self.output_cls.model_validate_json(response.partial))
        except ValueError:
            return False

    def present(self, value: Any) -> Any:
        self._last = value
        return value

    def closing_chunks(self) -> list[Any]:
        return []

    def unwrapped(self, raised: Exception) -> Exception:
        """Each chunk is the whole object so far, so the last one is all that was delivered."""
        if isinstance(self.failure, QuotaError) and self._last is not None:
            self.failure.partial = self._last.model_dump_json(exclude_unset=True)
        return super().unwrapped(raised)

    def parse(self, reply: GenerateContentResponse, *, as_chunk: bool = False) -> BaseModel:
        return self.output_cls.model_validate_json(reply.text or "")


def _copy(message: ChatMessage) -> ChatMessage:
    blocks = [block.model_copy() for block in message.blocks]
    extras = dict(message.additional_kwargs)
    return message.model_copy(update={"blocks": blocks, "additional_kwargs": extras})
