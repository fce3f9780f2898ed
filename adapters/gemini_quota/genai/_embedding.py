"""`embed_content`, in as many requests as the limits call for."""

from functools import reduce
from typing import Any

from google.genai import Client
from google.genai.types import Content, EmbedContentConfig, EmbedContentResponse
from msgspec.structs import replace
from pydantic import BaseModel

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    MOST_TEXTS,
    Embedded,
    EmbeddingExchange,
    Vectors,
    aembed,
    chosen_embedding_model,
    contents_to_embed,
    embed,
    joined,
    plain_name,
    route_of,
    with_api_version,
)
from gemini_quota.genai._contents import to_turn
from gemini_quota.genai._error import GenaiQuotaError
from gemini_quota.genai._report import attach


def embed_content(
    client: Client, guard: QuotaGuard, *, model: str, contents: Any, config: Any = None
) -> EmbedContentResponse:
    job = _Job(client, model, contents, config)
    embed(guard, job.batch, job.sizes)
    return job.response()


async def aembed_content(
    client: Client, guard: QuotaGuard, *, model: str, contents: Any, config: Any = None
) -> EmbedContentResponse:
    job = _Job(client, model, contents, config)
    await aembed(guard, job.batch, job.sizes)
    return job.response()


class _Job:
    def __init__(self, client: Client, model: str, contents: Any, config: Any) -> None:
        self.client, self.model = client, chosen_embedding_model(model, (), str)
        self.config = dict(EmbedContentConfig.model_validate(config or {}))
        self._contents = contents_to_embed(client, plain_name(model), contents)
        total = len(self._contents)
        self.sizes = [min(MOST_TEXTS, total - start) for start in range(0, total, MOST_TEXTS)]
        self.answers: dict[int, tuple[EmbedContentResponse, dict[str, Any]]] = {}
        """By the position of their first text, since on the batch tier they come in any order."""

    def batch(self, positions: slice) -> "_Batch":
        return _Batch(self, self._contents[positions], positions.start)

    def response(self) -> EmbedContentResponse:
        """One response for all the batches."""
        (whole, *rest), reports = zip(*map(self.answers.get, sorted(self.answers)), strict=True)
        for response in rest:
            for name in whole.model_fields_set | response.model_fields_set:
                if name != "sdk_http_response":
                    setattr(whole, name, _added(getattr(whole, name), getattr(response, name)))
        attach(whole, reduce(joined, reports))
        return EmbedContentResponse.model_validate(whole)


def _added(one: Any, other: Any) -> Any:
    """Joins two values of a response's field: counts add up, and lists follow each other."""
    if isinstance(one, BaseModel) and other:
        sums = {name: _added(value, getattr(other, name)) for name, value in one}
        return one.model_copy(update=sums)
    return one + other if other and type(one) in (int, list) else one or other


class _Batch(EmbeddingExchange):
    error = GenaiQuotaError

    def __init__(self, job: _Job, contents: list[Content], start: int) -> None:
        turns = [to_turn(content, "user") for content in contents]
        route = route_of(job.client, job.model, job.config)
        super().__init__(job.client, route, ["".join(turn.texts) for turn in turns])
        self.turns = (*self.turns, *(replace(turn, texts=()) for turn in turns if turn.media))
        config = with_api_version(job.client, route.model, job.config)
        self._job, self._start = job, start
        self._request = {"model": route.model, "contents": contents, "config": config}

    def embed(self, client: Any) -> Any:
        return client.models.embed_content(**self._request)

    async def aembed(self, client: Any) -> Any:
        return await client.aio.models.embed_content(**self._request)

    def vectors_in(self, answer: EmbedContentResponse) -> Vectors:
        return [embedding.values or [] for embedding in answer.embeddings or ()]

    def annotate(self, answer: Embedded, report: dict[str, Any], signed_at: str | None) -> Embedded:
        self._job.answers[self._start] = answer.answer, report
        return answer
