"""The wire format of generateContent and streamGenerateContent."""

import base64
from collections.abc import Mapping
from typing import NamedTuple

from gemini_quota.testing._answer import Answer
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._media import PIXEL, Media, with_text
from gemini_quota.testing._prompt import Prompt, Turn, as_text
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Frame, encode

_SEARCH = ("google_search", "google_search_retrieval")
_TRAFFIC_TYPES = {"flex": "ON_DEMAND_FLEX", "priority": "ON_DEMAND_PRIORITY"}


class _Step(NamedTuple):
    """What one chunk holds."""

    parts: list[Json]
    tokens: int = 0
    """The tokens of the output so far, without the thinking."""
    checkpoint: str | None = None
    finish_reason: str | None = None
    last: bool = False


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
        system=read_turn(member(body, "system_instruction", {})).texts,
        turns=[read_turn(content) for content in member(body, "contents", ())],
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
        maps=any(member(tool, "google_maps") is not None for tool in tools),
        modalities=[name.lower() for name in member(config, "response_modalities", ())],
        continuation=continuation and base64.urlsafe_b64decode(continuation).decode(),
        cache=member(body, "cached_content"),
    )


def read_turn(content: Json) -> Turn:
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
        *_code_parts(answer),
        *([{"text": answer.text}] if answer.text else []),
        *_last_parts(answer, endpoint),
    ]
    return _chunk(
        request, answer, _ending(request, answer, _Step(parts), endpoint), endpoint.new_id()
    )


def stream(request: Request, answer: Answer, endpoint: Endpoint) -> list[Frame]:
    steps = []
    if answer.thoughts or answer.thinking_checkpoint:
        steps.append(_Step(_thought_parts(answer), checkpoint=answer.thinking_checkpoint))
    if answer.reply.code:
        code, result = _code_parts(answer)
        steps += [_Step([code], finish_reason="STOP"), _Step([result])]
    first_text = len(steps)
    steps += [_Step([{"text": text}], tokens, token) for text, tokens, token in answer.pieces]
    if (parts := _last_parts(answer, endpoint)) or (answer.reply.finish_reason and not answer.text):
        steps.append(_Step(parts))
    if steps:
        steps[-1] = _ending(request, answer, steps[-1], endpoint)

    response_id = endpoint.new_id()
    frames: list[Frame] = []
    for index, step in enumerate(steps):
        if first_text < index < first_text + len(answer.pieces):
            frames.append(answer.gap)
        frames.append(b"data: %b\r\n\r\n" % encode(_chunk(request, answer, step, response_id)))
    if answer.hold:
        frames.insert(first_text + 1, answer.hold)
    return frames


def _thought_parts(answer: Answer) -> list[Json]:
    return [{"text": answer.thoughts, "thought": True}] if answer.thoughts else []


def _code_parts(answer: Answer) -> list[Json]:
    if not answer.reply.code:
        return []
    return [
        {"executableCode": {"language": "PYTHON", "code": answer.reply.code}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "A simulated result.\n"}},
    ]


def _last_parts(answer: Answer, endpoint: Endpoint) -> list[Json]:
    """The images and the tool calls, which follow the text."""
    calls: list[Json] = [
        {"functionCall": {"name": name, "args": dict(arguments)}}
        for name, arguments in answer.reply.tool_calls
    ]
    if calls and answer.is_signed:
        calls[0]["thoughtSignature"] = endpoint.sign()
    image: Json = {"inlineData": {"mimeType": "image/png", "data": PIXEL}}
    return [image] * answer.reply.images + calls


def _ending(request: Request, answer: Answer, step: _Step, endpoint: Endpoint) -> _Step:
    """The step as the answer's last one, with its finish reason and all of its usage."""
    reason = answer.reply.finish_reason
    token = None if reason else step.checkpoint
    if reason == "CONTINUATION":
        token = endpoint.new_handle(request.project, request.input_tokens + answer.output_tokens)
    return _Step(step.parts, answer.output_tokens, token, reason or step.finish_reason, last=True)


def _chunk(request: Request, answer: Answer, step: _Step, response_id: str) -> Json:
    content = {"parts": step.parts, "role": "model"} if step.parts else {"role": "model"}
    candidate: Json = {"content": content, "index": 0}
    if step.finish_reason:
        candidate["finishReason"] = step.finish_reason
    if step.checkpoint:
        candidate["continuationToken"] = base64.b64encode(step.checkpoint.encode()).decode()
    if step.last and (count := answer.reply.queries):
        candidate["groundingMetadata"] = {"webSearchQueries": [f"query {n}" for n in range(count)]}
    blocked = answer.reply.blocked
    return {
        **(
            {"promptFeedback": {"blockReason": blocked}} if blocked else {"candidates": [candidate]}
        ),
        "usageMetadata": {**_usage(request, answer, step), **answer.reply.usage},
        "modelVersion": request.version,
        "responseId": response_id,
    }


def _usage(request: Request, answer: Answer, step: _Step) -> Json:
    """A stream's counts are running totals. Tools and images appear only in its last chunk."""
    tools, images = (answer.reply.tool_tokens, answer.image_tokens) if step.last else (0, 0)
    usage: Json = {
        "promptTokenCount": request.input_tokens,
        "promptTokensDetails": details(request.input_tokens, request.media_tokens),
        "cachedContentTokenCount": request.cached_tokens,
        "cacheTokensDetails": details(request.cached_tokens, request.cached_media_tokens),
        "toolUsePromptTokenCount": tools,
        "candidatesTokenCount": step.tokens,
        "candidatesTokensDetails": images and details(images, {"image": images}),
        "thoughtsTokenCount": answer.thinking_tokens,
        "totalTokenCount": request.input_tokens + tools + answer.thinking_tokens + step.tokens,
    }
    if request.vertex:
        usage["trafficType"] = _TRAFFIC_TYPES.get(request.served_tier, "ON_DEMAND")
    else:
        usage["serviceTier"] = request.served_tier
    return {name: value for name, value in usage.items() if value}


def details(total: int, media: Mapping[str, int]) -> list[Json]:
    counts = with_text(total, media).items()
    return [{"modality": kind.upper(), "tokenCount": tokens} for kind, tokens in counts]
