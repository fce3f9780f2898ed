"""Calling a stock constructor, with errors that name the fix."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from llama_index.core.schema import BaseComponent

Component = TypeVar("Component", bound=BaseComponent)


def construct(stock: type[Component], name: str, settings: Mapping[str, Any]) -> Component:
    known = {*inspect.signature(stock.__init__).parameters, *stock.model_fields}
    # It would accept any keyword, and ignore it.
    for keyword in sorted(settings.keys() - known):
        raise TypeError(f"{stock.__name__} has no keyword {keyword}. {_advice(keyword, known)}")
    if isinstance(options := settings.get("http_options"), dict):
        # It adds its own headers to the dict that it is given.
        settings = {**settings, "http_options": dict(options)}
    try:
        return stock(name, **settings)  # type: ignore[call-arg]
    except ValueError as error:
        if "No API key" not in str(error):
            raise
        raise ValueError("No Gemini API key. Set GOOGLE_API_KEY, or pass api_key=….") from error


def _advice(keyword: str, known: set[str]) -> str:
    if similar := difflib.get_close_matches(keyword, known, n=1, cutoff=0.8):
        return f"Did you mean {similar[0]}?"
    config = "generation_config" if "generation_config" in known else "embedding_config"
    return f"Gemini's own settings go in {config}={{…}}."
