"""The simulator's own tokenizer, against which the guard's estimates can be tested."""

import math

CONTEXT_WINDOW = 1_048_576
OUTPUT_LIMIT = 65_536


def count_tokens(text: str) -> int:
    """Four ASCII characters make a token, as do two Cyrillic ones or one Chinese."""
    if text.isascii():
        return math.ceil(len(text) / 4)
    narrow = len(text.encode("ascii", "ignore"))
    extra_bytes = len(text.encode("utf-8", "replace")) - len(text)
    return math.ceil(narrow / 4 + extra_bytes / 2)


def truncate(text: str, tokens: int) -> str:
    total = count_tokens(text)
    return text if total <= tokens else text[: len(text) * tokens // total]
