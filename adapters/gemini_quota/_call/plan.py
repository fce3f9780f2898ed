"""Fits each request of a call to its model, its budgets and the spend pressure."""

import math
import sys
from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from gemini_quota._call.candidate import Candidate
from gemini_quota._call.quote import cap_for
from gemini_quota._call.refit import CAP, CUT, SIGNATURES, THOUGHTS, Setting
from gemini_quota._call.rejections import outputs_needed
from gemini_quota._call.spec import CallSpec, Reading
from gemini_quota._call.ticket import Ticket
from gemini_quota._ledger.ask import Ask
from gemini_quota._report.log import warn_once
from gemini_quota._sdk.names import thinks_long
from gemini_quota._shrink import settings
from gemini_quota._shrink.ranking import REDUCTIONS
from gemini_quota._shrink.tokens import load_tokenizer
from gemini_quota._shrink.trim import cuts_text, plan_cut, why_left_whole
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Cut
from gemini_quota._values.route import Thinking

DEFAULT_TIMEOUT = 300.0
"""Seconds of silence after which a request is given up, since some hang with no error."""
LONG_TIMEOUT = 1_200.0
"""What Google advises for Gemini 4. It also covers Flex, which may queue for 15 minutes."""
_AFTER_DEADLINE = 1.0
"""Seconds by which a request outlasts the deadline, so that the deadline is what is reported."""

_MOST_FAULTS = 2
"""How often an empty or malformed answer is asked for again. Each try is paid for."""


class Plan(Struct, frozen=True):
    """How one request differs from what the user asked for."""

    index: int
    """The model's position in the chain."""
    timeout: float
    """How many seconds the request may be silent."""
    default_timeout: bool = True
    """Whether that is the guard's own choice."""
    thinking: Thinking | None = None
    """`None` keeps the user's own setting, here and in `max_output`."""
    max_output: int | None = None
    cut: Cut | None = None
    shrunk: dict[str, Any] = {}
    """Each setting that spend pressure has lowered, with its value before and after."""
    left_out: frozenset[str] = frozenset()
    """The names of the settings that this model rejects."""
    resign: frozenset[int] = frozenset()
    """The positions of the turns that need the placeholder signature."""
    optional: tuple[Setting, ...] = ()
    """The settings that the request could do without, in the order in which to try that."""
    ticket: Ticket | None = None
    """Set only for a model on the batch tier."""


