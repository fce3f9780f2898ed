"""The variables that point Google's SDK, and so both frameworks, at a simulator."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


def variables(url: str, api_key: str) -> dict[str, str | None]:
    """`None` marks a variable to unset."""
    return {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GOOGLE_VERTEX_BASE_URL": url,
        "GOOGLE_API_KEY": api_key,
        "GEMINI_API_KEY": None,
    }


@contextmanager
def applied(changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
