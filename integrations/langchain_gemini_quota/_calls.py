"""One call to a chain of stock chat models. The first of them runs once, on a guarded client."""

from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from langchain_core.callbacks import BaseRunManager
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from gemini_quota import QuotaError
from gemini_quota._integration import (
    REPORT_KEY,
    SIGNED_AT_KEY,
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


class ChatCall(InRun):
    def __init__(
        self,
        chain: ModelChain,
        stock: Sequence[Stock],
        messages: Sequence[BaseMessage],
        kwargs: dict[str, Any],
        run: BaseRunManager | None,
    ) -> None:
        self.stock, self._messages, self._kwargs, self.run = stock, messages, kwargs, run
        super().__init__(chain.guard, [_stock.entry(model, kwargs) for model in stock])
        self.has_fallback, self.home = chain._has_fallback, chain._home
        self.signers = signers_of(
            (message.response_metadata.get(SIGNED_AT_KEY), message.model_dump)
            for message in messages
        )
        self.hands_over = False
        """Later models of the chain use the other API, and take over if this call gives up."""

    def request_to(self, index: int, first: Request | None = None) -> Request:
        """The request that this model would make by itself."""
        model, method = self.stock[index], "stream" if first and first.streams else "generate"
        return built(model.client, partial(self._ask, model, method))

    def ask(self, method: str) -> Any:
        return self._ask(self.stock[0], method, client_for(self))

    def _ask(self, model: Stock, method: str, client: Any) -> Any:
        kwargs = self._kwargs | {"max_retries": None}
        kwargs.pop("service_tier", None)  # The wire sends it, also where the stock model does not.
        if (deadline := deadline_of(self.guard)) and _private.uses_interactions(model, kwargs):
            kwargs["timeout"] = deadline  # The stock model polls background work for this long.
        return _private.method(_stock.without_tier(model), method, client)(self._messages, **kwargs)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.own_errors():
                yield
        except QuotaError as error:
            if not self.hands_over or error.partial:
                raise

    def objection(self, response: Response) -> Exception | None:
        if response.form.request.streams and not response.replies:
            return ValueError("No generation chunks were returned: Gemini's stream was empty.")
        return None

    def with_report(self, result: ChatResult) -> ChatResult:
        for generation in result.generations:
            self._annotate(generation)
        return result

    def reported(self, chunk: ChatGenerationChunk) -> ChatGenerationChunk:
        """The first chunk after the answer has ended is its last, and carries the report."""
        if self.response:
            self._annotate(chunk)
            self.response = None
        return chunk

    def closing_chunks(self) -> list[ChatGenerationChunk]:
        """A chunk for the report, if the stock model made none of Gemini's last."""
        empty = ChatGenerationChunk(message=AIMessageChunk(content=""))
        return [self.reported(empty)] if self.response else []

    def _annotate(self, generation: ChatGeneration) -> None:
        """LangChain copies a generation's info into its message's `response_metadata`."""
        assert self.report
        marks = {SIGNED_AT_KEY: self.signed_at} if self.signed_at else {}
        generation.generation_info = {
            **(generation.generation_info or {}),
            **marks,
            REPORT_KEY: self.report,
        }
        self.name_in_traces(self.report["model"])


def calls_for(
    chain: ModelChain,
    messages: Sequence[BaseMessage],
    kwargs: dict[str, Any],
    run: BaseRunManager | None = None,
    *,
    whole: bool = False,
) -> list[ChatCall]:
    """A call for each run of models with the same API, since the first of them parses the reply."""
    kwargs, stock = _stock.with_code_execution(dict(kwargs)), list(chain._stock)
    if name := kwargs.pop("model", None):
        # Left in the keywords, it would send every fallback's request to this model too.
        stock[0] = _stock.renamed(stock[0], name)
    runs = groupby(stock, lambda model: whole or _private.uses_interactions(model, kwargs))
    calls = [ChatCall(chain, list(models), messages, kwargs, run) for _, models in runs]
    for call, later in pairwise(calls):
        call.has_fallback = call.hands_over = True
        later.home = call.first_project
    return calls


def generate(calls: Sequence[ChatCall]) -> ChatResult:
    for call in calls:
        with call.running():
            return call.with_report(call.ask("generate"))
    raise AssertionError("The last call raises its error.")


async def agenerate(calls: Sequence[ChatCall]) -> ChatResult:
    for call in calls:
        with call.running():
            return call.with_report(await call.ask("agenerate"))
    raise AssertionError("The last call raises its error.")


def stream(calls: Sequence[ChatCall]) -> Generator[ChatGenerationChunk, None, None]:
    for call in calls:
        with call.running(), closing(call.ask("stream")) as chunks, closing(call):
            yield from map(call.reported, chunks)
            yield from call.closing_chunks()
            return


async def astream(calls: Sequence[ChatCall]) -> AsyncGenerator[ChatGenerationChunk, None]:
    for call in calls:
        with call.running():
            async with aclosing(call.ask("astream")) as chunks, aclosing(call):
                async for chunk in chunks:
                    yield call.reported(chunk)
            for chunk in call.closing_chunks():
                yield chunk
            return