class Planner:
    """Plans the requests of one call."""

    def __init__(self, spec: CallSpec) -> None:
        self._spec, options = spec, spec.options
        self._shrink = options.shrink if spec.shrinkable else None
        self._deadline, self._job_ends = options.deadline, options.job_ends
        self._faults = 0
        self._cuts: dict[Hashable, Cut | None] = {}
        self._was_cut = False

    def plan(self, candidate: Candidate, ask: Ask, steps: int, *, after_timeout: bool) -> Plan:
        """`ask` is the request as the ledger has admitted it."""
        spec, route, shrink = self._spec, candidate.route, self._shrink
        first = spec.routes[0]
        rejected = candidate.refit
        thinking = settings.fitted_thinking(route, first, rejected)
        cut, cap, shrunk = None, None, {}
        if shrink and steps:
            lowered = (
                settings.lowered_thinking(route, thinking, steps) if shrink.thinking else thinking
            )
            # Thinking counts against the cap, so a cap alone would leave an empty answer.
            lowers = ("thinking", lowered) not in rejected
            if lowers and lowered != thinking:
                shrunk["thinking"] = _change(_plain(thinking), _plain(lowered))
                thinking = lowered
            # A stream that is cut fails, and built-in tools would rerun. Neither is worth a saving.
            is_worth = shrink.output and lowers and not (spec.streams or route.tools)
            may_cap = is_worth and self.may_cap(candidate)
            if may_cap and (cap := settings.lowered_cap(route, steps, shrink)):
                shrunk["max_output_tokens"] = _change(route.max_output, cap)
            if CUT not in rejected and (cut := self._cut(candidate, steps, shrink)):
                shrunk["input_tokens"] = _change(cut.tokens_before, cut.tokens_after)
        if ask.capped_by:
            cap = min(cap_for(candidate, ask), cap or sys.maxsize)
        resign = settings.turns_to_resign(
            route.turns or (), route.project.endpoint, spec.home.endpoint
        )
        inherited = self._inherited(candidate, resign)
        # The cap is withdrawn first. Withdrawing the thinking removes it too, and hides its fault.
        optional = [CAP] if cap else []
        if "thinking" in shrunk or thinking != settings.thinking_choices(route, first)[-1]:
            optional.append(("thinking", thinking))
        optional += [each for each in inherited if each not in rejected] + ([CUT] if cut else [])
        timeout = route.timeout or _default_timeout(candidate, after_timeout)
        # The call keeps to its time by itself. This only ends a request that it has left behind.
        of_job = max(0, self._job_ends - spec.policy.clock.monotonic())
        longest = min(self._deadline or math.inf, of_job) + _AFTER_DEADLINE
        return Plan(
            index=candidate.index,
            timeout=min(timeout, longest),
            default_timeout=not route.timeout and timeout <= longest,
            thinking=None if thinking == route.thinking else thinking,
            max_output=cap,
            cut=cut,
            shrunk=shrunk,
            left_out=frozenset(each[0] for each in inherited if each in rejected),
            resign=resign,
            optional=tuple(optional),
        )

    def why_ask_again(self, plan: Plan, reading: Reading) -> str | None:
        """Why an answer is of no use, if another one may be."""
        if plan.max_output and (reading.reason == "MAX_TOKENS" or reading.fault == "malformed"):
            self._was_cut = True
            return "the lowered output cap cut the answer short"
        if not (reading.fault and (flaw := flaw_of(reading, self._spec))):
            return None
        self._faults += 1
        return flaw if self._faults <= _MOST_FAULTS else None

    def may_cap(self, candidate: Candidate) -> bool:
        """Whether the answer is text that can be asked for again, should an output cap cut it."""
        spec = self._spec
        has_effects = not spec.repeatable or any("mcp" in tool for tool in candidate.route.tools)
        is_text = spec.generates and not (spec.continues or outputs_needed(spec))
        return is_text and not (has_effects or self._was_cut or CAP in candidate.refit)

    def _inherited(self, candidate: Candidate, resign: frozenset[int]) -> list[Setting]:
        """What the request has, apart from its thinking, that was not meant for this model."""
        route, first, inherited = candidate.route, self._spec.routes[0], list[Setting]()
        if candidate.index:
            inherited += [THOUGHTS] if route.shows_thoughts and first.shows_thoughts else []
            inherited += [each for each in route.tuning if each in first.tuning]
        is_fallback = candidate.index or self._spec.caller.home
        if resign or (is_fallback and any(turn.signed for turn in route.turns or ())):
            inherited.append(SIGNATURES)
        return inherited

    def _cut(self, candidate: Candidate, steps: int, shrink: Shrink) -> Cut | None:
        """A cut is planned once for each step, so that a retry sends the same prompt."""
        turns, left = candidate.route.turns or (), steps
        if (turns, steps) in self._cuts:
            return self._cuts[turns, steps]
        if cuts_text(shrink):
            load_tokenizer()
            left = max(0, steps - REDUCTIONS.steps_taken(turns))
        # No cut can reach the tools, the schemas or the cached content.
        beside = self._spec.declarations + candidate.notes.cached(candidate.route.cache)
        terms: dict[str, Any] = {
            "tokens": max(0, candidate.load.input_tokens - beside),
            "steps": left,
            "shrink": shrink,
            "has_schema": self._spec.structured,
            "text_output": not outputs_needed(self._spec),
        }
        if sentence := why_left_whole(turns, **terms):
            warn_once(sentence, sentence)
        return self._cuts.setdefault((turns, steps), plan_cut(turns, **terms))


def flaw_of(reading: Reading, spec: CallSpec) -> str | None:
    """Why an answer that has ended is of no use, as a clause."""
    if reading.fault == "malformed":
        return "the answer had a malformed tool call"
    if reading.fault == "empty":
        # After a tool's result, a model may rightly have nothing to add.
        after_tool = [turn.role for turn in spec.turns[-1:]] == ["tool"]
        return None if after_tool else "the answer was empty"
    if reading.finished and not reading.has_content:
        return "the answer was blocked or cut off before any content"
    return None


def _default_timeout(candidate: Candidate, after_timeout: bool) -> float:
    traffic = candidate.model.traffic
    may_need_longer = candidate.notes.slow or traffic.timed_out_at > traffic.answered_at
    # The ledger keeps what is behind an alias, also for a process that has had no answer yet.
    model = candidate.pool.ledger.seen.versions.get(candidate.route.name, candidate.route.name)
    slow = candidate.route.tier == "flex" or thinks_long(model)
    return LONG_TIMEOUT if after_timeout or may_need_longer or slow else DEFAULT_TIMEOUT


def _change(before: object, after: object) -> dict[str, object]:
    return {"before": before, "after": after}


def _plain(thinking: Thinking) -> str | int | None:
    return thinking.level or thinking.budget
