"""Reads and changes a request's settings. A `Config` has `GenerateContentConfig`'s fields."""

import math
from typing import Any, Literal

from gemini_quota._sdk.client import default_http_options, is_vertex, project_of
from gemini_quota._sdk.demands import Config, built_in_tools, word
from gemini_quota._sdk.tier import plain_name, refuse_batch, split_tier, tier_header
from gemini_quota._values.route import TUNING, Route, Thinking

CallType = Literal["unary", "stream", "async_stream"]

_DEADLINE_HEADER = "X-Server-Timeout"
_SHORTEST_DEADLINE = 10  # Gemini answers a shorter deadline with a 400.
_STREAM_DEADLINE = 1_800  # The longest that Vertex's Flex allows, and above Google's advice.
_NO_TIMEOUT = 86_400  # The SDK has no way to turn off a client's timeout for one request.


def route_of(
    client: Any, model: str, config: Config, timeout: float | None = None, **profile: Any
) -> Route:
    """Describes where a request goes. `model` may end in a service tier.

    `timeout` is the framework's setting. It yields to the request's, and overrides the client's.
    """
    tier = _tier(client, model, config)
    thinking = _fields("ThinkingConfig", config.get("thinking_config"))
    of_request = _fields("HttpOptions", config.get("http_options")).get("timeout", 0) / 1000
    of_client = (default_http_options(client).timeout or 0) / 1000
    return Route(
        model=plain_name(model),
        project=project_of(client),
        tier=None if tier == "standard" else tier,
        tools=built_in_tools(config),
        thinking=Thinking.of(thinking.get("thinking_level"), thinking.get("thinking_budget")),
        max_output=config.get("max_output_tokens"),
        timeout=of_request or timeout or of_client or None,
        cache=config.get("cached_content"),
        tuning=tuple((name, word(config[name])) for name in TUNING if config.get(name) is not None),
        **profile,
    )


def with_tier(client: Any, model: str, config: Config) -> dict[str, Any]:
    """A copy of `config` that asks for the service tier in the way that this endpoint reads."""
    if (tier := _tier(client, model, config)) in (None, "batch"):
        return dict(config)
    if not is_vertex(client):
        return {**config, "service_tier": tier}
    options = _fields("HttpOptions", config.get("http_options"))
    headers = options.get("headers", {})
    name = tier_header(headers | (default_http_options(client).headers or {}))
    options["headers"] = headers | {name: tier}
    return {**config, "service_tier": None, "http_options": options}


def _tier(client: Any, model: str, config: Config) -> str | None:
    """The request's tier. One in the model's name wins, so each entry of a chain keeps its own."""
    of_request = of_client = None
    if is_vertex(client):
        refuse_batch(model, "on Vertex AI")
        of_request = _tier_in(config.get("http_options"))
        of_client = _tier_in(default_http_options(client))
    tier = split_tier(model)[1] or of_request or config.get("service_tier") or of_client
    return word(tier) if tier and word(tier) != "unspecified" else None


def _tier_in(http_options: object) -> object:
    headers = _fields("HttpOptions", http_options).get("headers", {})
    return headers.get(tier_header(headers))


def with_output(
    config: Config,
    thinking: Thinking | None,
    cap: int | None,
    hide_thoughts: bool = False,
    left_out: frozenset[str] = frozenset(),
) -> dict[str, Any]:
    """A copy of `config` with an attempt's settings. `None` keeps the user's own setting."""
    result = dict(config) | dict.fromkeys(left_out)
    if thinking is not None or hide_thoughts:
        fields = _fields("ThinkingConfig", config.get("thinking_config"))
        if thinking is not None:
            fields.update(thinking_level=thinking.level, thinking_budget=thinking.budget)
        if hide_thoughts:
            fields.pop("include_thoughts", None)
        result["thinking_config"] = {k: v for k, v in fields.items() if v is not None} or None
    if cap is not None:
        result["max_output_tokens"] = cap
    return result


def one_request(
    client: Any, config: Config, silence: float, call_type: CallType = "unary"
) -> dict[str, Any]:
    """The user's `http_options`, with no retries and a timeout after `silence` seconds."""
    options = _fields("HttpOptions", config.get("http_options"))
    # Without retry options, the SDK on aiohttp sends a dropped request again.
    options["retry_options"] = {"attempts": 1}
    # On aiohttp the timeout covers a whole stream, so the guard times its silences instead.
    timeout = _NO_TIMEOUT if call_type == "async_stream" else silence
    options["timeout"] = max(1, round(timeout * 1000))  # Zero would mean no timeout.
    # The SDK would also send its timeout to the server, as a deadline for the whole answer.
    deadline = max(silence, _SHORTEST_DEADLINE if call_type == "unary" else _STREAM_DEADLINE)
    headers = options.get("headers", {})
    user_headers = (default_http_options(client).headers or {}) | headers
    if timeout != deadline and _DEADLINE_HEADER not in user_headers:
        options["headers"] = headers | {_DEADLINE_HEADER: str(math.ceil(deadline))}
    return options


def with_api_version(client: Any, model: str, config: Config) -> dict[str, Any]:
    """Asks for `v1beta` for an alias or a preview, which give a 404 on SDK 3's default, `v1`."""
    options = _fields("HttpOptions", config.get("http_options"))
    by_default = getattr(client, "is_default_api_version", False) and not is_vertex(client)
    if by_default and (model.endswith("-latest") or "preview" in model):
        options.setdefault("api_version", "v1beta")
    return {**config, "http_options": options}


def _fields(sdk_type: str, value: object) -> dict[str, Any]:
    """The fields that are set in an SDK object, or in a dict with snake or camel case keys."""
    if not value:
        return {}
    from google.genai import types

    parsed = getattr(types, sdk_type).model_validate(value)
    return {name: field for name, field in parsed if field is not None}
