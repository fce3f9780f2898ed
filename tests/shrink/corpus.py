"""Generated text for prompts."""

import random

from gemini_quota._shrink.abridge import MARKER

WORDS = [a + b + c for a in "bdfklmnprst" for b in "aeiou" for c in ("n", "ra", "st", "lling")]


def passage(number, tokens=100):
    """About `tokens` of prose that no other number shares."""
    choose = random.Random(number).choices
    sentences = (" ".join(choose(WORDS, k=7)) + "." for _ in range(tokens // 10))
    return f"Passage {number} begins. {' '.join(sentences)} Passage {number} ends."


def context(tokens, first=0):
    return "\n\n".join(passage(first + n) for n in range(tokens // 100))


def chinese(characters, seed=0):
    return "".join(map(chr, random.Random(seed).choices(range(0x4E00, 0x5200), k=characters)))


def is_abridged(text, original):
    """Whether `text` is runs of `original`, in order, with a marker for each gap."""
    runs, position = text.split(MARKER), 0
    for run in runs:
        if (position := original.find(run, position)) < 0:
            return False
        position += len(run)
    return len(runs) > 1 and original.startswith(runs[0]) and original.endswith(runs[-1])
