"""One request to the stock embedding model."""

from google.genai.types import EmbedContentConfig
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
from llama_index.llms.gemini_quota._client import one_request, timeout_of

from gemini_quota._integration import Account, Attempt, EmbeddingExchange, Route, Vectors

Stock = GoogleGenAIEmbedding


class Batch(EmbeddingExchange):
    def __init__(self, stock: Stock, texts: list[str], task_type: str | None) -> None:
        self._config = EmbedContentConfig.model_validate(stock.embedding_config or {})
        timeout = timeout_of(stock._client, self._config.http_options)
        super().__init__(Route(stock.model_name, Account.of(stock._client), timeout=timeout), texts)
        self._stock, self._texts, self._task_type = stock, texts, task_type
        self.bulk = task_type == "RETRIEVAL_DOCUMENT"

    def send(self, attempt: Attempt) -> Vectors:
        return list(Stock._embed_texts(self._model(attempt), self._texts, self._task_type))

    async def asend(self, attempt: Attempt) -> Vectors:
        return list(await Stock._aembed_texts(self._model(attempt), self._texts, self._task_type))

    def _model(self, attempt: Attempt) -> Stock:
        options = one_request(self._stock._client, self._config.http_options, attempt.timeout)
        config = dict(self._config) | {"http_options": options}
        return self._stock.model_copy(update={"retries": 1, "embedding_config": config})
