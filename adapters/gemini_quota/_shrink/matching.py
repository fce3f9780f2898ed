"""How well texts match a query, with no model and no knowledge of the language."""

import math
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from statistics import fmean

from gemini_quota._shrink.checkpoints import checkpoint
from gemini_quota._shrink.passages import sentences

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")
_SYMBOL = re.compile(r"[^\w\s]")

# Runs of four letters are the usual choice for searching text without knowing its language.
_GRAM_LETTERS = 4
# The first five letters of a word stand in for its stem.
_STEM_LETTERS = 5
# Both words of a pair have been counted already, so the pair adds only half as much.
_PAIR_WEIGHT = 0.5
# BM25's usual k1 and b.
_SATURATION = 1.2
_LENGTH_PENALTY = 0.75

_Term = str | tuple[str, str]
"""A run of letters, or the stems of two adjacent words."""

# An array keeps its numbers together in memory. With lists, a large text is slower for each word.
_numbers = partial(array, "I")


class Matcher:
    """Scores texts for queries. Rarity is judged among the texts, so it needs no stop words."""

    def __init__(self, texts: Sequence[str]) -> None:
        usual_length = fmean(map(len, texts)) if any(texts) else 1
        penalties = (_LENGTH_PENALTY * len(text) / usual_length for text in texts)
        self._damping = array("d", (_SATURATION * (1 - _LENGTH_PENALTY + p) for p in penalties))
        self._text_of = _numbers()
        """The position of the text that each sentence is in."""
        self._spans: list[slice] = []
        """The numbers of each text's sentences."""
        self._holders: defaultdict[_Term, array[int]] = defaultdict(_numbers)
        """The sentences that hold each term."""
        self._found: dict[_Term, tuple[array[int], array[int], array[int]]] = {}
        by_word: defaultdict[str, array[int]] = defaultdict(_numbers)
        for at, text in enumerate(texts):
            for number, sentence in enumerate(sentences(text), first := len(self._text_of)):
                self._text_of.append(at)
                for word in (words := _words(sentence)):
                    by_word[word].append(number)
                for pair in _pairs(words):
                    self._holders[pair].append(number)
            self._spans.append(slice(first, len(self._text_of)))
        for word, numbers in by_word.items():
            checkpoint()
            for gram in _grams(word):
                self._holders[gram] += numbers

    def scores(self, query: str) -> list[float]:
        """For each text, roughly the share of the query that it holds, weighted by rarity.

        Half is BM25 on the whole text. Half is its best sentence, since words that stand together
        say more than scattered ones.
        """
        whole = array("d", [0]) * len(self._damping)
        by_sentence = array("d", [0]) * len(self._text_of)
        # One rare word is added to the query's total, so that a lone "Answer:" is no full match.
        possible = self._rarity(0)
        for term, share in _terms(query).items():
            checkpoint()
            holders, texts, counts = self._find(term)
            possible += (weight := share * self._rarity(len(counts)))
            for at, count in zip(texts, counts, strict=True):
                whole[at] += weight * count * (_SATURATION + 1) / (count + self._damping[at])
            for number in holders:
                by_sentence[number] += weight
        best = (max(by_sentence[span], default=0.0) for span in self._spans)
        return [(a + b) / 2 / possible for a, b in zip(whole, best, strict=True)]

    def _find(self, term: _Term) -> "tuple[array[int], array[int], array[int]]":
        """The sentences that hold a term, the texts that they are in, and how many each has."""
        if term not in self._found:
            holders = _numbers(dict.fromkeys(self._holders.get(term, ())))
            counts = Counter(map(self._text_of.__getitem__, holders))
            self._found[term] = holders, _numbers(counts), _numbers(counts.values())
        return self._found[term]

    def _rarity(self, texts_holding: int) -> float:
        return math.log((len(self._damping) + 1) / (texts_holding + 1))


def _terms(query: str) -> dict[_Term, float]:
    """A query's terms and their weights. A word's runs share a weight of 1, whatever its length."""
    words = _words(query)
    terms: dict[_Term, float] = dict.fromkeys(_pairs(words), _PAIR_WEIGHT)
    for grams in map(_grams, words):
        terms.update(dict.fromkeys(grams, 1 / len(grams)))
    return terms


def _words(text: str) -> list[str]:
    """The words, without case or accents. Marks go, or each vowel would split a Hindi word."""
    plain = unicodedata.normalize("NFKD", text).casefold()
    return WORD.findall(_SYMBOL.sub(_without_mark, plain))


def _without_mark(symbol: re.Match[str]) -> str:
    return "" if unicodedata.category(symbol[0]).startswith("M") else " "


def _grams(word: str) -> list[str]:
    """Runs of letters, which match across inflections, compounds and scripts without spaces."""
    padded = f" {word} "
    return [padded[at : at + _GRAM_LETTERS] for at in range(max(1, len(word) + 3 - _GRAM_LETTERS))]


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    return pairwise([word[:_STEM_LETTERS] for word in words])
