"""Turns a scripted reply into the answer that is sent, obeying the request's settings."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gemini_quota.testing._conditions import HANG, Draw
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._media import IMAGE_TOKENS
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
# Gemini 4's streams carry checkpoints once a request has produced about this many tokens.
_CHECKPOINTS_FROM = 32_000


class Piece(NamedTuple):
    """The text of one chunk of a stream."""

    text: str
    tokens: int
    """The tokens of the text so far, including this piece."""
    checkpoint: str | None
    """The token with which a client can ask for what follows this piece."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    reply: Reply
    """The scripted reply, with only the text, calls and images that are sent."""
    text: str
    thoughts: str
    thinking_tokens: int
    output_tokens: int
    """The tokens of the text, the tool calls and the images."""
    pieces: Sequence[Piece]
    thinking_checkpoint: str | None
    """The token with which a client can ask for what follows the thinking."""
    is_signed: bool
    """Gemma gives no thought signatures."""
    hold: Frame | None
    """What a stream waits for after its first text."""
    seconds: float
    """The time from the request's arrival to the answer's end."""
    gap: float
    """Seconds between two pieces."""

    @property
    def image_tokens(self) -> int:
        return self.reply.images * IMAGE_TOKENS

    @property
    def has_content(self) -> bool:
        return bool(self.thoughts or self.output_tokens or self.thinking_checkpoint)


def compose(
    request: Request, prompt: Prompt, reply: Reply, draw: Draw | None, endpoint: Endpoint
) -> Answer:
    whole = _fitted(request, prompt, endpoint.rest_of_answer(prompt.continuation, reply), draw)
    text, thinking = whole.text or "", whole.thinking_tokens or 0
    count = max(_STREAM_PIECES, count_tokens(text) // _TOKENS_A_PIECE if draw else 0)
    texts = _split(text, count)

    stalls = draw is not None and draw.stalls
    cut_after = (1 if stalls else whole.cut_after) if request.stream else None
    sent = replace(whole, finish_reason=None) if whole.then else whole
    if cut_after is not None:
        texts = texts[:cut_after]
        sent = replace(whole, text="".join(texts), tool_calls=(), images=0, finish_reason=None)

    def checkpoint(characters: int, tokens: int) -> str | None:
        if not (request.stream and _is_gemini_4(request)) or thinking + tokens < _CHECKPOINTS_FROM:
            return None
        token = endpoint.new_handle(request.project, request.input_tokens + thinking + tokens)
        endpoint.checkpoints[token] = whole, characters
        return token

    pieces, characters, total = [], 0, count_tokens(text)
    for piece in texts:
        characters += len(piece)
        tokens = total * characters // len(text)
        pieces.append(Piece(piece, tokens, checkpoint(characters, tokens)))

    output, seconds, gap = _output_tokens(sent), 0.0, 0.0
    if sent.finish_reason == "MAX_TOKENS" != reply.finish_reason:
        output = _cap(request, prompt) - thinking  # A tool call that is cut is billed too.
    if draw:
        speed = draw.conditions.tokens_per_second
        seconds = draw.conditions.startup + (thinking + output) / speed
        gap = output / speed / (len(pieces) or 1)

    fails_at_once = whole.then and not (text or whole.tool_calls)
    return Answer(
        reply=sent,
        text=sent.text or "",
        thoughts=whole.thoughts if prompt.wants_thoughts and thinking and not fails_at_once else "",
        thinking_tokens=thinking,
        output_tokens=output,
        pieces=pieces,
        thinking_checkpoint=checkpoint(0, 0),
        is_signed="gemma" not in request.model,
        hold=HANG if stalls else whole.hold,
        seconds=seconds,
        gap=gap,
    )


def _fitted(request: Request, prompt: Prompt, reply: Reply, draw: Draw | None) -> Reply:
    """The reply with its defaults filled in, and cut to the request's stop sequences and cap."""
    if reply.blocked:
        return replace(reply, text="", thinking_tokens=0, finish_reason=reply.blocked)
    fails_at_once = reply.then and reply.cut_after is None
    if reply.text is None and not (reply.tool_calls or reply.images or fails_at_once):
        text, tool_calls = _default(request.model, prompt, draw)
    else:
        text, tool_calls = reply.text or "", reply.tool_calls
    for stop in filter(None, prompt.stop_sequences):
        text = text.partition(stop)[0]
    thinking = _thinking(prompt, draw) if reply.thinking_tokens is None else reply.thinking_tokens
    queries = int(prompt.searches or prompt.maps) if reply.queries is None else reply.queries
    reply = replace(
        reply, text=text, tool_calls=tool_calls, thinking_tokens=thinking, queries=queries
    )

    cap = _cap(request, prompt)
    if thinking + _output_tokens(reply) <= cap:
        return reply
    # Thinking comes first and counts against the cap. Half a tool call or image is never sent.
    thinking = min(thinking, cap)
    return replace(
        reply,
        text=truncate(text, cap - thinking),
        tool_calls=(),
        images=0,
        thinking_tokens=thinking,
        finish_reason="MAX_TOKENS",
    )


def _cap(request: Request, prompt: Prompt) -> int:
    cap = prompt.max_output_tokens or OUTPUT_LIMIT
    # On Gemini 4, input and output share one window.
    return min(cap, CONTEXT_WINDOW - request.input_tokens) if _is_gemini_4(request) else cap


def _output_tokens(reply: Reply) -> int:
    calls = (name + as_text(dict(arguments)) for name, arguments in reply.tool_calls)
    written = sum(map(count_tokens, (reply.text or "", reply.code or "", *calls)))
    return written + reply.images * IMAGE_TOKENS


def _is_gemini_4(request: Request) -> bool:
    return request.version.startswith("gemini-4")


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
