"""The model behind `as_structured_llm`. It adds the guard's report to each response."""

import copy
from collections.abc import Sequence
from typing import Any, cast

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


class ReportingStructuredLLM(StructuredLLM):
    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        turn = _Turn(self, messages, kwargs)
        return turn.response(turn.llm.structured_predict(*turn.arguments))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        turn = _Turn(self, messages, kwargs)
        return turn.response(await turn.llm.astructured_predict(*turn.arguments))

    @llm_chat_callback()
    @isolated
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        turn = _Turn(self, messages, kwargs)
        yield from map(turn.response, turn.llm.stream_structured_predict(*turn.arguments))
        yield from turn.closing()

    @llm_chat_callback()
    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        @isolated
        async def chunks() -> ChatResponseAsyncGen:
            turn = _Turn(self, messages, kwargs)
            async for output in await turn.llm.astream_structured_predict(*turn.arguments):
                yield turn.response(output)
            for response in turn.closing():
                yield response

        return chunks()


class _Turn:
    """One turn of the chat. It runs on a copy of the model, whose calls leave their report here."""

    def __init__(self, model: StructuredLLM, messages: Sequence[ChatMessage], kwargs: Any) -> None:
        self.arguments = model.output_cls, ChatPromptTemplate(message_templates=messages), kwargs
        self._unsent: list[dict[str, Any]] = []
        self.llm = copy.copy(model.llm)
        cast(Any, self.llm)._reports = self._unsent
        self._last: BaseModel | None = None

    def response(self, output: object) -> ChatResponse:
        if not isinstance(output, BaseModel):
            raise TypeError(f"The model gave a {type(output).__name__}, not the structured output.")
        self._last = output
        message = ChatMessage(role=MessageRole.ASSISTANT, content=output.model_dump_json())
        extras = {REPORT_KEY: self._unsent.pop()} if self._unsent else {}
        return ChatResponse(message=message, raw=output, additional_kwargs=extras)

    def closing(self) -> list[ChatResponse]:
        """The last object again, if the report came after it."""
        return [self.response(self._last)] if self._unsent and self._last else []
