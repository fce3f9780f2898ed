"""One call to a chain of stock chat models. The first of them runs once, on a guarded client."""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Any, TypeVar

from langchain_core.callbacks import BaseRunManager
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from gemini_quota._integration import (
    SIGNED_AT_KEY,
    OtherApi,
    Request,
    Response,
    built,
    client_for,
    deadline_of,
    signers_of,
)
from langchain_gemini_quota import _private, _stock
from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._run import InRun
from langchain_gemini_quota._stock import Stock

Generation = TypeVar("Generation", bound=ChatGeneration)


class ChatCall(InRun):
    def __init__(
        self,
        chain: ModelChain,
        messages: Sequence[BaseMessage],
        kwargs: dict[str, Any],
        run: BaseRunManager | None = None,
    ) -> None:
        self._kwargs, self._stock = _stock.with_code_execution(dict(kwargs)), list(chain._stock)
        if name := self._kwargs.pop("model", None):
            # Left in the keywords, it would send every fallback's request to this model too.
            self._stock[0] = _stock.renamed(self._stock[0], name)
        super().__init__(chain.guard, [_stock.entry(model, self._kwargs) for model in self._stock])
        self._messages, self.run = messages, run
        self.has_fallback, self.home = chain._has_fallback, chain._home
        self.signers = signers_of(
            (message.response_metadata.get(SIGNED_AT_KEY), message.model_dump)
            for message in messages
        )

    def generate(self) -> ChatResult:
        while True:
            with self.own_errors(), suppress(OtherApi):
                return self._with_report(self._ask("generate"))

    async def agenerate(self) -> ChatResult:
        while True:
            with self.own_errors(), suppress(OtherApi):
                return self._with_report(await self._ask("agenerate"))

    def stream(self) -> Generator[ChatGenerationChunk, None, None]:
        while True:
            with self.own_errors(), suppress(OtherApi):
                with closing(self._ask("stream")) as chunks, closing(self):
                    yield from (_marked(chunk, self.take_marks()) for chunk in chunks)
                yield from self._closing_chunks()
                return

    async def astream(self) -> AsyncGenerator[ChatGenerationChunk, None]:
        while True:
            with self.own_errors(), suppress(OtherApi):
                async with aclosing(self._ask("astream")) as chunks, aclosing(self):
                    async for chunk in chunks:
                        yield _marked(chunk, self.take_marks())
                for chunk in self._closing_chunks():
                    yield chunk
                return

    def request_to(self, index: int, first: Request | None = None) -> Request:
        """The request that this model would make by itself."""
        method = "stream" if first and first.streams else "generate"
        return built(self.models[index].client, partial(self._run, self._stock[index], method))

    def _ask(self, method: str) -> Any:
        return self._run(self._stock[self.parser], method, client_for(self))

    def _run(self, model: Stock, method: str, client: Any) -> Any:
        kwargs = self._kwargs | {"max_retries": None}
        kwargs.pop("service_tier", None)  # The wire sends it, also where the stock model does not.
        if (deadline := deadline_of(self.guard)) and _private.uses_interactions(model, kwargs):
            kwargs["timeout"] = deadline  # The stock model polls background work for this long.
        return _private.method(_stock.without_tier(model), method, client)(self._messages, **kwargs)

    def objection(self, response: Response) -> Exception | None:
        if response.form.request.streams and not response.replies:
            return ValueError("No generation chunks were returned: Gemini's stream was empty.")
        return None

    def _with_report(self, result: ChatResult) -> ChatResult:
        for generation in result.generations:
            _marked(generation, self.marks)
        return result

    def _closing_chunks(self) -> list[ChatGenerationChunk]:
        """A chunk for the report, if the stock model made none of Gemini's last."""
        empty = ChatGenerationChunk(message=AIMessageChunk(content=""))
        return [_marked(empty, self.marks)] if self.marks else []


def _marked(generation: Generation, marks: dict[str, Any]) -> Generation:
    """LangChain copies a generation's info into its message's `response_metadata`."""
    if marks:
        generation.generation_info = (generation.generation_info or {}) | marks
    return generation
