"""The wire format of chat completions, on Gemini's OpenAI-compatible endpoint."""

import json

from gemini_quota.testing._answer import Answer
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._media import Media
from gemini_quota.testing._prompt import Prompt, Turn
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Frame, encode

_FINISH_REASONS = {"STOP": "stop", "MAX_TOKENS": "length", None: None}


def read(body: Json) -> Prompt:
    system, turns = Turn(), list[Turn]()
    for message in member(body, "messages", ()):
        role = message["role"]
        if role in ("system", "developer"):
            _add(system, message)
            continue
        # The results of parallel calls are several messages, but one turn.
        if not (role == "tool" and turns and turns[-1].results):
            turns.append(Turn(from_model=role == "assistant"))
        _add(turns[-1], message)
    output = member(body, "response_format", {})
    effort, stop = member(body, "reasoning_effort"), member(body, "stop", ())
    return Prompt(
        system=system.texts,
        turns=turns,
        tools=[tool["function"] for tool in member(body, "tools", ())],
        forced_tools=_forced_tools(member(body, "tool_choice", "auto")),
        schema=member(output, "json_schema", {}).get("schema"),
        wants_json=member(output, "type", "text") != "text",
        thinking_level=None if effort == "none" else effort,
        thinking_budget=0 if effort == "none" else None,
        max_output_tokens=member(body, "max_completion_tokens") or member(body, "max_tokens"),
        stop_sequences=[stop] if isinstance(stop, str) else stop,
        modalities=member(body, "modalities", ()),
    )


def _forced_tools(choice: str | Json) -> list[str] | None:
    if isinstance(choice, str):
        return [] if choice == "required" else None
    return [choice["function"]["name"]]


def _add(turn: Turn, message: Json) -> None:
    texts = turn.results if message["role"] == "tool" else turn.texts
    content = member(message, "content", ())
    for part in [content] if isinstance(content, str) else content:
        match part:
            case str(text) | {"text": str(text)}:
                texts.append(text)
            case {"input_audio": {"data": str(data)}}:
                turn.media.append(Media("audio", data=data))
            case _:
                turn.media.append(Media("image"))
    for call in member(message, "tool_calls", ()):
        turn.calls.append(call["function"])
        if google := member(call, "extra_content", {}).get("google"):
            turn.signatures.append(google["thought_signature"])
            turn.calls_signed = True


def whole(request: Request, answer: Answer, endpoint: Endpoint) -> Json:
    message = {"role": "assistant", "content": answer.text or None, **_calls(answer, endpoint)}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
    envelope = _envelope(request, "chat.completion", endpoint)
    return {**envelope, "choices": [choice], "usage": _usage(request, answer)}


def stream(request: Request, answer: Answer, endpoint: Endpoint) -> list[Frame]:
    envelope = _envelope(request, "chat.completion.chunk", endpoint)

    def chunk(delta: Json, finish_reason: str | None = None, **rest: Json) -> bytes:
        choice = {
            "index": 0,
            "delta": {"role": "assistant", **delta},
            "finish_reason": finish_reason,
        }
        return b"data: %b\n\n" % encode({**envelope, "choices": [choice], **rest})

    frames: list[Frame] = []
    for piece in answer.pieces:
        frames += [answer.gap] if frames else []
        frames.append(chunk({"content": piece.text}))
    if reason := _finish_reason(answer):
        frames.append(chunk(_calls(answer, endpoint), reason, usage=_usage(request, answer)))
        frames.append(b"data: [DONE]\n\n")
    if answer.hold:
        frames.insert(1, answer.hold)
    return frames


def _envelope(request: Request, kind: str, endpoint: Endpoint) -> Json:
    created = int(request.time)
    return {"id": endpoint.new_id(), "object": kind, "created": created, "model": request.version}


def _calls(answer: Answer, endpoint: Endpoint) -> Json:
    calls: list[Json] = [
        {
            "index": index,
            "id": endpoint.new_id(),
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(dict(arguments))},
        }
        for index, (name, arguments) in enumerate(answer.reply.tool_calls)
    ]
    if not calls:
        return {}
    calls[0]["extra_content"] = {"google": {"thought_signature": endpoint.sign()}}
    return {"tool_calls": calls}


def _finish_reason(answer: Answer) -> str | None:
    reason = _FINISH_REASONS.get(answer.reply.finish_reason, "content_filter")
    return "tool_calls" if reason == "stop" and answer.reply.tool_calls else reason


def _usage(request: Request, answer: Answer) -> Json:
    # Gemini counts thinking only in the total.
    return {
        "prompt_tokens": request.input_tokens,
        "completion_tokens": answer.output_tokens,
        "total_tokens": request.input_tokens + answer.output_tokens + answer.thinking_tokens,
        **answer.reply.usage,
    }
