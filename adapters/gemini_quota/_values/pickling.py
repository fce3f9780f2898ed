"""Unpickling a value that has gained fields since it was pickled."""

from dataclasses import fields
from itertools import zip_longest
from typing import Any


def set_state(value: Any, state: list[Any]) -> None:
    """For a frozen dataclass with slots, whose newer fields come last and have defaults."""
    for field, item in zip_longest(fields(value), state, fillvalue=...):
        object.__setattr__(value, field.name, field.default if item is ... else item)  # type: ignore[union-attr]
