"""Plans how a prompt is shortened under a spend limit.

By default only repeats and old thoughts go. Where the user allows it and that is not enough, the
long texts of old exchanges go next, then passages of documents, and last whole old exchanges.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._shrink import lossless
from gemini_quota._shrink.abridge import END_TOKENS, Part, abridge
from gemini_quota._shrink.history import Past, exchanges
from gemini_quota._shrink.question import Question, find_question, with_earlier
from gemini_quota._shrink.tokens import LONG_TOKENS, Scale, size
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Cut, Place, Role, Turn

# A part of the prompt this close to the largest in size is taken for context too.
_PEER_SHARE = 3 / 4
# Instructions or a question stay whole only if they leave the context this much of the room.
_CONTEXT_SHARE = 1 / 8


class _Reach(NamedTuple):
    """What information a cut may remove."""

    history: bool
    roles: Collection[Role]
    """The roles whose texts may lose passages."""


def cuts_text(shrink: Shrink) -> bool:
    """Whether the user allows a prompt to lose information."""
    return shrink.history or shrink.documents in ("auto", True)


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
    if tokens <= shrink.min_input_tokens:
        return None
    target = target_size(tokens, steps, shrink)
    reach = _reach(shrink, has_schema=has_schema, text_output=text_output)
    scale = Scale(turns, tokens)
    thoughts = lossless.old_thoughts(turns, list(exchanges(turns))[:-1])
    turns = [
        replace(turn, fixed_tokens=turn.fixed_tokens - turn.thought_tokens * (at in thoughts))
        for at, turn in enumerate(turns)
    ]

    def completed(dropped: Collection[int], texts: dict[Place, str]) -> Cut:
        # References are made last, from what is left. Speech would read one out.
        texts = texts | (lossless.references(turns, dropped, texts) if text_output else {})
        sent = enumerate(_with_texts(turns, texts))
        left = sum(scale.turn(turn) for at, turn in sent if at not in dropped)
        return Cut(frozenset(dropped), texts, tokens, round(left), thoughts)

    cut = completed((), {})
    if cut.tokens_after > target and (reach.history or reach.roles):
        # Some text always stays, even if the parts that cannot be cut fill the whole target.
        floor = min(shrink.min_input_tokens, target // 2)
        lossy = completed(*_losses(turns, reach, scale, target, floor))
        cut = lossy if lossy.tokens_after < cut.tokens_after else cut
    changes = cut.dropped or cut.texts or cut.thoughts
    return cut if changes and cut.tokens_after < tokens else None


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
    if has_schema or not text_output:
        reason = "the call has a schema" if has_schema else "the call's output is not text"
    elif system_share * tokens > target / 2:
        reason = "it is in a system message"
    else:
        return None
    return (
        f"A large text was left whole under the spend limit, because {reason}. "
        "To allow the cut, pass shrink=Shrink(documents=True) to QuotaGuard."
    )


def _reach(shrink: Shrink, *, has_schema: bool, text_output: bool) -> _Reach:
    if shrink.documents and shrink.documents not in ("auto", "ranked"):
        return _Reach(shrink.history, ("system", "user", "tool"))
    # A schema is filled in whether or not the fact was cut, and speech would read the marker out.
    if has_schema or not text_output:
        return _Reach(history=False, roles=())
    return _Reach(shrink.history, ("user", "tool") if shrink.documents == "auto" else ())


def _losses(
    turns: Sequence[Turn], reach: _Reach, scale: Scale, target: int, floor: int
) -> tuple[set[int], dict[Place, str]]:
    """The turns to drop and the texts to replace. Each means is used while the prompt is large."""
    *earlier, current = exchanges(turns)
    system = _said(turns, range(len(turns)), "system")
    question = find_question([system, _said(turns, current, "user")])
    past = Past(turns, question, scale, target) if reach.history else None

    def tokens_with(texts: Mapping[Place, str]) -> float:
        return sum(map(scale.turn, _with_texts(turns, texts)))

    texts = past.long_texts(tokens_with({}), reach.roles) if past else {}
    short = {at for each in earlier for at in each if size([turns[at]]) < LONG_TOKENS}
    parts = _cuttable_parts(turns, short, texts, reach.roles)
    cuttable = sum(_tokens(part, scale) for part in parts)
    room = max(cuttable - (tokens_with(texts) - target), floor)
    if cuttable - room >= 1:
        question = with_earlier(question, _said(turns, earlier[-1], "user") if earlier else "")
        texts |= _abridged(parts, question, room, scale)
    excess = tokens_with(texts) - target
    dropped = past.whole_exchanges(_with_texts(turns, texts), excess, floor) if past else set()
    return dropped, {place: text for place, text in texts.items() if place[0] not in dropped}


def _with_texts(turns: Sequence[Turn], texts: Mapping[Place, str]) -> list[Turn]:
    return [
        replace(turn, texts=tuple(texts.get((at, n), text) for n, text in enumerate(turn.texts)))
        for at, turn in enumerate(turns)
    ]


def _said(turns: Sequence[Turn], positions: Sequence[int], role: Role) -> str:
    return "\n\n".join(
        text for at in positions if turns[at].role == role for text in turns[at].texts
    )


def _cuttable_parts(
    turns: Sequence[Turn], spared: Collection[int], gone: Collection[Place], roles: Collection[Role]
) -> list[Part]:
    """The system texts, the final user text, and those in between. The running tool loop stays."""
    last_user = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=-1)
    texts = [
        ((position, block), text)
        for position, turn in enumerate(turns[: last_user + 1])
        if turn.role in roles and position not in spared
        for block, text in enumerate(turn.texts)
        if (position, block) not in gone
    ]
    system = [(place, text) for place, text in texts if turns[place[0]].role == "system"]
    spoken = [(place, text) for place, text in texts if turns[place[0]].role != "system"]
    return [dict(part) for part in (system, spoken[:-1], spoken[-1:]) if part]


def _abridged(
    parts: Sequence[Part], question: Question, room: float, scale: Scale
) -> dict[Place, str]:
    """Shorter texts for the parts that hold the context, so that all the parts fit `room`.

    The context may be in any part, so the largest are taken for it, and the others stay whole.
    """
    context = sorted(parts, key=lambda part: _tokens(part, scale))
    peer_size = _PEER_SHARE * _tokens(context[-1], scale)
    least_room = max(2 * END_TOKENS, _CONTEXT_SHARE * room)
    while (smallest := _tokens(context[0], scale)) < peer_size:
        if smallest > max(2 * END_TOKENS, room - least_room):
            break
        del context[0]
        room -= smallest
    whole = {place: text for part in context for place, text in part.items()}
    shorter = abridge(context, question, max(room, least_room), scale.text).items()
    return {place: text for place, text in shorter if scale.text(text) < scale.text(whole[place])}


def _tokens(part: Part, scale: Scale) -> float:
    return sum(map(scale.text, part.values()))
