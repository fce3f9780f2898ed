"""Builds `ChatGoogleGenerativeAI` models, and reads and changes their settings."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, cast

from google.genai.types import ThinkingConfig, Tool, ToolCodeExecution
from langchain_core.language_models import BaseChatModel, ModelProfile
from langchain_core.tools import BaseTool
from langchain_google_genai import ChatGoogleGenerativeAI

from gemini_quota._integration import (
    TUNING,
    Attempt,
    Config,
    Route,
    Thinking,
    plain_name,
    route_of,
    with_tier,
)
from langchain_gemini_quota import _private
from langchain_gemini_quota._tree import copy_with

Stock = ChatGoogleGenerativeAI

_OPTIONS = {*BaseChatModel.model_fields, "streaming"} - {"rate_limiter", "profile"}
_SETTINGS = (
    "cached_content",
    "http_options",
    "max_output_tokens",
    "response_json_schema",
    "response_mime_type",
    "response_modalities",
    "response_schema",
    "speech_config",
    "timeout",
    "tool_config",
)
_FREE_CHOICES = ("auto", "none", "validated")


def build(entries: Sequence[str | Stock], settings: Mapping[str, Any]) -> list[Stock]:
    """A stock model for each entry. Those given by name share a client, which is slow to make."""
    models: list[Stock] = []
    template: Stock | None = None
    for entry in entries:
        if not isinstance(entry, str):
            models.append(_with_profile(entry))
        elif template is None:
            # The stock model mistakes -latest aliases for old models, and sends temperature 0.7.
            keywords = {"temperature": None, **settings}
            tier = {name: keywords.pop(name) for name in ["service_tier"] if name in keywords}
            template = _with_profile(with_settings(Stock(**keywords, model=entry), tier))
            models.append(template)
        else:
            models.append(renamed(template, entry))
    return models


def _with_profile(model: Stock) -> Stock:
    """The model with its profile, which it cannot find by itself if its name ends in a tier."""
    if model.profile or plain_name(model.model) == model.model:
        return model
    return copy_with(model, profile=_private.default_profile(model.model))


def with_settings(model: Stock, settings: Mapping[str, Any]) -> Stock:
    fields = dict(settings)
    if "service_tier" in fields and "service_tier" not in Stock.model_fields:  # Before 4.6.
        extras = fields.get("model_kwargs", model.model_kwargs)
        fields["model_kwargs"] = extras | {"service_tier": fields.pop("service_tier")}
    return copy_with(model, **fields)


def setting(model: Stock, name: str) -> Any:
    if name == "service_tier":
        return vars(model).get(name) or model.model_kwargs.get(name)
    return plain_name(model.model) if name == "model" else getattr(model, name)


def without_tier(model: Stock) -> Stock:
    """The model under its plain name, for a request. Until then the name keeps its `@tier`."""
    name = plain_name(model.model)
    return model if name == model.model else copy_with(model, model=name)


def renamed(model: Stock, name: str) -> Stock:
    """Another model with the same settings and credentials."""
    temperature = model.temperature if "temperature" in model.model_fields_set else None
    return copy_with(
        model, model=name, profile=_private.default_profile(name), temperature=temperature
    )


def options(own: dict[str, Any], models: Sequence[BaseChatModel]) -> dict[str, Any]:
    """The wrapper's LangChain options, such as `cache`: its `own`, then those of its models.

    We bypass the stock methods that apply these options, so the wrapper applies them instead. The
    first source that sets an option decides it, except that all callbacks are kept.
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
            # An ability may also be given as a dict of its details.
            values = (profile.get(key, own) for profile in profiles)
            shared[key] = min(value if isinstance(value, int) else bool(value) for value in values)
    return cast(ModelProfile, shared)


def identity(model: Stock) -> object:
    """A model's name, tier and account. A chain needs only one model of each identity."""
    route = route_for(model, config_of(model, {}))
    return route.name, route.tier, route.project


