"""How much a model holds, without asking the API."""

import re

_WINDOW = 1_048_576
_OUTPUT = 65_536
_SEPARATE_OUTPUT = re.compile(r"gemini-[123]\b")


def context_window(model: str) -> int:
    """Input and output together.

    Up to Gemini 3 the output has room of its own. An alias may move to a later model any day.
    """
    return _WINDOW + _OUTPUT if _SEPARATE_OUTPUT.search(model) else _WINDOW
