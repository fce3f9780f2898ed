"""Gemini's embeddings for LangChain, behind a guard."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, count, takewhile
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_google_genai import GoogleGenerativeAIEmbeddings
from tqdm.auto import tqdm

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import (
    MOST_TEXTS,
    Model,
    Vectors,
    blocking,
    check_models,
    check_settings,
    check_spelling,
    chosen_embedding_model,
    chosen_guard,
    client_for,
    is_batch,
    one_deadline,
    scopes_of,
    together,
)
from langchain_gemini_quota._private import batches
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
        check_models(self.guard, [self._entry()])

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
        if is_batch(self._stock.model):
            return blocking(self.aembed_documents(texts, **kwargs), scopes_of(self.guard))
        with self._bar(texts, kwargs) as bar, self._guarded(bar) as model:
            return model.embed_documents(texts, **kwargs)

    async def aembed_documents(self, texts: list[str], **kwargs: Any) -> Vectors:
        with self._bar(texts, kwargs) as bar:
            if is_batch(self._stock.model):
                return await self._all_at_once(texts, bar, **kwargs)
            with self._guarded(bar) as model:
                return await model.aembed_documents(texts, **kwargs)

    def embed_query(self, text: str, **kwargs: Any) -> list[float]:
        with self._guarded() as model:
            return model.embed_query(text, **kwargs)

    async def aembed_query(self, text: str, **kwargs: Any) -> list[float]:
        with self._guarded() as model:
            return await model.aembed_query(text, **kwargs)

    def _bar(self, texts: list[str], kwargs: dict[str, Any]) -> Any:
        if (size := kwargs.get("batch_size", MOST_TEXTS)) < 1:
            raise ValueError(f"batch_size must be at least 1; got {size}.")
        return tqdm(total=len(texts), desc="Embedding", unit="text", disable=not self.show_progress)

    @contextmanager
    def _guarded(self, bar: Any = None) -> Iterator[Stock]:
        """The stock model on a guarded client. Documents have a bar, and count as bulk work."""
        with attributed_to():
            call = InRun(self.guard, [self._entry()])
        if bar is not None:
            vars(call).update(bulk=True, embedded=bar.update)
        with call.own_errors():
            yield self._stock.model_copy(update={"client": client_for(call)})

    async def _all_at_once(
        self, texts: list[str], bar: Any, titles: list[str] | None = None, **kwargs: Any
    ) -> Vectors:
        """The stock model sends batches in turn, which on the batch tier would be a job each."""
        parts = batches(texts, kwargs.get("batch_size", MOST_TEXTS))
        starts, done = [0, *accumulate(map(len, parts))], dict[int, Vectors]()

        async def embed(at: int) -> Vectors:
            with self._guarded(bar) as model:
                own = titles and titles[starts[at] : starts[at + 1]]
                done[at] = await model.aembed_documents(parts[at], titles=own, **kwargs)
            return done[at]

        try:
            with one_deadline(self.guard):
                return list(chain(*await together(embed, len(parts))))
        except QuotaError as error:
            error.partial = [
                each for at in takewhile(done.__contains__, count()) for each in done[at]
            ]
            raise

    def _entry(self) -> Model:
        timeout = (self._stock.request_options or {}).get("timeout")
        return Model.named(self._stock.client, self._stock.model, timeout=timeout)

    def __repr__(self) -> str:
        return f"QuotaAwareEmbeddings(model={self.model!r})"
