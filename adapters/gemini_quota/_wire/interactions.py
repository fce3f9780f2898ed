"""The format of the Interactions API."""

import json
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._classify import classify
from gemini_quota._sdk.request import Json, Reply
from gemini_quota._sdk.seam import CONTINUES_INTERACTIONS
from gemini_quota._shrink.media import media_of
from gemini_quota._shrink.tokens import estimate
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.events import REPORT_KEY
from gemini_quota._values.prompt import Role, Turn
from gemini_quota._values.route import Route, Thinking
from gemini_quota._wire.form import PLACEHOLDER, Chunk, Form, changed

Steps = list[Json]

_MEDIA = ("image", "audio", "video", "document")
_REASONS = {
    "completed": "STOP",
    "requires_action": "STOP",
    "incomplete": "MAX_TOKENS",
    "requires_continuation": "CONTINUATION",
    **{status: status.upper() for status in ("failed", "cancelled", "budget_exceeded")},
}
_MOST_REMEMBERED = 20_000
"""This bounds the memory for origins to a few megabytes."""


class Origin(NamedTuple):
    """Where an interaction or a continuation token is from."""

    route: Route
    tokens: int
    """The size of the conversation so far, which a follow-up is billed for again."""


_origins: OrderedDict[int, Origin] = OrderedDict()


def origin_of(handle: str | None) -> Origin | None:
    return _origins.get(hash(handle)) if handle else None


