"""What we need to know about `ChatGoogleGenerativeAI`: its settings, in and out."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, cast

from google.genai.types import (
    HttpOptions,
    HttpRetryOptions,
    ThinkingConfig,
    Tool,
    ToolCodeExecution,
)
from langchain_core.language_models import BaseChatModel, ModelProfile
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_google_genai.chat_models import _get_default_model_profile

from gemini_quota._integration import Account, Attempt, Route, Thinking
from langchain_gemini_quota._tree import changed

Stock = ChatGoogleGenerativeAI

_OPTIONS = {*BaseChatModel.model_fields, "streaming"} - {"rate_limiter", "profile"}
_NO_THINKING = ThinkingConfig()
_USES_INTERACTIONS = getattr(Stock, "_use_interactions_api", None)  # Not in older releases.


def build(entries: Sequence[str | Stock], settings: Mapping[str, Any]) -> list[Stock]:
    """Names become models that share one client, since a client is slow to make."""
    models: list[Stock] = []
    template: Stock | None = None
    for entry in entries:
        if not isinstance(entry, str):
            models.append(entry)
        elif template is None:
            # It takes the -latest aliases for old models, and would send them temperature 0.7.
            template = Stock(**{"temperature": None, **settings}, model=entry)
            models.append(template)
        else:
            models.append(sibling(template, entry))
    return models


def sibling(model: Stock, name: str) -> Stock:
    """Another model with the same settings and credentials."""
    profile = _get_default_model_profile(re.sub(r"-\d{3}$", "", name.rpartition("/")[2]))
    temperature = model.temperature if "temperature" in model.model_fields_set else None
    return changed(model, model=name, profile=profile, temperature=temperature)


def options(own: dict[str, Any], models: Sequence[BaseChatModel]) -> dict[str, Any]:
    """LangChain's own options act above the methods that we call, so the wrapper takes them on.

    The first to set one decides it, but callbacks add up.
    """
    sources = [own, *map(_options_set, models)]
    merged = dict(ChainMap(*sources))
    if isinstance(merged.get("callbacks"), list):
        lists = [given for source in sources if isinstance(given := source.get("callbacks"), list)]
        merged["callbacks"] = list({id(each): each for given in lists for each in given}.values())
    return merged


def _options_set(model: BaseChatModel) -> dict[str, Any]:
    values = {name: model.__dict__[name] for name in _OPTIONS & model.model_fields_set}
    return {name: value for name, value in values.items() if value is not None}


def shared_profile(models: Sequence[BaseChatModel]) -> ModelProfile:
    """The first model's profile, with only the abilities and limits that all of them have."""
    shared: dict[str, Any] = dict(models[0].profile or {})
    for key, own in shared.items():
        if isinstance(own, int):
            profiles = (cast(dict[str, Any], model.profile or {}) for model in models)
            shared[key] = min(profile.get(key, own) for profile in profiles)
    return cast(ModelProfile, shared)


def account_of(model: Stock) -> Account:
    return Account.of(model.client)


def identity(model: Stock) -> object:
    """The same for two models that draw on one quota."""
    route = route_of(model, {})
    return route.bucket, route.account


def route_of(model: Stock, kwargs: Mapping[str, Any]) -> Route:
    profile, config = model.profile or {}, kwargs.get("generation_config") or {}
    thinking = thinking_of(model, kwargs)
    levels = profile.get("reasoning_effort_levels") or None
    return Route(
        model=model.model,
        account=account_of(model),
        tier=_setting(model, kwargs, "service_tier") or model.model_kwargs.get("service_tier"),
        thinking=Thinking.of(thinking.thinking_level, thinking.thinking_budget),
        levels=() if profile.get("reasoning_output") is False else levels and tuple(levels),
        default_level=profile.get("reasoning_effort_default"),
        max_output=config.get("max_output_tokens") or _setting(model, kwargs, "max_output_tokens"),
        timeout=_timeout(model, kwargs),
        cache=_setting(model, kwargs, "cached_content"),
    )


def thinking_of(model: Stock, kwargs: Mapping[str, Any]) -> ThinkingConfig:
    if override := (kwargs.get("generation_config") or {}).get("thinking_config"):
        return ThinkingConfig.model_validate(override)
    return model._build_thinking_config(**kwargs) or _NO_THINKING


def wants_json(model: Stock, kwargs: Mapping[str, Any]) -> bool:
    config = kwargs.get("generation_config") or {}
    mime_type = config.get("response_mime_type") or _setting(model, kwargs, "response_mime_type")
    return bool(mime_type == "application/json" or kwargs.get("response_format"))


def uses_interactions(model: Stock, kwargs: Mapping[str, Any]) -> bool:
    return bool(_USES_INTERACTIONS and _USES_INTERACTIONS(model, kwargs))


def with_code_execution(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The stock model reads this keyword in `invoke`, which we do not pass through."""
    if kwargs.pop("code_execution", None):
        kwargs["tools"] = [*kwargs.get("tools", ()), Tool(code_execution=ToolCodeExecution())]
    return kwargs


def keywords(model: Stock, kwargs: Mapping[str, Any], attempt: Attempt) -> dict[str, Any]:
    """The call's own keywords, for exactly one request in the attempt's form."""
    result = {**kwargs, "max_retries": 1, "timeout": attempt.timeout}
    config = dict(kwargs.get("generation_config") or {})
    if options := _http_options(kwargs):
        once = {"retry_options": HttpRetryOptions(attempts=1)} if options.retry_options else {}
        result["http_options"] = options.model_copy(update=once)
    if attempt.thinking is not None:
        config.pop("thinking_config", None)
        result.pop("reasoning_effort", None)
        result["thinking_config"] = None
        result["thinking_level"], result["thinking_budget"] = attempt.thinking
        result["include_thoughts"] = thinking_of(model, kwargs).include_thoughts
    if attempt.max_output is not None:
        config.pop("max_output_tokens", None)
        result["max_output_tokens"] = attempt.max_output
    if "generation_config" in kwargs:
        result["generation_config"] = config
    return result


def _setting(model: Stock, kwargs: Mapping[str, Any], name: str) -> Any:
    return kwargs.get(name) or model.__dict__.get(name)


def _http_options(kwargs: Mapping[str, Any]) -> HttpOptions | None:
    options = kwargs.get("http_options")
    return None if options is None else HttpOptions.model_validate(options)


def _timeout(model: Stock, kwargs: Mapping[str, Any]) -> float | None:
    if (options := _http_options(kwargs)) and options.timeout:
        return options.timeout / 1000
    timeout = _setting(model, kwargs, "timeout") or (model.client_args or {}).get("timeout")
    # httpx also takes an object with a timeout for each phase.
    return cast(float | None, getattr(timeout, "read", timeout))
