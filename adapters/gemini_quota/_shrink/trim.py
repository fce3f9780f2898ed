"""Decides what a prompt loses under spend pressure: old turns first, then parts of documents."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from gemini_quota._shrink.abridge import END_TOKENS, Part, Place, abridge
from gemini_quota._shrink.passages import passages
from gemini_quota._shrink.question import (
    RELEVANT,
    SINGLED_OUT,
    Question,
    find_question,
    relevance,
    with_earlier,
)
from gemini_quota._shrink.tokens import Scale, size
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Cut, Role, Turn

# A part of the prompt this close to the largest in size is taken for context too.
_PEER_SHARE = 3 / 4
# Instructions or a question stay whole only if they leave the context this much of the room.
_CONTEXT_SHARE = 1 / 8
# An exchange within this share of the room has no context of its own, and costs little to keep.
_SHORT_SHARE = 1 / 8


@dataclass(frozen=True, slots=True)
class _Reach:
    """What a cut may touch."""

    history: bool
    roles: Collection[Role]
    """Whose texts may lose passages. Never the model's, which carry thought signatures."""


def _reach(shrink: Shrink, *, has_schema: bool, text_output: bool) -> _Reach:
    if shrink.documents and shrink.documents != "auto":
        return _Reach(shrink.history, ("system", "user", "tool"))
    # A schema is filled in whether or not the fact was cut, and speech would read the marker out.
    if has_schema or not text_output:
        return _Reach(history=False, roles=())
    return _Reach(shrink.history, ("user", "tool") if shrink.documents else ())


def target_size(tokens: int, steps: int, shrink: Shrink) -> int:
    """What `tokens` of input should come down to: half for each step, but never very small."""
    return max(shrink.min_input_tokens, tokens >> steps)


