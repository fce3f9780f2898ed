"""The wire format of generateContent and streamGenerateContent."""

import base64

from gemini_quota.testing._answer import Answer
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._media import Media
from gemini_quota.testing._prompt import Prompt, Turn, as_text
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Frame, encode

_SEARCH = ("google_search", "google_search_retrieval")
_TRAFFIC_TYPES = {"flex": "ON_DEMAND_FLEX", "priority": "ON_DEMAND_PRIORITY"}


def read(body: Json) -> Prompt:
    config = member(body, "generation_config", {})
    thinking = member(config, "thinking_config", {})
    level = member(thinking, "thinking_level", "").lower()
    budget = member(thinking, "thinking_budget")
    calling = member(member(body, "tool_config", {}), "function_calling_config", {})
    forced = member(calling, "mode", "").upper() == "ANY"
    tools = member(body, "tools", ())
    continuation = member(body, "continuation_token")
    return Prompt(
        system=_turn(member(body, "system_instruction", {})).texts,
        turns=[_turn(content) for content in member(body, "contents", ())],
        tools=[
            declaration
            for tool in tools
            for declaration in member(tool, "function_declarations", ())
        ],
        forced_tools=member(calling, "allowed_function_names", ()) if forced else None,
        schema=member(config, "response_json_schema") or member(config, "response_schema"),
        wants_json=member(config, "response_mime_type") == "application/json",
        thinking_level=None if level in ("", "thinking_level_unspecified") else level,
        thinking_budget=None if budget is None else int(budget),
        wants_thoughts=member(thinking, "include_thoughts", False),
        max_output_tokens=int(member(config, "max_output_tokens", 0)),
        stop_sequences=member(config, "stop_sequences", ()),
        searches=any(member(tool, name) is not None for tool in tools for name in _SEARCH),
        modalities=[name.lower() for name in member(config, "response_modalities", ())],
        continuation=continuation and base64.urlsafe_b64decode(continuation).decode(),
        cache=member(body, "cached_content"),
    )


def _turn(content: Json) -> Turn:
    turn = Turn(from_model=content.get("role") == "model")
    for part in member(content, "parts", ()):
        if signature := member(part, "thought_signature"):
            turn.signatures.append(signature)
        if (text := part.get("text")) is not None:
            turn.texts.append(text)
        elif call := member(part, "function_call"):
            # Of parallel calls, only the first is signed.
            turn.calls_signed = turn.calls_signed if turn.calls else bool(signature)
            turn.calls.append(call)
        elif result := member(part, "function_response"):
            turn.results.append(as_text(result.get("response", "")))
        elif media := member(part, "inline_data") or member(part, "file_data"):
            fields = (member(media, name, "") for name in ("mime_type", "file_uri", "data"))
            turn.media.append(Media(*fields))
    return turn


def whole(request: Request, answer: Answer, endpoint: Endpoint) -> Json:
    parts = [
        *_thought_parts(answer),
        *([{"text": answer.text}] if answer.text else []),
        *_call_parts(answer, endpoint),
    ]
    return _chunk(request, answer, parts, endpoint, endpoint.new_id(), last=True)


def stream(request: Request, answer: Answer, endpoint: Endpoint) -> list[Frame]:
    thoughts, calls = _thought_parts(answer), _call_parts(answer, endpoint)
    groups = [[part] for part in (*thoughts, *({"text": piece} for piece in answer.pieces))]
    if calls:
        groups.append(calls)
    if answer.finish_reason and not (answer.text or calls):
        groups.append([])

    response_id = endpoint.new_id()
    frames: list[Frame] = []
    for index, parts in enumerate(groups):
        if len(thoughts) < index < len(thoughts) + len(answer.pieces):
            frames.append(answer.gap)
        chunk = _chunk(request, answer, parts, endpoint, response_id, last=parts is groups[-1])
        frames.append(b"data: %b\r\n\r\n" % encode(chunk))
    if answer.hold:
        frames.insert(len(thoughts) + 1, answer.hold)
    return frames


def _thought_parts(answer: Answer) -> list[Json]:
    return [{"text": answer.thoughts, "thought": True}] if answer.thoughts else []


def _call_parts(answer: Answer, endpoint: Endpoint) -> list[Json]:
    parts: list[Json] = [
        {"functionCall": {"name": name, "args": dict(arguments)}}
        for name, arguments in answer.tool_calls
    ]
    if parts:
        parts[0]["thoughtSignature"] = endpoint.sign()
    return parts


def _chunk(
    request: Request,
    answer: Answer,
    parts: list[Json],
    endpoint: Endpoint,
    response_id: str,
    *,
    last: bool,
) -> Json:
    content = {"parts": parts, "role": "model"} if parts else {"role": "model"}
    candidate: Json = {"content": content, "index": 0}
    if last and answer.finish_reason:
        candidate["finishReason"] = answer.finish_reason
    if last and answer.finish_reason == "CONTINUATION":
        handle = endpoint.new_handle(request.input_tokens + answer.output_tokens)
        candidate["continuationToken"] = base64.b64encode(handle.encode()).decode()
    blocked = {"promptFeedback": {"blockReason": answer.blocked}}
    return {
        **(blocked if answer.blocked else {"candidates": [candidate]}),
        "usageMetadata": _usage(request, answer, last=last),
        "modelVersion": request.version,
        "responseId": response_id,
    }


def _usage(request: Request, answer: Answer, *, last: bool) -> Json:
    # A stream's counts are running totals.
    output = answer.output_tokens if last else 0
    usage: Json = {
        "promptTokenCount": request.input_tokens,
        "cachedContentTokenCount": request.cached_tokens,
        "candidatesTokenCount": output,
        "thoughtsTokenCount": answer.thinking_tokens,
        "totalTokenCount": request.input_tokens + answer.thinking_tokens + output,
    }
    if request.vertex:
        usage["trafficType"] = _TRAFFIC_TYPES.get(request.served_tier, "ON_DEMAND")
    else:
        usage["serviceTier"] = request.served_tier
    return {name: value for name, value in usage.items() if value}
