"""`embed_content`, in as many requests as the limits call for."""

from functools import reduce
from typing import Any

from google.genai import Client
from google.genai.types import Content, EmbedContentConfig, EmbedContentResponse
from msgspec.structs import replace

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    MOST_TEXTS,
    Attempt,
    EmbeddingExchange,
    Vectors,
    aembed,
    chosen_embedding_model,
    contents_to_embed,
    embed,
    joined,
    one_request,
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
        self._contents = contents_to_embed(client, model, contents)
        total = len(self._contents)
        self.sizes = [min(MOST_TEXTS, total - start) for start in range(0, total, MOST_TEXTS)]
        self.answers: list[tuple[EmbedContentResponse, dict[str, Any]]] = []

    def batch(self, positions: slice) -> "_Batch":
        return _Batch(self, self._contents[positions])

    def response(self) -> EmbedContentResponse:
        (whole, *rest), reports = zip(*self.answers, strict=True)
        for response in rest:
            whole.embeddings += response.embeddings
            if response.metadata and (characters := response.metadata.billable_character_count):
                whole.metadata.billable_character_count += characters
        attach(whole, reduce(joined, reports))
        return EmbedContentResponse.model_validate(whole)


class _Vectors(Vectors):
    """With the response that they came in."""

    def __init__(self, response: EmbedContentResponse) -> None:
        super().__init__(embedding.values or [] for embedding in response.embeddings or ())
        self.response = response


class _Batch(EmbeddingExchange):
    error = GenaiQuotaError

    def __init__(self, job: _Job, contents: list[Content]) -> None:
        self._job, self._contents = job, contents
        turns = [to_turn(content, "user") for content in contents]
        route = route_of(job.client, job.model, job.config)
        super().__init__(route, ["".join(turn.texts) for turn in turns])
        media_tokens = sum(turn.fixed_tokens for turn in turns)
        self.turns = (replace(self.turns[0], fixed_tokens=media_tokens),)

    def send(self, attempt: Attempt) -> Vectors:
        return _Vectors(self._job.client.models.embed_content(**self._request(attempt)))

    async def asend(self, attempt: Attempt) -> Vectors:
        return _Vectors(await self._job.client.aio.models.embed_content(**self._request(attempt)))

    def annotate(self, answer: Vectors, report: dict[str, Any], signed_at: str | None) -> Vectors:
        assert isinstance(answer, _Vectors)
        self._job.answers.append((answer.response, report))
        return answer

    def _request(self, attempt: Attempt) -> dict[str, Any]:
        client, model, config = self._job.client, self._job.model, self._job.config
        config = config | {"http_options": one_request(client, config, attempt.timeout)}
        config = with_api_version(client, model, config)
        return {"model": model, "contents": self._contents, "config": config}