def plan_cut(
    turns: Sequence[Turn],
    *,
    tokens: int,
    steps: int,
    shrink: Shrink,
    has_schema: bool = False,
    text_output: bool = True,
) -> Cut | None:
    """How to bring a prompt of `tokens` near its target size, or None to send it as it is."""
    target = target_size(tokens, steps, shrink)
    reach = _reach(shrink, has_schema=has_schema, text_output=text_output)
    if tokens <= target or not (reach.history or reach.roles):
        return None
    scale = Scale(turns, tokens)
    *past, current = _exchanges(turns)
    question = _question(turns, current)
    left = float(tokens)

    dropped: set[int] = set()
    expendable = _expendable(turns, past, question, reach, scale, target) if reach.history else ()
    follows_up = sum(scale.turn(turns[position]) for position in current) <= _SHORT_SHARE * target
    for exchange in expendable:
        own = sum(scale.turn(turns[position]) for position in exchange)
        # One that is most of the prompt is what a follow-up such as "Summarise it" is about.
        if left <= target or (follows_up and left - own < target / 2):
            break
        if exchange is not past[-1] or own > _SHORT_SHARE * target:
            dropped.update(exchange)
            left -= own

    parts = _cuttable_parts(turns, dropped, reach.roles)
    cuttable = sum(_tokens(part, scale) for part in parts)
    # Where what cannot be cut fills the target, gutting the rest would save little.
    room = max(cuttable - (left - target), min(shrink.min_input_tokens, target // 2))
    abridged: dict[Place, str] = {}
    if cuttable - room >= 1:
        context, room = _context(parts, room, scale)
        question = with_earlier(question, _said(turns, past[-1], "user") if past else "")
        for (position, block), text in abridge(context, question, room, scale.text).items():
            if (saved := scale.text(turns[position].texts[block]) - scale.text(text)) > 0:
                abridged[position, block] = text
                left -= saved

    if round(left) >= tokens:
        return None
    return Cut(frozenset(dropped), abridged, tokens_before=tokens, tokens_after=round(left))


def why_left_whole(
    turns: Sequence[Turn],
    *,
    tokens: int,
    steps: int,
    shrink: Shrink,
    has_schema: bool = False,
    text_output: bool = True,
) -> str | None:
    """A sentence for the log, if `plan_cut` spares a large text only because of "auto"."""
    target = target_size(tokens, steps, shrink)
    if shrink.documents != "auto" or tokens <= target:
        return None
    system_share = size([turn for turn in turns if turn.role == "system"]) / max(1, size(turns))
    if not _reach(shrink, has_schema=has_schema, text_output=text_output).roles:
        reason = "the call has a schema" if has_schema else "the call's output is not text"
    elif system_share * tokens > target / 2:
        reason = "it is in a system message"
    else:
        return None
    return (
        f"A large text was left whole under the spend limit, because {reason}. "
        "To allow the cut, pass shrink=Shrink(documents=True) to QuotaGuard."
    )


def _exchanges(turns: Sequence[Turn]) -> Iterator[list[int]]:
    """The positions of each exchange, less system turns. The current one is last.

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


def _question(turns: Sequence[Turn], current: Sequence[int]) -> Question:
    return find_question([_said(turns, range(len(turns)), "system"), _said(turns, current, "user")])


def _said(turns: Sequence[Turn], positions: Sequence[int], role: Role) -> str:
    return "\n\n".join(
        text for at in positions if turns[at].role == role for text in turns[at].texts
    )


def _expendable(
    turns: Sequence[Turn],
    past: Sequence[list[int]],
    question: Question,
    reach: _Reach,
    scale: Scale,
    target: int,
) -> list[list[int]]:
    """The order in which exchanges go: the irrelevant from the oldest, then the least relevant."""
    split = [
        [passage for at in exchange for text in turns[at].texts for passage in passages(text)]
        for exchange in past
    ]
    scores = iter(relevance(question, [passage for each in split for passage in each]))
    best = [max(islice(scores, len(each)), default=0) for each in split]
    # A conversation keeps to its subject, so a faint match is no reason to outlive a newer turn.
    least = max(RELEVANT, max(best, default=0) / 3)
    order = sorted(range(len(past)), key=lambda n: best[n] if best[n] >= least else 0)

    # The most relevant may hold the document that is asked about, so it is abridged instead.
    if reach.roles and order and best[order[-1]] >= SINGLED_OUT:
        own = [turns[at] for at in past[order[-1]]]
        texts = [text for turn in own if turn.role in reach.roles for text in turn.texts]
        if sum(map(scale.turn, own)) - sum(map(scale.text, texts)) <= target / 2:
            order.pop()
    return [past[n] for n in order]


def _cuttable_parts(
    turns: Sequence[Turn], dropped: Collection[int], roles: Collection[Role]
) -> list[Part]:
    """The system texts, the final user text, and those in between. Not the active tool loop."""
    last_user = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=-1)
    texts = [
        ((position, block), text)
        for position, turn in enumerate(turns[: last_user + 1])
        if turn.role in roles and position not in dropped
        for block, text in enumerate(turn.texts)
    ]
    system = [(place, text) for place, text in texts if turns[place[0]].role == "system"]
    spoken = [(place, text) for place, text in texts if turns[place[0]].role != "system"]
    return [dict(part) for part in (system, spoken[:-1], spoken[-1:]) if part]


def _context(parts: Sequence[Part], room: float, scale: Scale) -> tuple[list[Part], float]:
    """The parts to abridge, and the room that the others leave them.

    Context may be in any part, and only its size gives it away.
    """
    context = sorted(parts, key=lambda part: _tokens(part, scale))
    peer_size = _PEER_SHARE * _tokens(context[-1], scale)
    least_room = max(2 * END_TOKENS, _CONTEXT_SHARE * room)
    while (smallest := _tokens(context[0], scale)) < peer_size:
        if smallest > max(2 * END_TOKENS, room - least_room):
            break
        del context[0]
        room -= smallest
    return context, max(room, least_room)


def _tokens(part: Part, scale: Scale) -> float:
    return sum(map(scale.text, part.values()))
