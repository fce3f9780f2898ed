"""What a model's name says about it. Asking the API would cost a request."""

import functools
import re

_WINDOW = 1_048_576
_OUTPUT = 65_536
# A version follows the family's name or has a point. Other digits are dates and sizes.
_VERSION = re.compile(r"(?:gemini|gemma)-(\d)(?:\b|n\b)|-(\d\d?)\.\d\b")


def thinks_long(model: str) -> bool:
    """Whether it may be Gemini 4 or later, for which Google advises a timeout of 20 minutes.

    New models have names without a version. What is behind an alias shows in its first answer.
    """
    if (version := _version(model)) is None:
        return not (model.endswith("-latest") or "embed" in model)
    return version >= 4 and "gemma" not in model


def is_current(model: str) -> bool:
    """Whether it is a generative model of Gemini 3 or later, which Google bills in other ways."""
    return _version(model) not in (1, 2) and "embed" not in model


def context_window(model: str) -> int:
    """The most tokens of input and output together.

    Up to Gemini 3 the output has room of its own. An alias may move to a later model any day.
    """
    return _WINDOW + _OUTPUT if _version(model) in (1, 2, 3) else _WINDOW


@functools.lru_cache(maxsize=256)
def _version(model: str) -> int | None:
    found = _VERSION.search(model.rpartition("/")[2])
    return int(found[1] or found[2]) if found else None
