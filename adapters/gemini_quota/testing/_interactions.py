"""The wire format of the Interactions API."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from gemini_quota.testing._answer import Answer
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._media import PIXEL, Media, with_text
from gemini_quota.testing._prompt import Prompt, Turn, as_text
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Frame, encode

_MODEL_STEPS = ("thought", "model_output", "function_call")
_MEDIA = ("image", "audio", "video", "document")
_IMAGE = {"type": "image", "mime_type": "image/png", "data": PIXEL}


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
        wants_thoughts=member(config, "thinking_summaries") == "auto",
        max_output_tokens=int(member(config, "max_output_tokens", 0)),
        stop_sequences=member(config, "stop_sequences", ()),
        searches=any(tool.get("type") == "google_search" for tool in tools),
        maps=any(tool.get("type") == "google_maps" for tool in tools),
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


def in_progress(interaction: Json) -> Json:
    """A background interaction as it looks before its end."""
    shown = ("id", "object", "model", "service_tier")
    return {**{name: interaction[name] for name in shown}, "status": "in_progress"}


def stream(request: Request, answer: Answer, endpoint: Endpoint) -> list[Frame]:
    opening = _opening(request, endpoint)
    frames: list[Frame] = [_event("interaction.created", interaction=opening)]
    hold = answer.hold
    checkpoints = (piece.checkpoint for piece in answer.pieces)

    def mark(token: str | None) -> None:
        if token:
            update = {"interaction_id": opening["id"], "status": "in_progress"}
            frames.append(_event("interaction.status_update", **update, continuation_token=token))

    mark(answer.thinking_checkpoint)
    steps = _steps(answer, endpoint)
    for index, step in enumerate(steps):
        empty = {**step, "arguments": {}} if "arguments" in step else {"type": step["type"]}
        frames.append(_event("step.start", index=index, step=empty))
        for position, delta in enumerate(_deltas(step, answer)):
            if position and delta["type"] == "text":
                frames.append(answer.gap)
            frames.append(_event("step.delta", index=index, delta=delta))
            if delta["type"] == "text":
                mark(next(checkpoints))
            if hold and step["type"] != "thought":
                frames.append(hold)
                hold = None
        if answer.reply.finish_reason or step is not steps[-1]:
            frames.append(_event("step.stop", index=index))
    if hold:
        frames.append(hold)
    if answer.reply.finish_reason:
        interaction = opening | _closing(request, answer, endpoint)
        frames.append(_event("interaction.completed", interaction=interaction))
        frames.append(b"event: done\ndata: [DONE]\n\n")
    return frames


def _opening(request: Request, endpoint: Endpoint) -> Json:
    return {
        "id": endpoint.new_handle(request.project, request.input_tokens),
        "object": "interaction",
        "model": request.version,
        "service_tier": request.served_tier,
        "status": "in_progress",
    }


def _closing(request: Request, answer: Answer, endpoint: Endpoint) -> Json:
    if answer.reply.finish_reason == "STOP":
        status = "requires_action" if answer.reply.tool_calls else "completed"
    elif answer.reply.finish_reason == "CONTINUATION":
        status = "requires_continuation"
    else:
        status = "incomplete" if answer.reply.finish_reason in ("MAX_TOKENS", None) else "failed"
    closing: Json = {"status": status, "usage": {**_usage(request, answer), **answer.reply.usage}}
    if status == "requires_continuation":
        size = request.input_tokens + answer.output_tokens
        closing["continuation_token"] = endpoint.new_handle(request.project, size)
    if status == "failed":
        code = str(answer.reply.finish_reason).lower()
        closing["errors"] = [{"code": code, "message": f"Generation stopped: {code}."}]
    return closing


def _usage(request: Request, answer: Answer) -> Json:
    read, queries = request.input_tokens + answer.reply.tool_tokens, answer.reply.queries
    tool = "google_maps" if request.maps else "google_search"
    return {
        "total_input_tokens": request.input_tokens,
        "input_tokens_by_modality": _details(request.input_tokens, request.media_tokens),
        "total_cached_tokens": request.cached_tokens,
        "cached_tokens_by_modality": _details(request.cached_tokens, request.cached_media_tokens),
        "total_tool_use_tokens": answer.reply.tool_tokens,
        "total_output_tokens": answer.output_tokens,
        "output_tokens_by_modality": _details(answer.output_tokens, {"image": answer.image_tokens}),
        "total_thought_tokens": answer.thinking_tokens,
        "total_tokens": read + answer.output_tokens + answer.thinking_tokens,
    } | ({"grounding_tool_count": [{"type": tool, "count": queries}]} if queries else {})


def _details(total: int, media: Mapping[str, int]) -> list[Json]:
    return [{"modality": kind, "tokens": count} for kind, count in with_text(total, media).items()]


def _steps(answer: Answer, endpoint: Endpoint) -> list[Json]:
    steps: list[Json] = []
    if answer.is_signed and (answer.thoughts or answer.reply.tool_calls):
        summary = [{"type": "text", "text": answer.thoughts}] if answer.thoughts else []
        steps.append({"type": "thought", "signature": endpoint.sign(), "summary": summary})
    text = [{"type": "text", "text": answer.text}] if answer.text else []
    if content := text + [_IMAGE] * answer.reply.images:
        steps.append({"type": "model_output", "content": content})
    steps += [
        {"type": "function_call", "id": endpoint.new_id(), "name": name, "arguments": dict(args)}
        for name, args in answer.reply.tool_calls
    ]
    return steps


def _deltas(step: Json, answer: Answer) -> Iterator[Json]:
    if step["type"] == "thought":
        yield from ({"type": "thought_summary", "content": text} for text in step["summary"])
        yield {"type": "thought_signature", "signature": step["signature"]}
    elif step["type"] == "model_output":
        yield from ({"type": "text", "text": piece.text} for piece in answer.pieces)
        yield from [_IMAGE] * answer.reply.images
    else:
        yield {"type": "arguments_delta", "arguments": json.dumps(step["arguments"])}


def _event(name: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode({**fields, "event_type": name}))
