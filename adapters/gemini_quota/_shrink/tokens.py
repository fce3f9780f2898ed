"""Token counts: an estimate for every call, and tiktoken for the calls that are cut."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from gemini_quota._report.log import logger
from gemini_quota._shrink.checkpoints import checkpoint
from gemini_quota._values.prompt import Turn

LONG_TOKENS = 256
"""A text of this size is more than a few paragraphs, and several times a reference to it."""

# tiktoken is quadratic in a run without spaces, so it sees a text in slices of this length.
_SLICE = 1_024
# A long text is estimated from one slice's worth of characters, taken from this many places.
_SAMPLES = 32

_encode: Callable[[str], list[int]] | None = None
# Each process has its own, since a fork inherits no thread and could not release a lock.
_loaders: dict[int, threading.Thread] = {}


def estimate(text: str) -> int:
    """Tokens in `text`, in constant time: a quarter for an ASCII character, one for CJK."""
    if text.isascii():
        return math.ceil(len(text) / 4)
    sample = text
    if len(text) > _SLICE:
        starts = (len(text) * n // _SAMPLES for n in range(_SAMPLES))
        sample = "".join(text[start : start + _SLICE // _SAMPLES] for start in starts)
    extra_bytes = len(sample.encode(errors="surrogatepass")) / len(sample) - 1
    return math.ceil(len(text) * (1 / 4 + 3 / 8 * extra_bytes))


def size(turns: Sequence[Turn]) -> int:
    """The estimated tokens of a whole prompt."""
    return sum(turn.fixed_tokens + sum(map(estimate, turn.texts)) for turn in turns)


def load_tokenizer() -> None:
    """Start loading tiktoken, once. Its download has no timeout, so nobody waits for it."""
    loader = threading.Thread(target=_load, name="gemini-quota-tokenizer", daemon=True)
    if _encode is None and _loaders.setdefault(os.getpid(), loader) is loader:
        with suppress(RuntimeError):  # No more threads, or the interpreter is shutting down.
            loader.start()


def _load() -> None:
    global _encode
    try:
        from tiktoken import Encoding
        from tiktoken_ext.openai_public import cl100k_base  # type: ignore[import-untyped]

        # get_encoding() downloads under a lock that the application's own tokenizers need.
        _encode = Encoding(**cl100k_base()).encode_ordinary
    except Exception as error:
        logger.info(
            "tiktoken did not load (%s), so prompts are cut by estimated length. "
            "Offline, point TIKTOKEN_CACHE_DIR at a copy of cl100k_base.",
            type(error).__name__,
        )


def best_count() -> Callable[[str], int]:
    """A function that counts tokens: by tiktoken if that has loaded by now, else by estimate."""
    encode = _encode

    @cache
    def count(text: str) -> int:
        tokens = 0
        for start in range(0, len(text), _SLICE):
            checkpoint()
            part = text[start : start + _SLICE]
            tokens += len(encode(part)) if encode else estimate(part)
        return tokens

    return count


class Scale:
    """Weighs the parts of a prompt so that they add up to `tokens`, its size as Gemini counts."""

    def __init__(self, turns: Sequence[Turn], tokens: int) -> None:
        self._count = best_count()
        self._factor = tokens / max(1, sum(map(self._unscaled, turns)))

    def text(self, text: str) -> float:
        return self._factor * self._count(text)

    def turn(self, turn: Turn) -> float:
        return self._factor * self._unscaled(turn)

    def _unscaled(self, turn: Turn) -> int:
        return turn.fixed_tokens + sum(map(self._count, turn.texts))
