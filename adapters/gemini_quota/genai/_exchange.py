"""One request for content, to a chain of models."""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from typing import Any, NamedTuple

from google.genai import Client
from google.genai.types import GenerateContentConfig
from google.genai.types import GenerateContentResponse as Response

from gemini_quota._integration import (
    Attempt,
    CallType,
    Demands,
    Route,
    Senders,
    Streaming,
    Unary,
    one_request,
    route_of,
    senders_of,
    tapped,
    with_api_version,
    with_output,
    with_tier,
)
from gemini_quota.genai import _contents
from gemini_quota.genai._error import GenaiQuotaError
from gemini_quota.genai._report import attach


class Model(NamedTuple):
    client: Client
    name: str


Chain = list[tuple[Model, Route]]


def chain_of(models: Sequence[Model], config: Any, timeout: float | None = None) -> Chain:
    """Each model with its route. A model that is named twice is asked only once."""
    chain: dict[object, tuple[Model, Route]] = {}
    for model in models:
        route = route_of(model.client, model.name, config, timeout)
        chain.setdefault((route.entry, route.project), (model, route))
    return [*chain.values()]


class Generation(Unary[Response], Streaming[Response]):
    error = GenaiQuotaError
    replayable = True

    def __init__(self, models: Sequence[Model], contents: Any, config: Any) -> None:
        settings = GenerateContentConfig.model_validate(config or {})
        self._config = {name: value for name, value in settings if value is not None}
        if "continuation_token" in self._config:  # Only the model that issued a token can read it.
            models = models[:1]
        self._models, self.routes = zip(*chain_of(models, self._config), strict=True)
        self._prompt = _contents.Prompt(self._config.get("system_instruction"), contents)
        self.turns = self._prompt.turns()
        self.demands = Demands(self._config | {"system_instruction": None})

    def send(self, attempt: Attempt) -> Response:
        senders, request = self._request(attempt, "unary")
        return self._portable(senders.send(**request), attempt)

    async def asend(self, attempt: Attempt) -> Response:
        senders, request = self._request(attempt, "unary")
        return self._portable(await senders.asend(**request), attempt)

    def open(self, attempt: Attempt) -> Generator[Response, None, None]:
        senders, request = self._request(attempt, "stream")
        with closing(senders.stream(**request)) as chunks:
            for chunk in chunks:
                yield self._portable(chunk, attempt)

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[Response, None]:
        senders, request = self._request(attempt, "async_stream")
        async with aclosing(senders.astream(**request)) as chunks:
            async for chunk in chunks:
                yield self._portable(chunk, attempt)

    def annotate(self, answer: Response, report: dict[str, Any], signed_at: str | None) -> Response:
        attach(answer, report)
        return answer

    def _request(self, attempt: Attempt, call_type: CallType) -> tuple[Senders, dict[str, Any]]:
        (client, name), route = self._models[attempt.index], self.routes[attempt.index]
        config = with_output(
            self._config,
            attempt.thinking,
            attempt.max_output,
            attempt.hide_thoughts,
            attempt.left_out,
        )
        config = with_tier(client, name, config)
        config["http_options"] = one_request(client, config, attempt.timeout, call_type)
        config["system_instruction"], contents = self._prompt.for_attempt(attempt)
        config = with_api_version(client, route.model, config)
        request = {
            "model": route.model,
            "contents": contents,
            "config": GenerateContentConfig(**config),
        }
        return senders_of(tapped(client, attempt), whole_answers=True), request

    def _portable(self, response: Response, attempt: Attempt) -> Response:
        """Replaces another endpoint's thought signatures, since a `Content` cannot mark them."""
        if self.routes[attempt.index].project.endpoint != self.first_project.endpoint:
            for candidate in response.candidates or ():
                if candidate.content:
                    candidate.content = _contents.with_placeholders(candidate.content)
        return response
