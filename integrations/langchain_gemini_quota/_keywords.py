"""Catching a misspelt keyword, which a stock model would accept and never use."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel


def check_spelling(keywords: Iterable[str], stock: type[BaseModel], *own: str) -> None:
    """A keyword unlike any known one is left to the stock model, which takes some on trust."""
    known = {*own, *stock.model_fields}
    known |= {field.alias for field in stock.model_fields.values() if field.alias}
    for keyword in keywords:
        if keyword not in known and (close := get_close_matches(keyword, known, 1, cutoff=0.8)):
            raise TypeError(f"There is no keyword {keyword}. Did you mean {close[0]}?")
