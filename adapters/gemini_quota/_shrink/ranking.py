"""Drops the lowest-ranked documents whole, and recognises the prompts built from the rest."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from math import isnan

from gemini_quota._shrink.abridge import alternate
from gemini_quota._shrink.checkpoints import checkpoint
from gemini_quota._shrink.matching import Matcher
from gemini_quota._shrink.tokens import best_count
from gemini_quota._shrink.trim import target_size
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Turn

# A word is bounded in length, so that text without spaces has words too.
_WORD = re.compile(r"\w{1,8}")
# Six words in a row seldom occur in two texts by chance.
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

    Higher scores are better. Only a text that scores lower than another can be dropped, so all
    stay where there are no scores or equal ones. Given a `query`, a text that matches it well
    ranks higher than its score alone would put it.
    """
    known = {at: score for at, score in enumerate(scores) if not (score is None or isnan(score))}
    best = max(known.values(), default=0)
    droppable = {at for at, score in known.items() if score < best}
    if not (steps and shrink.documents and droppable):
        return list(range(len(texts)))
    ranked = sorted(range(len(texts)), key=lambda at: -known.get(at, best))

    sizes = list(map(best_count(), texts))
    total = sum(sizes)
    target = target_size(total, steps, shrink)
    if query and total > target:
        matches = Matcher(texts).scores(query)
        matching = sorted(filter(matches.__getitem__, ranked), key=lambda at: -matches[at])
        # A retriever ranks prose better than matching words, so it keeps every other place.
        ranked = alternate(ranked, matching)
    kept = set(ranked)
    for at in reversed(ranked):
        if total > target and at in droppable:
            kept.remove(at)
            total -= sizes[at]
    return sorted(kept)


def _phrases(text: str) -> Iterator[int]:
    """A hash of every run of a few words, whatever punctuation or spacing lies between them."""
    words: deque[str] = deque(maxlen=_PHRASE_WORDS)
    for word in _WORD.finditer(text):
        checkpoint()
        words.append(word[0])
        if len(words) == _PHRASE_WORDS:
            yield hash(tuple(words))


def _own_phrases(texts: set[str]) -> dict[str, int]:
    """For each text, a phrase from its middle that none of the others has, if there is one."""
    phrases = {text: dict.fromkeys(_phrases(text)) for text in texts}
    holders = Counter(chain.from_iterable(phrases.values()))
    own = {text: [phrase for phrase in phrases[text] if holders[phrase] == 1] for text in texts}
    return {text: found[len(found) // 2] for text, found in own.items() if found}


@dataclass(frozen=True, slots=True)
class _Reduction:
    """One retrieval that has lost documents. Each document is known by the hash of a phrase."""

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
    """Remembers which retrievals lost documents, so that their prompts are not also cut.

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
