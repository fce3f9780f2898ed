"""The form that each request of a call takes, and the account of what it lost."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from gemini_quota._call.exchange import Attempt, Exchange, Reading
from gemini_quota._call.lane import Lane
from gemini_quota._shrink import settings as fit
from gemini_quota._shrink.ranking import REDUCTIONS
from gemini_quota._shrink.trim import plan_cut
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Cut
from gemini_quota._values.route import Thinking

DEFAULT_TIMEOUT = 300.0
"""Overload also shows as silence."""

_NAMES_THINKING = re.compile(r"thinking", re.IGNORECASE)
_NAMES_CAP = re.compile(r"max.?output.?tokens", re.IGNORECASE)


@dataclass(slots=True)
class Shape:
    attempt: Attempt
    thinking: Thinking
    """As sent."""
    shrunk: dict[str, Any]
    """What pressure took, before and after. Empty if nothing."""


class Shaper:
    def __init__(self, exchange: Exchange[Any], shrink: Shrink | None, *, streaming: bool) -> None:
        self._exchange = exchange
        self._shrink = shrink if exchange.shrinkable else None
        self._cuts: dict[int, Cut | None] = {}
        self._lessons = ExitStack()
        # A stream cannot be asked for again once it has begun, so it is capped only where
        # whatever it has delivered by then is of use.
        self._may_cap = not streaming or not (
            exchange.raises_when_cut
            or exchange.structured
            or exchange.may_call_tools
            or exchange.shows_thoughts
        )

    def shape(self, lane: Lane, steps: int) -> Shape:
        exchange, route, notes, shrink = self._exchange, lane.route, lane.notes, self._shrink
        first = exchange.routes[0]
        thinking = fit.fitted_thinking(route, first, notes.rejected_thinking)
        cut, cap, shrunk = None, None, {}
        if shrink and steps:
            lowered = fit.lowered_thinking(route, thinking, steps) if shrink.thinking else thinking
            # Thinking counts against the cap, so a cap alone would leave an empty answer.
            lowers = lowered not in notes.rejected_thinking
            if lowers and lowered != thinking:
                shrunk["thinking"] = _change(_plain(thinking), _plain(lowered))
                thinking = lowered
            may_cap = shrink.output and lowers and self._may_cap and not notes.rejects_cap
            if may_cap and (cap := fit.lowered_cap(route, steps, shrink)):
                shrunk["max_output_tokens"] = _change(route.max_output, cap)
            if cut := self._cut(lane.tokens, steps, shrink):
                shrunk["input_tokens"] = _change(cut.tokens_before, cut.tokens_after)
        home = exchange.home or first.account.endpoint
        attempt = Attempt(
            index=lane.index,
            timeout=route.timeout or DEFAULT_TIMEOUT,
            thinking=None if thinking == route.thinking else thinking,
            max_output=cap,
            cut=cut,
            resign=fit.turns_to_resign(exchange.turns, route.account.endpoint, home),
        )
        return Shape(attempt, thinking, shrunk)

    def asks_again(self, shape: Shape, reading: Reading) -> bool:
        """Whether our cap has made this answer useless. If so, the cap is not used again."""
        exchange = self._exchange
        # A tool call that the cap cut off leaves no trace in the answer.
        useless = not reading.text or exchange.may_call_tools or exchange.structured
        if shape.attempt.max_output is None or not (reading.cut_short and useless):
            return False
        self._may_cap = False
        return True

    def withdraws(self, lane: Lane, shape: Shape, diagnosis: Diagnosis) -> bool:
        """Whether the server rejected a setting of ours. If so, it is not sent there again."""
        if diagnosis.kind is not Kind.BAD_REQUEST:
            return False
        route, notes, first = lane.route, lane.notes, self._exchange.routes[0]
        if shape.attempt.max_output and _NAMES_CAP.search(diagnosis.message):
            notes.rejects_cap = True
            self._lessons.callback(setattr, notes, "rejects_cap", False)
            return True
        instead = fit.fitted_thinking(route, first, notes.rejected_thinking | {shape.thinking})
        if _NAMES_THINKING.search(diagnosis.message) and instead != shape.thinking:
            notes.rejected_thinking.add(shape.thinking)
            self._lessons.callback(notes.rejected_thinking.discard, shape.thinking)
            return True
        # It is rejected without our settings too, so they were not the cause. Unlearn that.
        self._lessons.close()
        return False

    def _cut(self, tokens: int, steps: int, shrink: Shrink) -> Cut | None:
        """Planned once for each step, so that a retry sends what the last attempt sent."""
        if steps not in self._cuts:
            turns = self._exchange.turns
            left = steps - REDUCTIONS.steps_taken(turns)
            cut = plan_cut(turns, tokens=tokens, steps=left, shrink=shrink) if left > 0 else None
            self._cuts[steps] = cut
        return self._cuts[steps]


def _change(before: object, after: object) -> dict[str, object]:
    return {"before": before, "after": after}


def _plain(thinking: Thinking) -> str | int | None:
    return thinking.level or thinking.budget
