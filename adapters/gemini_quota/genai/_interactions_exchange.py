"""One request of the Interactions API, to a chain of models."""

from collections.abc import AsyncGenerator, Generator, Sequence
from typing import Any

from google.genai import Client
from google.genai.interactions import CreateAgentInteraction, CreateModelInteraction
from msgspec.structs import replace

from gemini_quota import Kind, classify
from gemini_quota._integration import (
    REPORT_KEY,
    TUNING,
    Attempt,
    Demands,
    Reading,
    Streaming,
    Turn,
    Unary,
    estimate,
    project_of,
    refuse_batch,
    with_api_version,
)
from gemini_quota.genai import _interactions_reply as replies
from gemini_quota.genai._exchange import Chain, Model, chain_of
from gemini_quota.genai._interactions_input import PLACEHOLDER, Input, Json
from gemini_quota.genai._interactions_origins import Origin, origin_of, remember
from gemini_quota.genai._interactions_sdk import InteractionQuotaError, create_once, error_from

_OPTIONS = ("api_version", "extra_headers", "extra_query", "extra_body", "timeout")


class InteractionRequest(Unary[Any], Streaming[Any]):
    error = InteractionQuotaError

    def __init__(
        self, client: Client, fallbacks: Sequence[Model], timeout: float | None, request: Json
    ) -> None:
        self._options, self._body = _parsed(request)
        body = self._body
        self.streamed = bool(body.get("stream"))
        self.response: Any = None
        """The HTTP response of the latest stream."""

        token, previous = body.get("continuation_token"), body.get("previous_interaction_id")
        self._origin = origin = origin_of(token) or origin_of(previous)
        self.repeatable = not (body.get("background") or "agent" in body)
        self.shrinkable = self.repeatable and not token
        self.continues = bool(token or (previous and not origin))
        self.home = project_of(client)

        config = _as_config(body)
        self.demands = Demands(config, all_settings=body | {"input": None})
        first = Model(client, body.get("model") or body["agent"])
        models = [first] if "agent" in body else [first, *fallbacks]
        for model in models:
            refuse_batch(model.name, "with the Interactions API")
        chain = self._able(chain_of(models, config, timeout))
        self._clients, self.routes = [m.client for m, _ in chain], [route for _, route in chain]

        # The system instruction and the stored conversation count as input, and are never cut.
        stored = origin.tokens if origin else 0
        fixed = Turn("system", fixed_tokens=estimate(body.get("system_instruction", "")) + stored)
        self._input = Input(body.get("input", []))
        self.turns = [fixed, *self._input.turns()]

    def _able(self, chain: Chain) -> Chain:
        """The models that can go on from the stored interaction or the token, if there is one."""
        account, issuer = self._origin[:2] if self._origin else (None, None)
        in_project = [(model, route) for model, route in chain if route.project == account]
        if "continuation_token" in self._body:
            return [each for each in in_project if each[1].entry == issuer] or chain[:1]
        if "previous_interaction_id" in self._body:
            return in_project or [each for each in chain if each[1].project == self.home]
        return chain

    def send(self, attempt: Attempt) -> Any:
        resource = self._clients[attempt.index].interactions
        return self._received(create_once(resource, **self._request(attempt)), attempt)

    async def asend(self, attempt: Attempt) -> Any:
        resource = self._clients[attempt.index].aio.interactions
        return self._received(await create_once(resource, **self._request(attempt)), attempt)

    def open(self, attempt: Attempt) -> Generator[Any, None, None]:
        resource = self._clients[attempt.index].interactions
        with create_once(resource, **self._request(attempt)) as events:
            self.response = events.response
            for event in events:
                yield self._received(event, attempt)

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[Any, None]:
        resource = self._clients[attempt.index].aio.interactions
        async with await create_once(resource, **self._request(attempt)) as events:
            self.response = events.response
            async for event in events:
                yield self._received(event, attempt)

    def read(self, answer: Any) -> Reading:
        reading = replies.read_event(answer) if self.streamed else replies.read_interaction(answer)
        # Neither is empty: background work has given its id, and a later part follows content.
        if not self.repeatable or (reading.finished and "continuation_token" in self._body):
            return replace(reading, has_content=True, fault=None)
        return reading

    def annotate(self, answer: Any, report: dict[str, Any], signed_at: str | None) -> Any:
        setattr(answer, REPORT_KEY, report)
        return answer

    def _request(self, attempt: Attempt) -> Json:
        client, route = self._clients[attempt.index], self.routes[attempt.index]
        request: Json = self._body | self._options | {"timeout": attempt.timeout}
        if "input" in request:
            request["input"] = self._input.for_attempt(attempt, earlier_turns=1)
        if route.tier:
            request["service_tier"] = route.tier
        if "model" in request:
            request["model"] = route.model
            request["generation_config"] = self._settings(attempt) or None
        if not request.get("api_version"):
            options = with_api_version(client, route.model, {})["http_options"]
            request["api_version"] = options.get("api_version")
        return request

    def _settings(self, attempt: Attempt) -> Json:
        """The user's `generation_config`, with the changes that this attempt makes."""
        given, origin = self._body.get("generation_config", {}), self._origin
        changes: Json = dict.fromkeys(attempt.left_out)
        if origin and not attempt.index and self.routes[0].entry == origin.model:
            # The fallback that began the work now heads the chain, so nothing would be withdrawn.
            changes |= {name: None for name, value in origin.rejected if given.get(name) == value}
        if thinking := attempt.thinking:
            # This API has no thinking budget, and the guard sets one only to lower thinking.
            changes["thinking_level"] = thinking.level or (
                None if thinking.budget is None else "low"
            )
        if attempt.max_output is not None:
            changes["max_output_tokens"] = attempt.max_output
        if attempt.hide_thoughts:
            changes["thinking_summaries"] = None
        return {name: value for name, value in (given | changes).items() if value is not None}

    def _received(self, reply: Any, attempt: Attempt) -> Any:
        """Raise the error that an interaction or event reports, or else note where it is from."""
        interaction, route = getattr(reply, "interaction", reply), self.routes[attempt.index]
        if getattr(reply, "event_type", None) == "error":
            raise error_from(reply.error)
        for error in replies.errors_of(interaction) if self.repeatable else ():
            # An answer that was stopped, as for safety, is returned as the SDK returns it.
            if classify({"error": dict(error)}).kind not in (Kind.OTHER, Kind.BAD_REQUEST):
                raise error_from(error)
        usage = self.read(reply).usage
        given, sent = self._body.get("generation_config", {}), self._settings(attempt)
        rejected = tuple(each for each in given.items() if each[0] not in sent)
        tokens = usage.input_tokens + usage.output_tokens
        origin = Origin(route.project, route.entry, tokens, rejected)
        for name in ("id", "continuation_token"):
            remember(getattr(interaction, name, None), origin)
        if route.project.endpoint != self.first_project.endpoint:
            # A step has no place to record that its signature is from another endpoint.
            parts = getattr(reply, "step", None), getattr(reply, "delta", None)
            for part in (*parts, *(getattr(interaction, "steps", None) or ())):
                if part and getattr(part, "signature", None):
                    part.signature = PLACEHOLDER
        return reply


