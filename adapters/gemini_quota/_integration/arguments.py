"""Checks on the arguments that every wrapper takes."""

import inspect
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from gemini_quota._guard import QuotaGuard
from gemini_quota._sdk.tier import split_tier
from gemini_quota._values.route import DEFAULT_MODELS

_GUARD_KEYWORDS = frozenset(inspect.signature(QuotaGuard).parameters)


def chosen_models(model: Any, models: Any, stock: type) -> list[Any]:
    if model is not None and models is not None:
        raise ValueError('Give either model="…" or models=["…", …], not both.')
    if models is None:
        models = DEFAULT_MODELS if model is None else [model]
    if not (entries := model_list("models", models, stock)):
        raise ValueError(
            'models is empty. Name at least one, as in models=["gemini-flash-latest"], '
            "or leave it out for Pro, Flash and Flash-Lite."
        )
    return entries


def model_list(argument: str, models: Any, stock: type) -> list[Any]:
    if isinstance(models, str) or not isinstance(models, Sequence):
        raise TypeError(f'{argument} must be a list, as in {argument}=["gemini-flash-latest"].')
    for entry in models:
        check_model(entry, stock)
    return list(models)


def check_model(entry: Any, stock: type) -> None:
    if isinstance(entry, str) and not entry.strip():
        raise ValueError('A model\'s name is blank. Give one such as "gemini-flash-latest".')
    if not isinstance(entry, str) and not isinstance(entry, stock):
        raise TypeError(f"A model is a name or a {stock.__name__}; got a {type(entry).__name__}.")
    split_tier(_name_of(entry))


def _name_of(entry: Any) -> str:
    return str(getattr(entry, "model", None) or getattr(entry, "model_name", entry))


def chosen_embedding_model(model: Any, settings: Collection[str], stock: type) -> Any:
    if "models" in settings or "fallbacks" in settings or isinstance(model, list | tuple):
        raise TypeError("Give one embedding model: vectors of two models cannot share an index.")
    check_model(model, stock)
    name, tier = split_tier(_name_of(model))
    if tier not in (None, "batch"):
        raise ValueError(f'Embeddings have no {tier} tier. Write "{name}" or "{name}@batch".')
    return model


def chosen_guard(guard: Any) -> QuotaGuard:
    if guard is None:
        return QuotaGuard()
    if not isinstance(guard, QuotaGuard):
        raise TypeError(f"guard must be a QuotaGuard(…); got a {type(guard).__name__}.")
    return guard


def check_settings(
    settings: Collection[str], entries: Sequence[Any], stock_keywords: Collection[str] = ()
) -> None:
    """Refuse keywords that would be ignored. `settings` are those meant for the stock models."""
    for keyword in settings:
        if keyword in _GUARD_KEYWORDS and keyword not in stock_keywords:
            raise TypeError(
                f"{keyword} is an option of the guard. Write guard=QuotaGuard({keyword}=…)."
            )
    if settings and not any(isinstance(entry, str) for entry in entries):
        raise TypeError(
            f"{', '.join(settings)} would have no effect: keywords go to models given by name. "
            "Set them on the configured models instead."
        )


def check_spelling(keywords: Iterable[str], stock: Any, *also_known: str) -> None:
    """Refuse a misspelt keyword, which the stock model would accept and ignore."""
    fields = stock.model_fields
    known = {*also_known, *fields, *(field.alias for field in fields.values() if field.alias)}
    for keyword in keywords:
        if keyword not in known and (close := get_close_matches(keyword, known, 1, cutoff=0.8)):
            raise TypeError(f"{stock.__name__} has no keyword {keyword}. Did you mean {close[0]}?")
