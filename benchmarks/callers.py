"""Prompts, and the callers that work through them."""

import asyncio
import random
import sys
from collections.abc import Iterable
from contextlib import suppress

from benchmarks.contenders import Client

DEADLINE = 400
"""Real seconds after which whatever is unanswered counts as lost."""
SHORT = 20
"""Tokens in a short prompt."""
WARM_UP_MODEL = "gemini-warm-up"
"""A model that no workload uses, so that a warm-up call teaches a contender nothing."""

_WORDS = ("harbour", "ledger", "of", "the", "winter", "cargo", "and", "was", "signal", "in", "tide")
_PARAGRAPHS = [" ".join(random.Random(seed).choices(_WORDS, k=80)) for seed in range(500)]


def prompt(number: int, tokens: int = SHORT) -> str:
    """A question after paragraphs of filler, of exactly `tokens` as the simulator counts."""
    filler = "\n\n".join(random.Random(number).choices(_PARAGRAPHS, k=tokens // 50 + 1))
    question = f"\n\nWhat is report {number} about?"
    return filler[: 4 * tokens - len(question)] + question


def number_of(text: str) -> int:
    return int(text.rsplit(maxsplit=2)[1])


async def work_through(client: Client, prompts: Iterable[str], callers: int) -> int:
    """Each caller takes the next prompt when done with its last. Returns how many got an answer."""
    queue, answers = iter(prompts), 0

    async def caller() -> None:
        nonlocal answers
        for text in queue:
            try:
                answer = await client.acall(text)
            except Exception as error:
                print(f"Lost an answer: {error!r:.300}", file=sys.stderr)
            else:
                answers += bool(client.text(answer))

    with suppress(TimeoutError):
        async with asyncio.timeout(DEADLINE):
            await asyncio.gather(*(caller() for _ in range(callers)))
    return answers
