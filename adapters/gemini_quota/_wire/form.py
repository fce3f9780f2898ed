"""What is common to Google's formats: a request's route, and how a plan is applied to it."""

import functools
import json
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from google.genai.types import Tool
from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call.plan import Plan
from gemini_quota._call.refit import SIGNATURES
from gemini_quota._sdk.request import Json, Reply, Request
from gemini_quota._sdk.tier import CAPACITY_HEADER, TIER_HEADER, header
from gemini_quota._shrink.tokens import estimate
from gemini_quota._values.price import Usage
from gemini_quota._values.prompt import TURNS_OMITTED, Cut, Turn
from gemini_quota._values.route import SEARCHING, TUNING, Route, Thinking

PLACEHOLDER = "skip_thought_signature_validator"
"""A thought signature that every endpoint accepts."""

REPORT_HEADER = "x-gemini-quota"

_SCHEMAS = ("response_schema", "response_json_schema")
_STRUCTURED_TYPES = ("application/json", "text/x.enum")
_BUILT_IN_TOOLS = Tool.model_fields.keys() - {"function_declarations"} | {"mcp_server"}


class Chunk(Struct):
    """What one reply, or one chunk of a stream, says."""

    text: str = ""
    content: Sequence[int] = ()
    """The candidates for which it has text, media or a tool call."""
    audio: str | None = None
    """The data of its first part that is not text, in base64."""
    has_thoughts: bool = False
    reasons: Mapping[int, str | None] = {}
    """Why each candidate ended, or `None` for one that is still being written."""
    token: str | None = None
    """With this, another request can go on from here."""
    usage: Json | None = None
    queries: Sequence[str] = ()
    """Those of Search or Maps that it names."""
    version: str | None = None
    tier: str | None = None
    refusal: Any = None
    """An error that it reports in the format's own way."""


