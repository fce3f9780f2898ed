"""The form that each request of a call takes, and the account of what it lost."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from gemini_quota._call.exchange import Attempt, Exchange, Reading
from gemini_quota._call.target import Target
from gemini_quota._shrink import settings
from gemini_quota._shrink.ranking import REDUCTIONS
from gemini_quota._shrink.tokens import load_tokenizer
from gemini_quota._shrink.trim import plan_cut
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Cut
from gemini_quota._values.route import Thinking

DEFAULT_TIMEOUT = 300.0
"""Seconds of silence. Some requests hang with no error."""
LONG_TIMEOUT = 900.0

_NAMES_THINKING = re.compile(r"thinking", re.IGNORECASE)
_NAMES_CAP = re.compile(r"max.?output.?tokens", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Plan:
    attempt: Attempt
    thinking: Thinking
    """As sent."""
    shrunk: dict[str, Any]
    """What pressure took, before and after. Empty if nothing."""


class Planner:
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

    def plan(self, target: Target, steps: int, *, after_timeout: bool) -> Plan:
        exchange, route, notes, shrink = self._exchange, target.route, target.notes, self._shrink
        first = exchange.routes[0]
        thinking = settings.fitted_thinking(route, first, notes.rejected_thinking)
        cut, cap, shrunk = None, None, {}
        if shrink and steps:
            load_tokenizer()
            lowered = (
                settings.lowered_thinking(route, thinking, steps) if shrink.thinking else thinking
            )
            # Thinking counts against the cap, so a cap alone would leave an empty answer.
            lowers = lowered not in notes.rejected_thinking
            if lowers and lowered != thinking:
                shrunk["thinking"] = _change(_plain(thinking), _plain(lowered))
                thinking = lowered
            may_cap = shrink.output and lowers and self._may_cap and not notes.rejects_cap
            if may_cap and (cap := settings.lowered_cap(route, steps, shrink)):
                shrunk["max_output_tokens"] = _change(route.max_output, cap)
            if cut := self._cut(target.load.input_tokens, steps, shrink):
                shrunk["input_tokens"] = _change(cut.tokens_before, cut.tokens_after)
        home = exchange.home or first.account.endpoint
        attempt = Attempt(
            index=target.index,
            timeout=route.timeout or _default_timeout(target, after_timeout),
            thinking=None if thinking == route.thinking else thinking,
            max_output=cap,
            cut=cut,
            resign=settings.turns_to_resign(exchange.turns, route.account.endpoint, home),
        )
        return Plan(attempt, thinking, shrunk)

    def heard(self, target: Target, silence: float) -> None:
        target.notes.slow |= silence > DEFAULT_TIMEOUT

    def timed_out(self, plan: Plan, target: Target, lasted: float) -> bool:
        """On a timeout of ours. The server may end the request a moment before we would."""
        return target.route.timeout is None and lasted >= 0.95 * plan.attempt.timeout

    def asks_again(self, plan: Plan, reading: Reading) -> bool:
        """Whether our cap has made this answer useless. If so, the cap is not used again."""
        exchange = self._exchange
        # A tool call that the cap cut off leaves no trace in the answer.
        useless = not reading.text or exchange.may_call_tools or exchange.structured
        if plan.attempt.max_output is None or not (reading.cut_short and useless):
            return False
        self._may_cap = False
        return True

    def withdraws(self, target: Target, plan: Plan, diagnosis: Diagnosis) -> bool:
        """Whether the server rejected a setting of ours. If so, it is not sent there again."""
        if diagnosis.kind is not Kind.BAD_REQUEST:
            return False
        route, notes, first = target.route, target.notes, self._exchange.routes[0]
        if plan.attempt.max_output and _NAMES_CAP.search(diagnosis.message):
            notes.rejects_cap = True
            self._lessons.callback(setattr, notes, "rejects_cap", False)
            return True
        instead = settings.fitted_thinking(route, first, notes.rejected_thinking | {plan.thinking})
        if _NAMES_THINKING.search(diagnosis.message) and instead != plan.thinking:
            notes.rejected_thinking.add(plan.thinking)
            self._lessons.callback(notes.rejected_thinking.discard, plan.thinking)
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


def _default_timeout(target: Target, after_timeout: bool) -> float:
    traffic = target.model.traffic
    may_need_longer = target.notes.slow or traffic.timed_out_at > traffic.answered_at
    queues = target.route.bucket.endswith("@flex")
    return LONG_TIMEOUT if after_timeout or may_need_longer or queues else DEFAULT_TIMEOUT


def _change(before: object, after: object) -> dict[str, object]:
    return {"before": before, "after": after}


def _plain(thinking: Thinking) -> str | int | None:
    return thinking.level or thinking.budget
