"""Finds what a prompt asks, and how much each passage has to do with it.

The weights and thresholds here trade missed passages against kept ones. They are judgements with no
derivation, so check a change with `python -m benchmarks.trimming`.
"""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median_low

from gemini_quota._shrink.matching import WORD, Matcher
from gemini_quota._shrink.passages import PARAGRAPH_END, sentences
from gemini_quota._shrink.tokens import estimate

Question = Mapping[str, float]
"""The sentences that may be what a prompt asks, each with a weight for how likely that is."""

RELEVANT = 0.1
"""A passage that holds a tenth of the question, beyond what most hold, is a match."""
SINGLED_OUT = 0.16
"""If one passage is this relevant, the prompt asks about something in particular."""
MARKED = 1.0
"""The weight of a sentence that has a question mark or a label."""

_ASKS = "(?:query|question|问题)"
LABEL = re.compile(
    rf"(?:^[ \t#*]{{0,16}}(?:\w{{1,12}}[ _])?{_ASKS}\**[:\uff1a]\**|<(?:\w{{1,12}}_)?{_ASKS}>)"
    r"\s*+(?=(.{0,2000}))",
    re.MULTILINE | re.IGNORECASE,
)
_QUESTION_MARK = re.compile(r"[?\uff1f\u061f]")
_CLAUSE_END = re.compile(r"[,;()\uff0c\uff1b\uff08\uff09\u3001\u300a\u300b\u201c\u201d\u060c]")

# A question is looked for within about a page of either end of a text.
_END_CHARACTERS = 2_000
# One without a question mark must be in the outermost paragraph's worth of sentences.
_OUTER_SENTENCES, _OUTER_CHARACTERS = 4, 500
# The words of a short question and of a long one.
_OUTER_WORDS = (8, 16)
# A few sentences, which is more often an instruction than a part of a document.
_SHORT_TOKENS = 80
# Each lead costs more passes over all the passages, so only the best few are followed.
_LEADS = 3
# Weaker signs of what is asked weigh less than `MARKED`: a sentence with no question mark, the
# user's previous question, a name in a passage that matches, and any other word in it.
_UNMARKED_WEIGHT, _EARLIER_WEIGHT, _LINK_WEIGHT, _WORD_LINK_WEIGHT = 0.7, 0.6, 0.8, 0.5


def find_question(texts: Sequence[str]) -> Question:
    """The sentences that may be the question: those near either end of a text, or with a label.

    Instructions are among them. That does no harm, as each sentence is matched alone.
    """
    found = [candidate for text in texts for candidate in _candidates(text)]
    return {sentence: weight for weight, sentence in sorted(found)}


def with_earlier(question: Question, earlier: str) -> Question:
    """Adds the user's previous question, since "Look again" or a pasted document refers to it."""
    short = estimate(earlier) <= _SHORT_TOKENS
    found = find_question([earlier]).items()
    return {
        **{text: _EARLIER_WEIGHT * weight for text, weight in found if short or weight == MARKED},
        **question,
    }


def _outermost(inwards: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """The first few sentences, or more of them if they are short."""
    length = 0
    for number, (paragraph, sentence) in enumerate(inwards):
        length += len(sentence)
        if number >= _OUTER_SENTENCES and length > _OUTER_CHARACTERS:
            return
        yield paragraph, sentence


def _candidates(text: str) -> Iterator[tuple[float, str]]:
    text = text.strip()
    head = re.split(PARAGRAPH_END, text[:_END_CHARACTERS])
    tail = re.split(PARAGRAPH_END, text[-_END_CHARACTERS:])
    first = [(paragraph, sentence) for paragraph in head for sentence in sentences(paragraph)]
    last = [(paragraph, sentence) for paragraph in tail for sentence in sentences(paragraph)]
    yield from (
        (MARKED, sentence) for _, sentence in first + last if _QUESTION_MARK.search(sentence)
    )
    yield from ((MARKED, line) for line in LABEL.findall(text)[-1:])

    outer = [*_outermost(first), *_outermost(reversed(last))]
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
    links = [
        (weight * direct[at], link)
        for at in leads
        if direct[at] >= SINGLED_OUT
        for weight, link in _links(passages[at], question)
    ]
    mentions = {link: weight for weight, link in sorted(links)}
    return [a + b for a, b in zip(direct, best_match(mentions), strict=True)]


def _links(passage: str, question: Question) -> Iterator[tuple[float, str]]:
    """The names in a passage, and the words of its best sentence, such as a drug or a part."""
    yield from ((_LINK_WEIGHT, name) for name in _names(passage))
    matcher = Matcher(own := sentences(passage))
    scores = map(max, zip(*map(matcher.scores, question), strict=True))
    _, best = max(zip(scores, own, strict=True))
    yield from ((_WORD_LINK_WEIGHT, word) for word in WORD.findall(best) if len(word) > 3)


def _names(passage: str) -> Iterator[str]:
    """Runs of capitalised words, or whole clauses in a script without capitals."""
    for sentence in sentences(passage):
        for clause in _CLAUSE_END.split(sentence):
            if clause.lower() == clause.upper():
                yield clause
            runs = groupby(clause.split(), lambda word: word[0].isupper())
            yield from (" ".join(words) for capitalised, words in runs if capitalised)
