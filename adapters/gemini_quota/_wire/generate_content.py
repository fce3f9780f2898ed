"""The format of `generateContent`, on the Gemini API and on Vertex."""

import json
from collections.abc import Mapping, Sequence

from gemini_quota._sdk.request import Json, parts_of
from gemini_quota._shrink.media import Media, media_of
from gemini_quota._shrink.tokens import estimate
from gemini_quota._values.prompt import Role, Turn
from gemini_quota._values.route import Route, Thinking
from gemini_quota._wire.form import PLACEHOLDER, Chunk, Form, changed, fields

_SIGNATURE = "thoughtSignature"
_NOT_CONTENT = {"thought", _SIGNATURE, "partMetadata"}
_QUERIES = ("webSearchQueries", "imageSearchQueries")
_TRAFFIC_TYPES = {
    "ON_DEMAND": "standard",
    "ON_DEMAND_FLEX": "flex",
    "ON_DEMAND_PRIORITY": "priority",
}


class GenerateContent(Form):
    restarts = True
    usage_fields = (
        ("promptTokenCount",),
        ("candidatesTokenCount", "thoughtsTokenCount"),
        ("cachedContentTokenCount",),
        ("toolUsePromptTokenCount",),
    )
    details_fields = (
        ("promptTokensDetails", "toolUsePromptTokensDetails"),
        ("candidatesTokensDetails",),
        ("cacheTokensDetails",),
    )

    def read_settings(self) -> Json:
        body = fields(self.request.body)
        return body | fields(body.get("generation_config"))

    def read_messages(self) -> list[Json]:
        system = self.settings.get("system_instruction")
        return [*([system | {"role": "system"}] if system else []), *self.request.contents]

    def turn(self, message: Json) -> Turn:
        return turn_of(message, self.signers)

    def unable(self, routes: Sequence[Route]) -> Sequence[int]:
        return range(1, len(routes)) if "continuation_token" in self.settings else ()

    def body_with(
        self, changes: Json, thinking: Thinking | None, messages: list[Json] | None
    ) -> Json:
        body = dict(self.request.body)
        thoughts: Json = {"include_thoughts": None} if "include_thoughts" in changes else {}
        if thinking:
            level = thinking.level and thinking.level.upper()
            thoughts |= {"thinking_level": level, "thinking_budget": thinking.budget}
        if thoughts:
            config = changed(self.settings.get("thinking_config"), thoughts)
            changes = changes | {"thinkingConfig": config or None}
        if changes:
            cap = {"maxOutputTokens": cap} if (cap := changes.get("max_output_tokens")) else {}
            settings = changed(body.get("generationConfig"), changes)
            body["generationConfig"] = changed(settings, cap)
        if messages is not None:
            if system := self.settings.get("system_instruction"):
                body = changed(
                    body, {"systemInstruction": system | {"parts": messages[0]["parts"]}}
                )
            body["contents"] = messages[1:] if system else messages
        return body

    def cut(self, message: Json, texts: Mapping[int, str], *, without_thoughts: bool) -> Json:
        parts = list(parts_of(message))
        positions = [at for at, part in enumerate(parts) if _is_text(part)]
        for nth, text in texts.items():
            parts[positions[nth]] = _with_text(parts[positions[nth]], text)
        kept = [part for part in parts if not (without_thoughts and _is_unsigned_thought(part))]
        return message | {"parts": kept}

    def signed(self, message: Json, signature: str | None) -> Json:
        parts = [
            changed(part, {_SIGNATURE: signature})
            if _SIGNATURE in part or "functionCall" in part
            else part
            for part in parts_of(message)
        ]
        said = [part for part in parts if signature or _is_content(part)]
        return message | {"parts": said or parts}

    def from_user(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def continued(self, token: str, asked: Json) -> Json:
        # The fields are in the SDK's order, on which the digest depends.
        body = self.request.body | {"continuationToken": token.replace("+", "-").replace("/", "_")}
        return body | {
            name: body.pop(name) for name in ("store", "generationConfig") if name in body
        }

    def read(self, data: Json) -> Chunk:
        usage, candidates = data.get("usageMetadata") or {}, data.get("candidates") or ()
        tier = usage.get("serviceTier") or _TRAFFIC_TYPES.get(usage.get("trafficType", ""))
        chunk = Chunk(usage=usage, version=data.get("modelVersion"), tier=tier)
        chunk.content, chunk.reasons = content, reasons = [], {}
        for position, candidate in enumerate(candidates):
            index, parts = candidate.get("index") or position, parts_of(candidate.get("content"))
            if said := [part for part in parts if _is_content(part)]:
                content.append(index)
            thinks = any(p.get("thought") and (p.get("text") or "inlineData" in p) for p in parts)
            chunk.has_thoughts |= thinks
            if (reason := candidate.get("finishReason")) or said or thinks:
                reasons[index] = reason and str(reason).upper().replace(
                    "FINISH_REASON_UNSPECIFIED", "STOP"
                )
            if grounding := candidate.get("groundingMetadata"):
                asked = ((kind, query) for kind in _QUERIES for query in grounding.get(kind) or ())
                chunk.queries = [*chunk.queries, *(f"{k} {q}" for k, q in asked if str(q).strip())]
            if not position:
                chunk.text = "".join(part.get("text") or "" for part in said)
                chunk.audio = next(
                    (p["inlineData"].get("data") for p in said if "inlineData" in p), None
                )
                chunk.token = candidate.get("continuationToken")
        if blocked := (data.get("promptFeedback") or {}).get("blockReason"):
            reasons[0] = reasons.get(0) or blocked
        return chunk

    def portable(self, data: Json) -> None:
        for candidate in data.get("candidates") or ():
            if candidate.get("content"):
                candidate["content"] = self.signed(candidate["content"], PLACEHOLDER)

    def unfinished(self, data: Json) -> Json | None:
        candidates = [
            changed(each, {"finishReason": None}) for each in data.get("candidates") or ()
        ]
        return data | {"candidates": candidates} if self.read(data).content else None


def turn_of(content: Json, signers: Mapping[str, str]) -> Turn:
    parts = parts_of(content)
    texts = tuple(_text(part) for part in parts if _is_text(part))
    others = [part for part in parts if not _is_text(part)]
    results = [part["functionResponse"] for part in parts if "functionResponse" in part]
    others += [part for result in results for part in parts_of(result)]
    media = list(map(_media, others))
    calls_tools = any("functionCall" in part for part in parts)
    signature = next((part[_SIGNATURE] for part in parts if part.get(_SIGNATURE)), None)
    has_more = any(texts) or calls_tools  # Gemini rejects a content with nothing in it.
    roles: dict[object, Role] = {"system": "system", "model": "model"}
    return Turn(
        roles.get(content.get("role"), "tool" if results else "user"),
        texts,
        sum(each.tokens if each else _size(part) for part, each in zip(others, media, strict=True)),
        media=tuple(each.key for each in media if each),
        calls_tools=calls_tools,
        signed=bool(signature),
        signed_at=signers.get(signature or ""),
        thought_tokens=sum(map(_size, filter(_is_unsigned_thought, parts))) if has_more else 0,
    )


def _is_content(part: Json) -> bool:
    return not part.get("thought") and any(part[name] for name in part.keys() - _NOT_CONTENT)


def _is_text(part: Json) -> bool:
    """A tool's result counts as text, so that it can be cut."""
    return "functionResponse" in part or (part.get("text") is not None and not part.get("thought"))


def _is_unsigned_thought(part: Json) -> bool:
    return bool(part.get("thought") and part.get("text") and not part.get(_SIGNATURE))


def _text(part: Json) -> str:
    if "functionResponse" not in part:
        return str(part["text"])
    response = part["functionResponse"].get("response") or {}
    return (
        response[key] if (key := _only_text(response)) else json.dumps(response, ensure_ascii=False)
    )


def _only_text(response: Json) -> str | None:
    """The key of a result that is one string, such as `{"result": "..."}`."""
    return next((k for k, v in response.items() if isinstance(v, str) and len(response) == 1), None)


def _with_text(part: Json, text: str) -> Json:
    """A part with this text instead, and without the signature of the old text."""
    if not (result := part.get("functionResponse")):
        return {"text": text}
    key = _only_text(result.get("response") or {}) or "output"
    return {"functionResponse": result | {"response": {key: text}}}


def _media(part: Json) -> Media | None:
    named = fields(part)
    if not (source := fields(named.get("inline_data") or named.get("file_data"))):
        return None
    video = fields(named.get("video_metadata"))
    return media_of(source.get("mime_type"), source.get("data"), source.get("file_uri"), video)


def _size(part: Json) -> int:
    """The estimated tokens of a thought, a tool call or code."""
    return estimate(part.get("text") or str(changed(part, {_SIGNATURE: None})))
