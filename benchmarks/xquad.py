"""XQuAD's questions, each with a long document that holds its answer."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from gemini_quota import Shrink
from gemini_quota._shrink.tokens import estimate, size
from gemini_quota._shrink.trim import plan_cut
from gemini_quota._values.prompt import Turn

DATA = Path(__file__).parents[2] / "shared/data"
LANGUAGES = {"English": DATA / "xquad.en.json", "Chinese": DATA / "xquad.zh.json"}
DOCUMENT_TOKENS = 16_000
SHRINK = Shrink(documents="auto")


@dataclass(frozen=True)
class Case:
    question: str
    passages: list[str]
    evidence: str
    """The answer with what stands around it, so that the same words elsewhere do not count."""

    @property
    def document(self) -> str:
        return "\n\n".join(self.passages)


def cases(language: str, seed: int = 0) -> list[Case]:
    """Every question, in the file's order. Its passage lies at a random place in the document."""
    articles = json.loads(LANGUAGES[language].read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    texts = [paragraph["context"] for paragraph in paragraphs]
    sizes = list(map(estimate, texts))
    rng = random.Random(seed)
    found = []
    for at, paragraph in enumerate(paragraphs):
        for asked in paragraph["qas"]:
            answer = asked["answers"][0]
            start, end = answer["answer_start"], answer["answer_start"] + len(answer["text"])
            evidence = texts[at][max(0, start - 15) : end + 15].strip()
            found.append(Case(asked["question"], _around(texts, sizes, at, rng.random()), evidence))
    return found


def planned(case: Case, steps: int) -> str:
    """What is left of the document when the question follows it in a turn of its own."""
    turns = [Turn("user", (case.document,)), Turn("user", (case.question,))]
    cut = plan_cut(turns, tokens=size(turns), steps=steps, shrink=SHRINK)
    return cut.texts[0, 0] if cut else case.document


def _around(texts: list[str], sizes: list[int], at: int, share_before: float) -> list[str]:
    """Consecutive texts, going on from the last to the first."""
    first, last, tokens = at, at, sizes[at]
    while tokens < DOCUMENT_TOKENS * share_before:
        first -= 1
        tokens += sizes[first]
    while tokens < DOCUMENT_TOKENS:
        last += 1
        tokens += sizes[last % len(texts)]
    return [texts[n % len(texts)] for n in range(first, last + 1)]
