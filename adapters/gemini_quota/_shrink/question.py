"""Finds what a prompt asks, and how much each passage has to do with it."""

import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median_low

from gemini_quota._shrink.matching import WORD, Matcher
from gemini_quota._shrink.passages import PARAGRAPH_END, sentences
from gemini_quota._shrink.tokens import estimate

Question = Mapping[str, float]
"""The sentences that may be what a prompt asks, each with a weight for how likely that is."""

RELEVANT = 0.1
"""Chance seldom brings a passage's relevance this high."""
SINGLED_OUT = 0.16
"""If one passage is this relevant, the prompt asks about something in particular."""
MARKED = 1.0
"""The weight of a sentence that has a question mark or a label."""

LABEL = re.compile(r"^[ #*]*(?:Query|Question|问题)\**[:\uff1a]\**\s*(?=(.*))", re.MULTILINE)
_QUESTION_MARK = re.compile(r"[?\uff1f\u061f]")
_CLAUSE_END = re.compile(r"[,;()\uff0c\uff1b\uff08\uff09\u3001\u300a\u300b\u201c\u201d\u060c]")

_END_CHARACTERS = 2_000
_OUTER_SENTENCES = 4
_OUTER_WORDS = (8, 16)
_SHORT_TOKENS = 80
_UNMARKED_WEIGHT = 0.7

_LEADS = 3
_LINK_WEIGHT = 0.8


def find_question(texts: Sequence[str]) -> Question:
    """A question is near one end of a text, or has a label. Instructions cannot be told from it.

    So each sentence there is matched alone, and those that are not the question match little.
    """
    found = [candidate for text in texts for candidate in _candidates(text)]
    return {sentence: weight for weight, sentence in sorted(found)}


def _candidates(text: str) -> Iterator[tuple[float, str]]:
    text = text.strip()
    head = re.split(PARAGRAPH_END, text[:_END_CHARACTERS])
    tail = re.split(PARAGRAPH_END, text[-_END_CHARACTERS:])
    first = [(paragraph, sentence) for paragraph in head for sentence in sentences(paragraph)]
    last = [(paragraph, sentence) for paragraph in tail for sentence in sentences(paragraph)]
    yield from (
        (MARKED, sentence) for _, sentence in first + last if _QUESTION_MARK.search(sentence)
    )
    yield from ((MARKED, line[:_END_CHARACTERS]) for line in LABEL.findall(text)[-1:])

    outer = first[:_OUTER_SENTENCES] + last[-_OUTER_SENTENCES:]
    # With no punctuation, nothing shows where the question ends and the document begins.
    for words in _OUTER_WORDS:
        outer.append((head[0], " ".join(WORD.findall(head[0])[:words])))
        outer.append((tail[-1], " ".join(WORD.findall(tail[-1])[-words:])))
    # Where a prompt sets short paragraphs apart, its long ones are likely to be the document.
    short = {paragraph for paragraph, _ in outer if estimate(paragraph) <= _SHORT_TOKENS}
    for paragraph, sentence in outer:
        yield _UNMARKED_WEIGHT / (2 if short and paragraph not in short else 1), sentence


def relevance(question: Question, passages: Sequence[str]) -> list[float]:
    """Each passage's match with the question, and with what the best matches mention.

    A question that takes two steps names only the first: "Where was the author of X born?" shares
    few words with the author's page, but the page on X names the author.
    """
    if not passages:
        return []
    matcher = Matcher(passages)

    def best_match(weights: Mapping[str, float]) -> list[float]:
        best = [0.0] * len(passages)
        for query, weight in weights.items():
            scores = matcher.scores(query)
            by_chance = median_low(scores)
            best = list(map(max, best, [weight * (score - by_chance) for score in scores]))
        return best

    direct = best_match(question)
    leads = heapq.nlargest(_LEADS, range(len(passages)), key=direct.__getitem__)
    mentions = {
        mention: _LINK_WEIGHT * direct[at]
        for at in reversed(leads)
        if direct[at] >= SINGLED_OUT
        for mention in _mentions(passages[at])
    }
    return [a + b for a, b in zip(direct, best_match(mentions), strict=True)]


def _mentions(passage: str) -> Iterator[str]:
    """Its names, as runs of capitalised words, or whole clauses in a script without capitals."""
    for sentence in sentences(passage):
        for clause in _CLAUSE_END.split(sentence):
            if clause.lower() == clause.upper():
                yield clause
            runs = groupby(clause.split(), lambda word: word[0].isupper())
            yield from (" ".join(words) for capitalised, words in runs if capitalised)
