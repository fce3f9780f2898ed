"""What a model's name says about its limits. Asking the API would cost a request."""

import functools
import re

_WINDOW = 1_048_576
_OUTPUT = 65_536
_SEPARATE_OUTPUT = re.compile(r"gemini-[123]\b")
_LONG_THINKERS = re.compile(r"gemini-([4-9]|\d\d)\b")


def thinks_long(model: str) -> bool:
    """Whether this is Gemini 4 or later, for which Google advises a timeout of 20 minutes."""
    return bool(_LONG_THINKERS.search(model))


@functools.lru_cache(maxsize=256)
def context_window(model: str) -> int:
    """The most tokens of input and output together.

    Up to Gemini 3 the output has room of its own. An alias may move to a later model any day.
    """
    return _WINDOW + _OUTPUT if _SEPARATE_OUTPUT.search(model) else _WINDOW
