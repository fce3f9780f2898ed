"""Gemini's embeddings for LangChain, behind a guard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_google_genai import GoogleGenerativeAIEmbeddings
from tqdm.auto import tqdm

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    MOST_TEXTS,
    Embedded,
    EmbeddingExchange,
    Vectors,
    aembed,
    check_prices,
    check_settings,
    check_spelling,
    chosen_embedding_model,
    chosen_guard,
    embed,
    route_of,
)
from langchain_gemini_quota._error import GoogleQuotaError
from langchain_gemini_quota._private import batch_sizes
from langchain_gemini_quota._run import InRun, attributed_to

Stock = GoogleGenerativeAIEmbeddings


class QuotaAwareEmbeddings(Embeddings):
    """Gemini's embeddings, retried batch by batch. It never changes the model or cuts a text.

    When it gives up, `QuotaError.partial` holds the vectors of the leading texts.

    Args:
        model: A name, or a configured `GoogleGenerativeAIEmbeddings`, which is left unchanged.
        guard: By default `QuotaGuard()`.
        show_progress: Show a progress bar while embedding documents.
        **kwargs: The keywords of `GoogleGenerativeAIEmbeddings`.
    """

    model: str

    def __init__(
        self,
        *,
        model: str | Stock,
        guard: QuotaGuard | None = None,
        show_progress: bool = False,
        **kwargs: Any,
    ) -> None:
        check_settings(kwargs, [chosen_embedding_model(model, kwargs, Stock)])
        check_spelling(kwargs, Stock, "guard", "show_progress")
        self.guard = chosen_guard(guard)
        self.show_progress = show_progress
        self._stock = Stock(model=model, **kwargs) if isinstance(model, str) else model
        check_prices(self.guard, [self._stock.model])

    def __getattr__(self, name: str) -> Any:
        """Settings such as `model` and `task_type` are the stock model's."""
        if name in Stock.model_fields:
            return getattr(self._stock, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Stock.model_fields and "_stock" in vars(self):
            # A copy, since the stock model may be the user's.
            name, value = "_stock", self._stock.model_copy(update={name: value})
        super().__setattr__(name, value)

    def embed_documents(self, texts: list[str], **kwargs: Any) -> Vectors:
        """Takes the stock model's keywords: `batch_size`, `task_type`, `titles` and so on."""
        with self._job(texts, **kwargs) as job:
            return embed(self.guard, *job)

    async def aembed_documents(self, texts: list[str], **kwargs: Any) -> Vectors:
        with self._job(texts, **kwargs) as job:
            return await aembed(self.guard, *job)

    def embed_query(self, text: str, **kwargs: Any) -> list[float]:
        with attributed_to():
            return embed(self.guard, lambda _: _Query(self._stock, [text], kwargs), [1])[0]

    async def aembed_query(self, text: str, **kwargs: Any) -> list[float]:
        exchange = _Query(self._stock, [text], kwargs)
        with attributed_to():
            return (await aembed(self.guard, lambda _: exchange, [1]))[0]

    @contextmanager
    def _job(
        self,
        texts: list[str],
        batch_size: int = MOST_TEXTS,
        titles: list[str] | None = None,
        **kwargs: Any,
    ) -> Iterator[tuple[Callable[[slice], EmbeddingExchange], list[int], Callable[[int], object]]]:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; got {batch_size}.")

        def exchange(batch: slice) -> EmbeddingExchange:
            return _Documents(
                self._stock, texts[batch], kwargs | {"titles": titles and titles[batch]}
            )

        # We use the stock model's own batch sizes, so that it never splits a batch of ours.
        sizes = batch_sizes(self._stock, texts, min(batch_size, MOST_TEXTS))
        bar = tqdm(total=len(texts), desc="Embedding", unit="text", disable=not self.show_progress)
        with bar, attributed_to():
            yield exchange, sizes, bar.update

    def __repr__(self) -> str:
        return f"QuotaAwareEmbeddings(model={self.model!r})"


class _Documents(EmbeddingExchange, InRun[Embedded]):
    error = GoogleQuotaError
    bulk = True

    def __init__(self, stock: Stock, texts: list[str], kwargs: dict[str, Any]) -> None:
        timeout = (stock.request_options or {}).get("timeout")
        super().__init__(stock.client, route_of(stock.client, stock.model, {}, timeout), texts)
        self._stock, self._texts, self._kwargs = stock, texts, kwargs

    def embed(self, client: Any) -> Vectors:
        return self._model(client).embed_documents(self._texts, **self._kwargs)

    async def aembed(self, client: Any) -> Vectors:
        return await self._model(client).aembed_documents(self._texts, **self._kwargs)

    def _model(self, client: Any) -> Stock:
        return self._stock.model_copy(update={"client": client, "model": self.routes[0].model})


class _Query(_Documents):
    bulk = False

    def embed(self, client: Any) -> Vectors:
        return [self._model(client).embed_query(self._texts[0], **self._kwargs)]

    async def aembed(self, client: Any) -> Vectors:
        return [await self._model(client).aembed_query(self._texts[0], **self._kwargs)]