class Form(ABC):
    """One model's request. `route` comes with what the model's name and its wrapper say."""

    usage_fields: ClassVar[tuple[tuple[str, ...], ...]]
    """Where a reply counts its input, output, cached input, and what its tools have read."""
    details_fields: ClassVar[tuple[tuple[str, ...], ...]]
    """Where it divides its input, output and cached input by modality."""
    restarts = False
    """A fallback may begin a long answer afresh. The SDK must then see no part until the last."""

    def __init__(self, request: Request, route: Route, signers: Mapping[str, str]) -> None:
        self.request, self.signers = request, signers
        self.settings = settings = self.read_settings()
        self.messages = self.read_messages()
        self._tier = route.tier
        tier = route.tier or _word(settings.get("service_tier"))
        if request.project.vertex:
            tier = tier or header(request.headers, TIER_HEADER)
        self.check_tier(route)
        thinking = fields(settings.get("thinking_config"))
        tools = list(map(fields, settings.get("tools", ())))
        self.route = replace(
            route,
            tier=None if tier in ("standard", "unspecified") else tier,
            dedicated=header(request.headers, CAPACITY_HEADER) == "dedicated",
            # The Interactions API names a tool in `type`.
            tools=frozenset(_BUILT_IN_TOOLS & {n for t in tools for n in (*t, t.get("type"))}),
            thinking=Thinking.of(thinking.get("thinking_level"), thinking.get("thinking_budget")),
            shows_thoughts=bool(thinking.get("include_thoughts")),
            max_output=int(settings.get("max_output_tokens", 0)) or None,
            timeout=(request.timeout if route.timeout is None else route.timeout) or None,
            cache=settings.get("cached_content"),
            tuning=tuple((name, _word(settings[name])) for name in TUNING if name in settings),
            turns=tuple(map(self.turn, self.messages)),
        )

    def check_tier(self, route: Route) -> None:
        if route.tier == "batch" and (route.project.vertex or self.request.api == "interactions"):
            where = "on Vertex AI" if route.project.vertex else "with the Interactions API"
            raise ValueError(
                f"{route.name}@batch cannot be used {where}. The @batch tier is the Gemini "
                "Developer API's Batch API, for generated content and embeddings. "
                f'Write "{route.name}" instead.'
            )

    def demands(self) -> Json:
        """The fields of a `CallSpec` that the request decides."""
        settings = self.settings
        modalities = set(map(_word, settings.get("response_modalities", ())))
        calling = fields(fields(settings.get("tool_config")).get("function_calling_config"))
        declared = [settings[name] for name in ("tools", *_SCHEMAS) if name in settings]
        return {
            "candidates": int(settings.get("candidate_count") or 1),
            "declarations": estimate(json.dumps(declared, ensure_ascii=False)) if declared else 0,
            "modalities": frozenset(
                modalities - {"text", "modality_unspecified"}
                | ({"audio"} if "speech_config" in settings else set())
            ),
            "structured": any(name in settings for name in _SCHEMAS)
            or settings.get("response_mime_type") in _STRUCTURED_TYPES
            or _word(calling.get("mode")) == "any",
            "outline": _outline(self.request.body, depth=2),
        }

    def fitted(self, plan: Plan) -> Request:
        """The request that carries out a plan."""
        request, changes = self.request, dict[str, Any].fromkeys(plan.left_out)
        if plan.max_output:
            changes["max_output_tokens"] = plan.max_output
        is_rewritten = plan.cut or plan.resign or SIGNATURES[0] in changes
        messages = self._rewritten(plan) if is_rewritten else None
        body, headers = self.body_with(changes, plan.thinking, messages), request.headers
        # A tier in the model's name wins, so each entry of a chain keeps its own.
        if tier := self._tier or self.route.tier:
            field = "service_tier" if request.api == "interactions" else "serviceTier"
            if request.project.vertex:
                headers = {k: v for k, v in headers.items() if k.lower() != TIER_HEADER.lower()}
                headers[TIER_HEADER], tier = tier, None
            body = changed(body, {field: None if tier == "batch" else tier})
        return replace(request, body=body, headers=headers, timeout=plan.timeout)

    def _rewritten(self, plan: Plan) -> list[Any]:
        """The messages with the plan's cut and signatures. Where some are dropped, one says so."""
        cut, result = plan.cut or Cut(frozenset(), {}, 0, 0), []
        texts: defaultdict[int, dict[int, str]] = defaultdict(dict)
        for (at, nth), text in cut.texts.items():
            texts[at][nth] = text
        for at, message in enumerate(self.messages):
            if at not in cut.dropped:
                message = self.cut(message, texts[at], without_thoughts=at in cut.thoughts)
                if SIGNATURES[0] in plan.left_out:
                    message = self.signed(message, None)
                elif at in plan.resign:
                    message = self.signed(message, PLACEHOLDER)
                result.append(message)
            elif at - 1 not in cut.dropped:
                result.append(self.from_user(TURNS_OMITTED))
        return result

    def usage(self, stated: Json) -> Usage:
        """What Google bills for the request. Figures that cannot be read count as not stated."""
        with suppress(TypeError, ValueError, AttributeError, OverflowError):
            totals = (sum(int(stated.get(n, 0)) for n in names) for names in self.usage_fields)
            inputs, outputs, cached = (_by_modality(stated, each) for each in self.details_fields)
            parts = {
                "input_audio_tokens": inputs["audio"],
                "input_image_tokens": inputs["image"] + inputs["document"],  # A page is an image.
                "input_video_tokens": inputs["video"],
                "cached_audio_tokens": cached["audio"],
                "output_image_tokens": outputs["image"],
                "output_video_tokens": outputs["video"],
                "queries": sum(
                    int(tool.get("count") or 0)
                    for tool in stated.get("grounding_tool_count", ())
                    if tool.get("type") in SEARCHING
                ),
            }
            return Usage(*totals, **parts)
        return Usage()

    def with_report(self, reply: Reply, report: Json) -> Reply:
        """Most of the SDK's types take no extra field, but all keep the headers."""
        return Reply(reply.body, {**reply.headers, REPORT_HEADER: json.dumps(report)})

    def decode(self, body: str) -> Any:
        return json.loads(body)

    def unable(self, routes: Sequence[Route]) -> Sequence[int]:
        """The models that cannot go on from a token or a conversation that the request names."""
        return ()

    @abstractmethod
    def read_settings(self) -> Json:
        """The request's settings, under the names of `GenerateContentConfig`."""

    @abstractmethod
    def read_messages(self) -> list[Any]: ...

    @abstractmethod
    def turn(self, message: Any) -> Turn: ...

    @abstractmethod
    def read(self, data: Json) -> Chunk: ...

    # A format for generation also has these. None of them changes its argument, except `portable`.

    def body_with(self, changes: Json, thinking: Thinking | None, messages: Any) -> Json:
        """The body with other settings, where `None` removes one, and perhaps other messages."""
        return self.request.body

    def cut(self, message: Any, texts: Mapping[int, str], *, without_thoughts: bool) -> Any:
        raise NotImplementedError

    def signed(self, message: Any, signature: str | None) -> Any:
        """The message with this signature in the place of its own, or with no thoughts at all."""
        raise NotImplementedError

    def from_user(self, text: str) -> Any:
        raise NotImplementedError

    def continued(self, token: str, asked: Json) -> Json:
        """The body that asks for the next part. `asked` is the SDK's body for the first model."""
        raise NotImplementedError

    def portable(self, data: Json) -> None:  # noqa: B027
        """Put the placeholder in the place of a reply's signatures."""

    def unfinished(self, data: Json) -> Json | None:
        """What may be passed on of a last chunk, if an error is to follow it."""
        return None


def fields(value: Any) -> Json:
    """An object's fields under their names in snake case. The SDK sends some in either case."""
    if not isinstance(value, dict):
        return {}
    return {_snake_case(name): member for name, member in value.items() if member is not None}


def changed(value: Json | None, changes: Json) -> Json:
    """A copy with these fields in the place of its own, in whichever case. `None` removes one."""
    names = set(map(_snake_case, changes))
    kept = {key: each for key, each in (value or {}).items() if _snake_case(key) not in names}
    return kept | {name: each for name, each in changes.items() if each is not None}


def _word(value: object) -> str | None:
    return None if value is None else str(getattr(value, "value", value)).lower()


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _outline(value: object, depth: int) -> frozenset[Hashable]:
    return frozenset(
        (name, each if isinstance(each, int) else depth and _outline(each, depth - 1))
        for name, each in (value.items() if isinstance(value, dict) else ())
    )


def _by_modality(stated: Json, names: Sequence[str]) -> Mapping[str | None, int]:
    tokens = defaultdict[str | None, int](int)
    for each in (each for name in names for each in stated.get(name, ())):
        tokens[_word(each.get("modality"))] += int(each.get("tokenCount", each.get("tokens", 0)))
    return tokens