def config_of(model: Stock, kwargs: Mapping[str, Any]) -> Config:
    """The request's settings under the SDK's names, without the cost of building it."""
    config = {name: kwargs.get(name) or vars(model).get(name) for name in _SETTINGS}
    config |= {name: kwargs.get(name, vars(model).get(name)) for name in TUNING}
    config |= {k: v for k, v in (kwargs.get("generation_config") or {}).items() if v is not None}
    config["service_tier"] = kwargs.get("service_tier") or setting(model, "service_tier")
    config.setdefault("candidate_count", kwargs.get("candidate_count") or model.n)
    config["thinking_config"] = _thinking_of(model, kwargs)
    tools = [*(kwargs.get("tools") or ()), *(kwargs.get("functions") or ())]
    config["tools"] = list(map(_declared, tools))
    config["response_schema"] = config["response_schema"] or kwargs.get("response_format")
    if (choice := kwargs.get("tool_choice")) and choice not in _FREE_CHOICES:
        config["tool_config"] = {"function_calling_config": {"mode": "any"}}
    if "-tts" in model.model:  # The stock model asks these for audio by itself.
        config["response_modalities"] = config["response_modalities"] or ["audio"]
    return config


def _declared(tool: object) -> object:
    """The parts of a tool that are sent to Gemini."""
    return [tool.name, tool.description, tool.args_schema] if isinstance(tool, BaseTool) else tool


def route_for(model: Stock, config: Config) -> Route:
    profile = model.profile or {}
    timeout = config["timeout"] or (model.client_args or {}).get("timeout")
    levels = tuple(profile.get("reasoning_effort_levels") or ()) or None
    return route_of(
        model.client,
        model.model,
        config,
        getattr(timeout, "read", timeout),  # httpx also takes a timeout for each phase.
        levels=() if profile.get("reasoning_output") is False else levels,
        default_level=profile.get("reasoning_effort_default"),
    )


def _thinking_of(model: Stock, kwargs: Mapping[str, Any]) -> Any:
    override = (kwargs.get("generation_config") or {}).get("thinking_config")
    return override or _private.thinking_config(model, kwargs)


def with_code_execution(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Turn `code_execution=True` into a tool, as the stock `invoke`, which we bypass, does."""
    if kwargs.pop("code_execution", None):
        kwargs["tools"] = [*kwargs.get("tools", ()), Tool(code_execution=ToolCodeExecution())]
    return kwargs


def keywords(model: Stock, kwargs: Mapping[str, Any], attempt: Attempt) -> dict[str, Any]:
    """The call's keywords with the attempt's changes, and without stock retries or a timeout."""
    result = {**kwargs, "max_retries": None, "timeout": None}
    config = dict(kwargs.get("generation_config") or {})
    if attempt.thinking is not None or attempt.hide_thoughts:
        own = ThinkingConfig.model_validate(_thinking_of(model, kwargs) or {})
        thinking = attempt.thinking or Thinking.of(own.thinking_level, own.thinking_budget)
        config.pop("thinking_config", None)
        result.pop("reasoning_effort", None)
        result["thinking_config"] = None
        result["thinking_level"] = thinking.level
        result["thinking_budget"] = thinking.budget
        result["include_thoughts"] = None if attempt.hide_thoughts else own.include_thoughts
    if attempt.max_output is not None:
        config.pop("max_output_tokens", None)
        result["max_output_tokens"] = attempt.max_output
    for name in attempt.left_out:
        config.pop(name, None)
        result[name] = None
    asked = {
        "http_options": kwargs.get("http_options"),
        "service_tier": kwargs.get("service_tier") or setting(model, "service_tier"),
    }
    result.pop("service_tier", None)
    result |= {k: v for k, v in with_tier(model.client, model.model, asked).items() if v}
    if "generation_config" in kwargs:
        result["generation_config"] = config
    return result
