"""What the model says: a reply, fitted to the request's thinking and output settings."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemini_quota.testing._conditions import HANG, Draw
from gemini_quota.testing._prompt import Prompt, as_text
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Frame
from gemini_quota.testing._schema import example
from gemini_quota.testing._script import Reply, ToolCall
from gemini_quota.testing._tokens import CONTEXT_WINDOW, OUTPUT_LIMIT, count_tokens, truncate

THINKING_TOKENS = {"minimal": 0, "low": 300, "medium": 1_000, "high": 2_400}
_STREAM_PIECES = 3
_TOKENS_A_PIECE = 40
_FILLER = " It goes on."


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    thoughts: str
    text: str
    tool_calls: Sequence[ToolCall]
    finish_reason: str | None
    thinking_tokens: int
    output_tokens: int
    blocked: str | None
    """Why the prompt was blocked."""
    hold: Frame | None
    """What a stream waits for after its first text."""
    pieces: Sequence[str]
    """The text as a stream delivers it."""
    seconds: float
    """From the request to the answer's end."""
    gap: float
    """Seconds between two pieces."""


def compose(request: Request, prompt: Prompt, reply: Reply, draw: Draw | None) -> Answer:
    if reply.blocked:
        reply = replace(reply, text="", thinking_tokens=0, finish_reason=reply.blocked)
    if reply.text is None and not reply.tool_calls and not reply.then:
        text, tool_calls = _default(request.model, prompt, draw)
    else:
        text, tool_calls = reply.text or "", reply.tool_calls
    for stop in filter(None, prompt.stop_sequences):
        text = text.partition(stop)[0]

    finish_reason = reply.finish_reason
    thinking = _thinking(prompt, draw) if reply.thinking_tokens is None else reply.thinking_tokens
    output = count_tokens(text) + sum(
        count_tokens(name + as_text(dict(arguments))) for name, arguments in tool_calls
    )
    cap = prompt.max_output_tokens or OUTPUT_LIMIT
    if request.version.startswith("gemini-4"):
        # Input and output share one window.
        cap = min(cap, CONTEXT_WINDOW - request.input_tokens)
    if thinking + output > cap:
        # Thinking comes first and counts against the cap. Half a tool call is never sent.
        thinking = min(thinking, cap)
        output = cap - thinking
        text, tool_calls, finish_reason = truncate(text, output), (), "MAX_TOKENS"

    pieces, seconds, gap = _split(text, _STREAM_PIECES), 0.0, 0.0
    if draw:
        pieces = _split(text, max(_STREAM_PIECES, output // _TOKENS_A_PIECE))
        speed = draw.conditions.tokens_per_second
        seconds = draw.conditions.startup + (thinking + output) / speed
        gap = output / speed / (len(pieces) or 1)

    fails_at_once = reply.then and not (text or tool_calls)
    return Answer(
        thoughts=reply.thoughts if prompt.wants_thoughts and thinking and not fails_at_once else "",
        text=text,
        tool_calls=tool_calls,
        finish_reason=None if reply.then else finish_reason,
        thinking_tokens=thinking,
        output_tokens=output,
        blocked=reply.blocked,
        hold=HANG if draw and draw.stalls else reply.hold,
        pieces=pieces,
        seconds=seconds,
        gap=gap,
    )


def _split(text: str, pieces: int) -> list[str]:
    size = math.ceil(len(text) / pieces) or 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def _default(model: str, prompt: Prompt, draw: Draw | None) -> tuple[str, Sequence[ToolCall]]:
    if prompt.forced_tools is not None:
        # An agent that forces every call lists the tool for its final answer last.
        has_result = prompt.turns and prompt.turns[-1].results
        for tool in reversed(prompt.tools) if has_result else prompt.tools:
            if not prompt.forced_tools or tool["name"] in prompt.forced_tools:
                return "", [(tool["name"], _arguments(tool))]
    if prompt.schema:
        value = example(prompt.schema)
        return json.dumps(value) if prompt.wants_json else as_text(value), ()
    text = f"A simulated answer from {model}."
    if draw:
        text = (text + _FILLER * draw.answer_tokens)[: max(len(text), 4 * draw.answer_tokens)]
    return json.dumps({"answer": text}) if prompt.wants_json else text, ()


def _arguments(tool: Json) -> Json:
    schema = member(tool, "parameters") or member(tool, "parameters_json_schema") or {}
    return dict(example({"type": "object", **schema}))


def _thinking(prompt: Prompt, draw: Draw | None) -> int:
    unbounded = THINKING_TOKENS[prompt.thinking_level or "high"]
    if draw:
        unbounded = draw.thinking_tokens * unbounded // THINKING_TOKENS["high"]
    budget = prompt.thinking_budget
    return unbounded if budget is None or budget < 0 else min(budget, unbounded)
