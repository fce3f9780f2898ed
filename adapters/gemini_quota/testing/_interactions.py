"""The wire format of the Interactions API."""

import json
from collections.abc import Iterator
from typing import Any

from gemini_quota.testing._answer import Answer
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._media import Media
from gemini_quota.testing._prompt import Prompt, Turn, as_text
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Frame, encode

_MODEL_STEPS = ("thought", "model_output", "function_call")
_MEDIA = ("image", "audio", "video", "document")


def read(body: Json) -> Prompt:
    config = member(body, "generation_config", {})
    formats = _as_list(member(body, "response_format", []))
    text_format: Json = next((f for f in formats if f.get("type") == "text"), {})
    tools = member(body, "tools", ())
    return Prompt(
        system=_as_list(member(body, "system_instruction", [])),
        turns=_turns(_as_list(member(body, "input", []))),
        tools=[tool for tool in tools if tool.get("type") == "function"],
        forced_tools=_forced_tools(member(config, "tool_choice", "auto")),
        schema=text_format.get("schema"),
        wants_json=text_format.get("mime_type") == "application/json",
        thinking_level=member(config, "thinking_level", "").lower() or None,
        thinking_budget=None,
        wants_thoughts=member(config, "thinking_summaries") == "auto",
        max_output_tokens=int(member(config, "max_output_tokens", 0)),
        stop_sequences=member(config, "stop_sequences", ()),
        searches=any(tool.get("type") == "google_search" for tool in tools),
        modalities=[*member(body, "response_modalities", ()), *(f.get("type") for f in formats)],
        continuation=member(body, "continuation_token"),
        cache=member(body, "cached_content"),
        previous_interaction=member(body, "previous_interaction_id"),
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _forced_tools(choice: str | Json) -> list[str] | None:
    allowed = {"mode": choice} if isinstance(choice, str) else member(choice, "allowed_tools", {})
    return list(member(allowed, "tools", ())) if allowed.get("mode") == "any" else None


def _turns(steps: list[str | Json]) -> list[Turn]:
    turns: list[Turn] = []
    for step in steps:
        from_model = isinstance(step, dict) and step.get("type") in _MODEL_STEPS
        if not turns or turns[-1].from_model != from_model:
            turns.append(Turn(from_model))
        _add(turns[-1], step)
    return turns


def _add(turn: Turn, item: str | Json) -> None:
    match item:
        case str(text) | {"type": "text", "text": str(text)}:
            turn.texts.append(text)
        case {"type": "thought", "signature": str(signature)}:
            turn.signatures.append(signature)
            turn.calls_signed = True
        case {"type": "function_call"}:
            turn.calls.append({"name": item["name"], "args": item.get("arguments")})
        case {"type": "function_result"}:
            turn.results.append(as_text(item["result"]))
        case {"type": kind} if kind in _MEDIA:
            turn.media.append(Media(kind, item.get("uri", ""), item.get("data", "")))
        case {"content": content}:
            for block in _as_list(content):
                _add(turn, block)


def whole(request: Request, answer: Answer, endpoint: Endpoint) -> Json:
    return {
        **_opening(request, endpoint),
        **_closing(request, answer, endpoint),
        "steps": _steps(answer, endpoint),
    }


def stream(request: Request, answer: Answer, endpoint: Endpoint) -> list[Frame]:
    opening = _opening(request, endpoint)
    frames: list[Frame] = [_event("interaction.created", interaction=opening)]
    hold = answer.hold
    for index, step in enumerate(_steps(answer, endpoint)):
        empty = {**step, "arguments": {}} if "arguments" in step else {"type": step["type"]}
        frames.append(_event("step.start", index=index, step=empty))
        for position, delta in enumerate(_deltas(step, answer)):
            if position and step["type"] == "model_output":
                frames.append(answer.gap)
            frames.append(_event("step.delta", index=index, delta=delta))
            if hold and step["type"] != "thought":
                frames.append(hold)
                hold = None
        frames.append(_event("step.stop", index=index))
    if hold:
        frames.append(hold)
    if answer.finish_reason:
        interaction = opening | _closing(request, answer, endpoint)
        frames.append(_event("interaction.completed", interaction=interaction))
        frames.append(b"event: done\ndata: [DONE]\n\n")
    return frames


def _opening(request: Request, endpoint: Endpoint) -> Json:
    return {
        "id": endpoint.new_handle(request.input_tokens),
        "object": "interaction",
        "model": request.version,
        "service_tier": request.served_tier,
        "status": "in_progress",
    }


def _closing(request: Request, answer: Answer, endpoint: Endpoint) -> Json:
    if answer.finish_reason == "STOP":
        status = "requires_action" if answer.tool_calls else "completed"
    elif answer.finish_reason == "CONTINUATION":
        status = "requires_continuation"
    else:
        status = "incomplete" if answer.finish_reason in ("MAX_TOKENS", None) else "failed"
    usage = {
        "total_input_tokens": request.input_tokens,
        "total_cached_tokens": request.cached_tokens,
        "total_output_tokens": answer.output_tokens,
        "total_thought_tokens": answer.thinking_tokens,
        "total_tokens": request.input_tokens + answer.output_tokens + answer.thinking_tokens,
    }
    closing: Json = {"status": status, "usage": usage}
    if status == "requires_continuation":
        size = request.input_tokens + answer.output_tokens
        closing["continuation_token"] = endpoint.new_handle(size)
    if status == "failed":
        code = str(answer.finish_reason).lower()
        closing["errors"] = [{"code": code, "message": f"Generation stopped: {code}."}]
    return closing


def _steps(answer: Answer, endpoint: Endpoint) -> list[Json]:
    steps: list[Json] = []
    if answer.thoughts or answer.tool_calls:
        summary = [{"type": "text", "text": answer.thoughts}] if answer.thoughts else []
        steps.append({"type": "thought", "signature": endpoint.sign(), "summary": summary})
    if answer.text:
        steps.append({"type": "model_output", "content": [{"type": "text", "text": answer.text}]})
    steps += [
        {"type": "function_call", "id": endpoint.new_id(), "name": name, "arguments": dict(args)}
        for name, args in answer.tool_calls
    ]
    return steps


def _deltas(step: Json, answer: Answer) -> Iterator[Json]:
    if step["type"] == "thought":
        yield from ({"type": "thought_summary", "content": text} for text in step["summary"])
        yield {"type": "thought_signature", "signature": step["signature"]}
    elif step["type"] == "model_output":
        yield from ({"type": "text", "text": piece} for piece in answer.pieces)
    else:
        yield {"type": "arguments_delta", "arguments": json.dumps(step["arguments"])}


def _event(name: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode({**fields, "event_type": name}))