class Interactions(Form):
    """A message is a run of steps with the same role. An empty one stands for what is stored."""

    usage_fields = (
        ("total_input_tokens",),
        ("total_output_tokens", "total_thought_tokens"),
        ("total_cached_tokens",),
        ("total_tool_use_tokens",),
    )
    details_fields = (
        ("input_tokens_by_modality", "tool_use_tokens_by_modality"),
        ("output_tokens_by_modality",),
        ("cached_tokens_by_modality",),
    )

    def read_settings(self) -> Json:
        body = changed(None, self.request.body)
        self._token, self._previous = map(
            body.get, ("continuation_token", "previous_interaction_id")
        )
        self._origin = origin_of(self._token) or origin_of(self._previous)
        self._is_background = bool(body.get("background") or "agent" in body)
        settings, formats = body.get("generation_config", {}), body.get("response_format", [])
        formats = formats if isinstance(formats, list) else [formats]
        media = [each["type"] for each in formats if each.get("type") in _MEDIA]
        choice = settings.get("tool_choice")
        mode = choice.get("allowed_tools", {}).get("mode") if isinstance(choice, dict) else choice
        plain = all(
            each.get("type") in ("text", *media) and "schema" not in each for each in formats
        )
        mime_types = (each.get("mime_type") for each in formats if each.get("type") == "text")
        translated = {
            "thinking_config": {
                "thinking_level": settings.get("thinking_level"),
                "include_thoughts": settings.get("thinking_summaries") == "auto",
            },
            "tool_config": {"function_calling_config": {"mode": mode}},
            "response_modalities": [*body.get("response_modalities", ()), *media],
            "response_mime_type": next(mime_types, body.get("response_mime_type")),
            "response_json_schema": None if plain else formats,
        }
        return changed(body | settings, translated)

    def demands(self) -> Json:
        return super().demands() | {
            "repeatable": not self._is_background,
            "shrinkable": not (self._is_background or self._token),
            "continues": bool(self._token or (self._previous and not self._origin)),
        }

    def unable(self, routes: Sequence[Route]) -> Sequence[int]:
        """A conversation belongs to one project, and a token to one of its models."""
        if "agent" in self.request.body:
            return range(1, len(routes))
        if not (self._token or self._previous):
            return ()

        def place(route: Route) -> object:
            return route.project, self._token and route.name

        places = list(map(place, routes))
        own = place(self._origin.route) if self._origin else None
        return [
            at for at, each in enumerate(places) if each != (own if own in places else places[0])
        ]

    def read_messages(self) -> list[Steps]:
        given = self.request.body.get("input", [])
        items = given if isinstance(given, list) else [given]
        if all(isinstance(item, str) or item.get("type") in ("text", *_MEDIA) for item in items):
            items = self.from_user(*items)
        return [[], *(list(steps) for _, steps in groupby(items, _role))]

    def turn(self, message: Steps) -> Turn:
        if not message:  # The system instruction and the stored conversation are never cut.
            system = estimate(str(self.request.body.get("system_instruction", "")))
            return Turn("system", (), system + (self._origin.tokens if self._origin else 0))
        texts, media, other_tokens = [], [], 0
        for block in (block for step in message for block in _blocks(step)):
            if name := _text_field(block):
                texts.append(block[name])
            elif block.get("type") in _MEDIA:
                mime_type = block.get("mime_type", block["type"])
                media.append(media_of(mime_type, block.get("data"), block.get("uri"), {}))
            else:
                other_tokens += estimate(json.dumps(block | {"signature": ""}, ensure_ascii=False))
        signature = next((step["signature"] for step in message if step.get("signature")), "")
        return Turn(
            _role(message[0]),
            tuple(texts),
            other_tokens + sum(part.tokens for part in media),
            media=tuple(part.key for part in media),
            calls_tools=any(step.get("type") == "function_call" for step in message),
            signed=bool(signature),
            signed_at=self.signers.get(signature.replace("+", "-").replace("/", "_")),
        )

    def body_with(
        self, changes: Json, thinking: Thinking | None, messages: list[Steps] | None
    ) -> Json:
        body = dict(self.request.body)
        if thinking:
            # This API has no thinking budget, and the guard sets one only to lower thinking.
            level = thinking.level or (None if thinking.budget is None else "low")
            changes = changes | {"thinking_level": level}
        if "include_thoughts" in changes:
            changes = changes | {"thinking_summaries": None}
        if changes:
            settings = changed(body.get("generation_config"), changes)
            body = changed(body, {"generation_config": settings or None})
        if messages is not None and "input" in body:
            body["input"] = [step for steps in messages for step in steps]
        return body | {"agent" if "agent" in body else "model": self.route.model}

    def cut(self, message: Steps, texts: Mapping[int, str], *, without_thoughts: bool) -> Steps:
        steps = deepcopy(message)
        blocks = (block for step in steps for block in _blocks(step))
        places = [(block, name) for block in blocks if (name := _text_field(block))]
        for nth, text in texts.items():
            block, name = places[nth]
            block[name] = text
        return steps

    def signed(self, message: Steps, signature: str | None) -> Steps:
        steps = [step for step in message if signature or step.get("type") != "thought"]
        if signature and self.turn(steps).calls_tools and not self.turn(steps).signed:
            return [{"type": "thought", "signature": signature}, *steps]
        return [changed(s, {"signature": signature}) if s.get("signature") else s for s in steps]

    def from_user(self, *items: str | Json) -> Steps:
        blocks = [
            {"type": "text", "text": item} if isinstance(item, str) else item for item in items
        ]
        return [{"type": "user_input", "content": blocks}]

    def continued(self, token: str, asked: Json) -> Json:
        taken = {
            name: asked.get(name) for name in ("continuation_token", "previous_interaction_id")
        }
        return changed(self.request.body, taken | ({} if "input" in asked else {"input": None}))

    def read(self, data: Json) -> Chunk:
        event, whole = data.get("event_type"), data.get("interaction") or data
        chunk = Chunk(
            token=whole.get("continuation_token") if CONTINUES_INTERACTIONS else None,
            usage=whole.get("usage"),
            version=whole.get("model"),
            tier=whole.get("service_tier"),
        )
        self._remember(whole.get("id"), chunk)
        if event in (None, "interaction.completed"):
            steps = [
                s for s in whole.get("steps") or () if s["type"] not in ("user_input", "thought")
            ]
            blocks = [block for step in steps for block in step.get("content") or ()]
            has_content = bool(blocks) or any(step["type"] != "model_output" for step in steps)
            if not event:  # In a stream, the deltas have brought the text.
                chunk.text = "".join(block.get("text") or "" for block in blocks)
                chunk.audio = next(filter(None, (block.get("data") for block in blocks)), None)
            # Any other status says that the work goes on.
            reason = _REASONS.get(whole.get("status", ""))
            for error in (whole.get("errors") or ())[:1] if reason == "FAILED" else ():
                # An answer that was stopped, as for safety, is no refusal.
                if classify({"error": error}).kind not in (Kind.OTHER, Kind.BAD_REQUEST):
                    chunk.refusal = None if self._is_background else {"error": error}
                reason = str(error.get("code")).upper()
            chunk.reasons, has_content = {0: reason or "STOP"}, has_content or not reason
        else:
            delta, step = data.get("delta") or {}, data.get("step") or {}
            kind = delta.get("type", "")
            chunk.text = delta.get("text", "") if kind == "text" else ""
            chunk.audio = delta.get("data")
            chunk.has_thoughts = kind == "thought_summary"
            has_content = bool(kind) and not kind.startswith("thought")
            has_content |= step.get("type") == "function_call"
        # Neither is empty: background work has given its id, and a later part follows content.
        if has_content or self._is_background or (self._token and chunk.reasons):
            chunk.content = (0,)
        return chunk

    def _remember(self, id: str | None, chunk: Chunk) -> None:
        for handle in filter(None, (id, chunk.token)):
            usage, route = self.usage(chunk.usage or {}), replace(self.route, turns=None)
            _origins[hash(handle)] = Origin(route, usage.input_tokens + usage.output_tokens)
            if len(_origins) > _MOST_REMEMBERED:
                with suppress(KeyError):
                    _origins.popitem(last=False)

    def with_report(self, reply: Reply, report: Json) -> Reply:
        data = json.loads(reply.body or "{}")
        for holder in (data, data.get("interaction", data)):
            holder[REPORT_KEY] = report
        return Reply(json.dumps(data), reply.headers)

    def unfinished(self, data: Json) -> Json | None:
        return None if self.read(data).reasons else data

    def portable(self, data: Json) -> None:
        steps = (data.get("interaction") or data).get("steps") or ()
        for part in (data.get("step"), data.get("delta"), *steps):
            if part and part.get("signature"):
                part["signature"] = PLACEHOLDER


def _role(step: Json) -> Role:
    roles: dict[object, Role] = {"user_input": "user", "function_result": "tool"}
    return roles.get(step.get("type"), "model")


def _blocks(step: Json) -> Steps:
    """The blocks of a message or of a tool's result. Any other step is one block itself."""
    listed = step.get("content", step.get("result"))
    return listed if isinstance(listed, list) else [step]


def _text_field(block: Json) -> str | None:
    """The field that holds a block's plain text, if it has any."""
    return next((name for name in ("text", "result") if isinstance(block.get(name), str)), None)
