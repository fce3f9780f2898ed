"""Drops the lowest-ranked documents whole, and recognises the prompts built from the rest."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from gemini_quota._shrink.abridge import alternate
from gemini_quota._shrink.matching import Matcher
from gemini_quota._shrink.tokens import best_count
from gemini_quota._shrink.trim import target_size
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Turn

# Bounded, so that text without spaces has words too.
_WORD = re.compile(r"\w{1,8}")
_PHRASE_WORDS = 6


def keep_best(
    texts: Sequence[str],
    scores: Sequence[float | None],
    *,
    steps: int,
    shrink: Shrink,
    query: str | None = None,
) -> list[int]:
    """The positions of the best texts that fit the target size, in their original order.

    Higher scores are better. Unless every text has one, earlier texts are. The best always stays.
    Given a `query`, a text also ranks as high as its match with it does.
    """
    ranked = list(range(len(texts)))
    if not (steps and shrink.documents):
        return ranked
    known = [score for score in scores if score is not None and not math.isnan(score)]
    if len(known) == len(texts):
        ranked.sort(key=known.__getitem__, reverse=True)

    sizes = list(map(best_count(), texts))
    total = sum(sizes)
    target = target_size(total, steps, shrink)
    if query and total > target:
        matches = Matcher(texts).scores(query)
        matching = sorted(filter(matches.__getitem__, ranked), key=lambda at: -matches[at])
        # A retriever ranks prose better than matching words, so it keeps every other place.
        ranked = alternate(ranked, matching)
    while total > target and len(ranked) > 1:
        total -= sizes[ranked.pop()]
    return sorted(ranked)


def _phrases(text: str) -> Iterator[int]:
    """A hash of every run of a few words, whatever punctuation or spacing lies between them."""
    words = _WORD.findall(text)
    return map(hash, zip(*(words[n:] for n in range(_PHRASE_WORDS)), strict=False))


def _own_phrases(texts: set[str]) -> dict[str, int]:
    """For each text, a phrase from its middle that none of the others has, if there is one."""
    phrases = {text: dict.fromkeys(_phrases(text)) for text in texts}
    holders = Counter(chain.from_iterable(phrases.values()))
    own = {text: [phrase for phrase in phrases[text] if holders[phrase] == 1] for text in texts}
    return {text: found[len(found) // 2] for text, found in own.items() if found}


@dataclass(frozen=True, slots=True)
class _Reduction:
    kept: Mapping[int, int]
    """The length of each kept document, by its phrase."""
    dropped: frozenset[int]
    steps: int

    def produced(self, phrases: set[int], longest_text: int) -> bool:
        found = [length for phrase, length in self.kept.items() if phrase in phrases]
        # Refine and tree_summarize send a few documents at a time, but then little else. One
        # popular document among many others is a different retrieval.
        built_from_kept = len(found) == len(self.kept) or 2 * sum(found) > longest_text
        return built_from_kept and phrases.isdisjoint(self.dropped)


class Reductions:
    """The latest reductions, so that a prompt is not cut twice for one step of pressure.

    Context variables do not cross LangChain's steps, so prompts are recognised by their content,
    of which only hashes are held. A deque appends and copies atomically: there is no lock for a
    fork to inherit.
    """

    def __init__(self, capacity: int = 1_000) -> None:
        self._recent: deque[_Reduction] = deque(maxlen=capacity)

    def remember(self, kept: Sequence[str], dropped: Sequence[str], steps: int) -> None:
        """Record that `steps` of pressure left `kept` of a retrieval, without `dropped`."""
        own = _own_phrases({*kept, *dropped})
        present = {own[text]: len(text) for text in own.keys() & kept}
        absent = frozenset(own[text] for text in own.keys() - kept)
        if present and absent:  # Otherwise the whole retrieval would look the same.
            self._recent.append(_Reduction(present, absent, steps))

    def steps_taken(self, turns: Sequence[Turn]) -> int:
        """The steps of pressure for which this prompt has already lost documents."""
        if not (recent := self._recent.copy()):
            return 0
        texts = [text for turn in turns for text in turn.texts]
        phrases = set(chain.from_iterable(map(_phrases, texts)))
        longest = max(map(len, texts), default=0)
        return max((entry.steps for entry in recent if entry.produced(phrases, longest)), default=0)


REDUCTIONS = Reductions()