def _parsed(request: Json) -> tuple[Json, Json]:
    """Split the SDK's arguments into options and a body of plain JSON.

    Validating the body reads any open files in it, so that a retry can send them again.
    """
    options = {name: request.get(name) for name in _OPTIONS}
    body: Any = {name: value for name, value in request.items() if name not in _OPTIONS}
    if whole := body.get("request"):
        body = dict(whole)["body"]
        options["api_version"] = dict(whole).get("api_version") or options["api_version"]
    body = {name: value for name, value in dict(body).items() if value is not None}
    kind: Any = CreateAgentInteraction if "agent" in body else CreateModelInteraction
    return options, kind.model_validate(body).model_dump(mode="json", by_alias=True)


def _as_config(body: Json) -> Json:
    """What the guard needs to know of a body, under the names of `GenerateContentConfig`."""
    settings, formats = body.get("generation_config", {}), body.get("response_format", [])
    formats = formats if isinstance(formats, list) else [formats]
    media = [each["type"] for each in formats if each.get("type") in ("image", "audio", "video")]
    choice = settings.get("tool_choice")
    mode = choice.get("allowed_tools", {}).get("mode") if isinstance(choice, dict) else choice
    plain = all(each.get("type") in ("text", *media) and "schema" not in each for each in formats)
    mime_types = (each.get("mime_type") for each in formats if each.get("type") == "text")
    return {
        **{name: settings.get(name) for name in ("max_output_tokens", *TUNING)},
        **{name: body.get(name) for name in ("cached_content", "service_tier", "tools")},
        "thinking_config": {
            "thinking_level": settings.get("thinking_level"),
            "include_thoughts": settings.get("thinking_summaries") == "auto",
        },
        "tool_config": {"function_calling_config": {"mode": mode}},
        "response_modalities": [*body.get("response_modalities", ()), *media],
        "response_mime_type": next(mime_types, body.get("response_mime_type")),
        "response_json_schema": None if plain else formats,
    }
