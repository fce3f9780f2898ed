"""Builds `ChatGoogleGenerativeAI` models, and reads and changes their settings."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, cast

from google.genai.types import HttpOptions, Tool, ToolCodeExecution
from langchain_core.language_models import BaseChatModel, ModelProfile
from langchain_google_genai import ChatGoogleGenerativeAI

from gemini_quota._integration import TIERS, Model, plain_name
from langchain_gemini_quota import _private
from langchain_gemini_quota._tree import copy_with

Stock = ChatGoogleGenerativeAI

_OPTIONS = {*BaseChatModel.model_fields, "streaming"} - {"rate_limiter", "profile"}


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


def entry(model: Stock, kwargs: Mapping[str, Any] = {}) -> Model:
    """The model as an entry of the wire's chain, for a call with these keywords."""
    name, profile, limiter = model.model, model.profile or {}, model.rate_limiter
    tier = kwargs.get("service_tier") or setting(model, "service_tier")
    tier = str(getattr(tier, "value", tier)).lower()
    if tier in TIERS and plain_name(name) == name:
        name = f"{name}@{tier}"
    # For an interaction, the stock model has a default timeout that is not the user's choice.
    of_request = (HttpOptions.model_validate(kwargs.get("http_options") or {}).timeout or 0) / 1000
    timeout = kwargs.get("timeout") or model.timeout or (model.client_args or {}).get("timeout")
    timeout = getattr(timeout, "read", timeout)  # httpx has one for each phase.
    levels = tuple(profile.get("reasoning_effort_levels") or ()) or None
    return Model.named(
        model.client,
        name,
        limiter and (limiter.acquire, limiter.aacquire),  # The methods that we call skip it.
        timeout=of_request or timeout or 0,
        levels=() if profile.get("reasoning_output") is False else levels,
        default_level=profile.get("reasoning_effort_default"),
    )


def with_code_execution(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Turn `code_execution=True` into a tool, as the stock `invoke`, which we bypass, does."""
    if kwargs.pop("code_execution", None):
        kwargs["tools"] = [*kwargs.get("tools", ()), Tool(code_execution=ToolCodeExecution())]
    return kwargs
