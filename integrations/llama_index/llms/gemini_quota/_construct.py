"""Calling a stock constructor, with errors that name the fix."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from llama_index.core.schema import BaseComponent

from gemini_quota._integration import check_spelling

Component = TypeVar("Component", bound=BaseComponent)


def construct(stock: type[Component], name: str, settings: Mapping[str, Any]) -> Component:
    known = {*inspect.signature(stock.__init__).parameters, *stock.model_fields}
    check_spelling(settings, stock, *known)
    if unknown := ", ".join(sorted(settings.keys() - known)):
        config = "generation_config" if "generation_config" in known else "embedding_config"
        raise TypeError(
            f"{stock.__name__} has no keyword {unknown}. Gemini's settings go in {config}={{…}}."
        )
    if isinstance(options := settings.get("http_options"), dict):
        # The stock model adds its own headers to the dict that it is given.
        settings = {**settings, "http_options": dict(options)}
    try:
        return stock(name, **settings)  # type: ignore[call-arg]
    except ValueError as error:
        if "No API key" not in str(error):
            raise
        raise ValueError("No Gemini API key. Set GOOGLE_API_KEY, or pass api_key=….") from error
