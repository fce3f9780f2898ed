"""The model behind `as_structured_llm`. It adds the guard's report to each response."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    MessageRole,
)
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from gemini_quota._integration import REPORT_KEY, isolated

Reports = list[dict[str, Any]]

reports: ContextVar[Reports | None] = ContextVar("gemini_quota_reports", default=None)
"""The list to which a call that begins now adds its report."""


class ReportingStructuredLLM(StructuredLLM):
    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        with _responses() as responses:
            return responses.of(self.llm.structured_predict(*self._asking(messages, kwargs)))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        with _responses() as responses:
            return responses.of(await self.llm.astructured_predict(*self._asking(messages, kwargs)))

    @llm_chat_callback()
    @isolated
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        with _responses() as responses:
            outputs = self.llm.stream_structured_predict(*self._asking(messages, kwargs))
        yield from map(responses.of, outputs)
        yield from responses.closing()

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        @isolated
        async def chunks() -> ChatResponseAsyncGen:
            with _responses() as responses:
                outputs = await self.llm.astream_structured_predict(*self._asking(messages, kwargs))
            async for output in outputs:
                yield responses.of(output)
            for response in responses.closing():
                yield response

        return chunks()

    def _asking(self, messages: Sequence[ChatMessage], kwargs: Any) -> tuple[Any, Any, Any]:
        return self.output_cls, ChatPromptTemplate(message_templates=messages), kwargs


class _Responses:
    def __init__(self) -> None:
        self.unsent: Reports = []
        self._last: BaseModel | None = None

    def of(self, output: object) -> ChatResponse:
        if not isinstance(output, BaseModel):
            raise TypeError(f"The model gave a {type(output).__name__}, not the structured output.")
        self._last = output
        message = ChatMessage(role=MessageRole.ASSISTANT, content=output.model_dump_json())
        extras = {REPORT_KEY: self.unsent.pop()} if self.unsent else {}
        return ChatResponse(message=message, raw=output, additional_kwargs=extras)

    def closing(self) -> list[ChatResponse]:
        """The last object again, if the report came after it."""
        return [self.of(self._last)] if self.unsent and self._last else []


@contextmanager
def _responses() -> Iterator[_Responses]:
    responses = _Responses()
    token = reports.set(responses.unsent)
    try:
        yield responses
    finally:
        reports.reset(token)
