"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{feature} needs {error.name}, which comes with the extra gemini-quota[{extra}]. "
            f'In a checkout of gemini-quota, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
