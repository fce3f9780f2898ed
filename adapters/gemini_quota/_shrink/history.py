"""Decides in which order the past of a conversation is given up, for `Shrink(history=True)`.

An exchange is what the user said, with all that the model and its tools did in reply. First single
texts give way to a marker: the model's answers and large tool results, then the user's long texts.
That leaves the user's short turns and the tool calls, which go last, an exchange at a time.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, islice

from gemini_quota._shrink.passages import passages
from gemini_quota._shrink.question import RELEVANT, SINGLED_OUT, Question, relevance
from gemini_quota._shrink.tokens import LONG_TOKENS, Scale, estimate, size
from gemini_quota._values.prompt import Place, Role, Turn

MARKERS: dict[Role, str] = {
    "model": "[... earlier answer omitted ...]",
    "tool": "[... tool result omitted ...]",
    "user": "[... earlier message omitted ...]",
}
# An answer that is less than twice the size of its marker is not worth replacing.
_SHORTEST_ANSWER = 2 * estimate(MARKERS["model"])
# An exchange within this share of the target costs little to keep, and cannot hold the context.
_SHORT_SHARE = 1 / 8


def exchanges(turns: Sequence[Turn]) -> Iterator[list[int]]:
    """The positions of each exchange, without system turns. The current one is last.

    Consecutive user turns open one exchange together, as they may be a document and a question
    about it. Few-shot pairs look like any other exchange.
    """
    spoken = (position for position, turn in enumerate(turns) if turn.role != "system")
    runs = [(role, list(run)) for role, run in groupby(spoken, lambda at: turns[at].role)]
    exchange: list[int] = []
    for n, (role, run) in enumerate(runs):
        result_follows = n + 1 < len(runs) and runs[n + 1][0] == "tool"
        if exchange and role == "user" and not result_follows:
            yield exchange
            exchange = []
        exchange += run
    yield exchange


class Past:
    """The exchanges before the current one, in a prompt that is to come down to `target` tokens."""

    def __init__(
        self, turns: Sequence[Turn], question: Question, scale: Scale, target: int
    ) -> None:
        self._turns, self._scale, self._target = turns, scale, target
        *self._exchanges, current = exchanges(turns)
        self._is_follow_up = self._is_short(current)
        self._matches = _matches(turns, self._exchanges, question)

    def long_texts(self, tokens: float, abridged_roles: Collection[Role]) -> dict[Place, str]:
        """Markers for as many old texts as it takes to bring `tokens` down to the target.

        The document that the question is about stays, if a text of its role can be abridged.
        """
        best = max([SINGLED_OUT, *self._matches])
        markers = {}
        for number, (at, nth) in self._texts_in_order():
            if tokens <= self._target:
                break
            role, latest = self._turns[at].role, number == len(self._exchanges) - 1
            own = self._scale.text(self._turns[at].texts[nth])
            # A follow-up such as "Summarise it" is about the text that is most of the prompt.
            is_subject = self._is_follow_up and tokens - own < self._target / 2
            if (is_subject and (latest or role == "user")) or (
                role in abridged_roles and self._matches[number] >= best
            ):
                continue
            markers[at, nth] = MARKERS[role]
            tokens -= own - self._scale.text(MARKERS[role])
        return markers

    def whole_exchanges(self, sent: Sequence[Turn], excess: float, floor: float) -> set[int]:
        """The turns to drop to save `excess` more tokens, leaving at least about `floor`.

        `sent` is the prompt with its texts replaced. The latest exchange stays, and so does one
        with a long text, since that text has been spared on purpose.
        """
        candidates = {
            number: [sent[at] for at in exchange]
            for number, exchange in enumerate(self._exchanges[:-1])
            if all(estimate(text) < LONG_TOKENS for at in exchange for text in sent[at].texts)
        }
        sizes = {number: sum(map(self._scale.turn, own)) for number, own in candidates.items()}

        def worth(number: int) -> tuple[float, bool]:
            """A large exchange with no tool call is mostly media by now, so it goes sooner."""
            own = candidates[number]
            is_record = size(own) < LONG_TOKENS or any(turn.calls_tools for turn in own)
            return self._matches[number], is_record

        excess = min(excess, sum(sizes.values()) - floor)
        dropped: set[int] = set()
        for number in sorted(candidates, key=worth):
            if excess <= 0:
                break
            dropped.update(self._exchanges[number])
            excess -= sizes[number]
        return dropped

    def _texts_in_order(self) -> list[tuple[int, Place]]:
        """The long texts with their exchanges' numbers, in the order in which they go."""
        last, keyed = len(self._exchanges) - 1, []
        for number, exchange in enumerate(self._exchanges):
            if number == last and self._is_short(exchange):
                break
            for at in exchange:
                role = self._turns[at].role
                shortest = _SHORTEST_ANSWER if role == "model" else LONG_TOKENS
                keyed += [
                    ((self._matches[number], role == "user"), number, (at, nth))
                    for nth, text in enumerate(self._turns[at].texts)
                    if estimate(text) >= shortest
                ]
        return [(number, place) for _, number, place in sorted(keyed)]

    def _is_short(self, exchange: Sequence[int]) -> bool:
        tokens = sum(self._scale.turn(self._turns[at]) for at in exchange)
        return tokens <= _SHORT_SHARE * self._target


def _matches(turns: Sequence[Turn], past: Sequence[list[int]], question: Question) -> list[float]:
    """How well each exchange's best passage matches the question, or 0 for a faint match."""
    split = [
        [passage for at in exchange for text in turns[at].texts for passage in passages(text)]
        for exchange in past
    ]
    scores = iter(relevance(question, [passage for each in split for passage in each]))
    best = [max(islice(scores, len(each)), default=0) for each in split]
    # A conversation keeps to its subject, so a faint match is no reason to outlive a newer turn.
    least = max(RELEVANT, max(best, default=0) / 3)
    return [score if score >= least else 0 for score in best]
