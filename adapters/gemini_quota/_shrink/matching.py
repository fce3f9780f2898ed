"""How well each retrieved text matches the query, by its best sentence."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from gemini_quota._shrink.abridge import PARAGRAPH_END, SENTENCE_END

_STATEMENT_END = re.compile(f"{PARAGRAPH_END.pattern}|{SENTENCE_END.pattern}")
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")


def match_scores(query: str, texts: Sequence[str]) -> list[float]:
    """For each text, the most of the query's words that one sentence holds, weighted by rarity.

    A retriever scores a text whole, so words scattered across it count as much as a sentence that
    states the answer. Rarity is judged among these texts, which needs no list of stop words.
    """
    asked = _words(query)
    found = [[asked & _words(part) for part in _STATEMENT_END.split(text)] for text in texts]
    sentences = sum(map(len, found))
    holders = Counter(word for text in found for sentence in text for word in sentence)
    weight = {word: math.log(sentences / count) for word, count in holders.items()}
    # fsum, because a plain sum would break ties by the order of a set.
    return [
        max(math.fsum(weight[word] for word in sentence) for sentence in text) for text in found
    ]


def _words(text: str) -> set[str]:
    return set(WORD.findall(unicodedata.normalize("NFKC", text).casefold()))
