"""The record of one request, and how it is read off the wire."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qs, unquote

from gemini_quota._values.diagnosis import Kind

Json = dict[str, Any]

GENERATING = frozenset({"generateContent", "streamGenerateContent", "interactions", "completions"})
EMBEDDING = frozenset({"batchEmbedContents", "embedContent", "predict"})
METERED = GENERATING | EMBEDDING

_TIER_HEADER = "x-vertex-ai-llm-shared-request-type"
_MODEL_PATH = re.compile(r"/models/(?P<model>[^/:]+)(?::(?P<method>\w+))?$")
_PROJECT_PATH = re.compile(r"/projects/([^/]+)/")


@dataclass(slots=True, kw_only=True)
class Request:
    """A request that the simulator received, and its outcome."""

    time: float
    """When it arrived on the simulator's clock, in seconds since the epoch."""
    model: str
    method: str
    """The URL's last word, such as `generateContent`, or `get` for a model's details."""
    path: str = field(repr=False)
    body: Json = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """The headers' names are in lower case."""
    key: str = field(repr=False)
    """The API key or bearer token."""
    texts: list[str] = field(default_factory=list, repr=False)
    """The prompt's texts, system instruction and tool results included; or the texts to embed."""
    input_tokens: int = 0
    output_tokens: int = 0
    """These include thinking and images."""
    cached_tokens: int = 0
    """The part of `input_tokens` that came from a cache."""
    media_tokens: Counter[str] = field(default_factory=Counter, repr=False)
    """The part of `input_tokens` that is "image", "document", "audio" or "video"."""
    cached_media_tokens: Counter[str] = field(default_factory=Counter, repr=False)
    """The part of `media_tokens` that came from a cache."""
    image_tokens: int = field(default=0, repr=False)
    """The part of `output_tokens` that is images."""
    tool_tokens: int = field(default=0, repr=False)
    """What built-in tools read. It is not a part of `input_tokens`."""
    queries: int = field(default=0, repr=False)
    """The queries that Search made, or Maps if `maps` is set."""
    maps: bool = field(default=False, repr=False)
    cost: float = 0.0
    """Dollars. An answer is billed whole even if its client gives up, and a stream that breaks is
    billed for what it sent. A request that got nothing is free."""
    version: str = ""
    """The model behind the name asked for."""
    served_tier: str = "standard"
    """The tier that answered. It is "standard" if priority overflowed, or if the request named
    its `tier` in a way that this endpoint ignores."""
    status: int | None = None
    """The HTTP status. It is `None` until it is decided, and for a dropped connection."""
    kind: Kind | None = None
    """The error's kind. An answer has none, and neither has a body scripted verbatim."""
    refused: bool = False
    """Whether it ended in an error, even one inside an HTTP 200."""
    hung: bool = False
    """Whether its answer never began, or never ended."""

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    @property
    def vertex(self) -> bool:
        return self.path.startswith("/v1beta1/") or any(
            segment in self.path for segment in ("/projects/", "/publishers/")
        )

    @property
    def project(self) -> str:
        """The owner of the quota that it uses: its Vertex project, or else its key."""
        named = _PROJECT_PATH.search(self.path)
        return named[1] if named else self.key

    @property
    def tier(self) -> str:
        header = self.headers.get(_TIER_HEADER)
        tier = str(header or member(self.body, "service_tier", "standard")).lower()
        return "standard" if tier == "unspecified" else tier

    @property
    def stream(self) -> bool:
        return self.method == "streamGenerateContent" or self.body.get("stream") is True


def read_request(
    verb: str, target: str, headers: Mapping[str, str], content: bytes, time: float
) -> Request:
    path, _, query = target.partition("?")
    path = unquote(path)
    body = _json_object(content)
    if named := _MODEL_PATH.search(path):
        model, method = named["model"], named["method"] or verb.lower()
    else:
        model = model_name(str(body.get("model") or body.get("agent", "")))
        method = path.rpartition("/")[2]
    key = (
        headers.get("x-goog-api-key")
        or parse_qs(query).get("key", [""])[0]
        or headers.get("authorization", "").removeprefix("Bearer ")
    )
    return Request(
        time=time, model=model, method=method, path=path, body=body, headers=headers, key=key
    )


def heeded_tier(request: Request) -> str:
    """The tier that Google sees. Vertex reads only the header, the developer API only the body."""
    header, field = request.headers.get(_TIER_HEADER), member(request.body, "service_tier")
    tier = str(header if request.vertex else field).lower()
    return tier if tier in ("flex", "priority") else "standard"


def model_name(resource: str) -> str:
    return resource.rpartition("/")[2]


def member(message: Json, name: str, default: Any = None) -> Any:
    """A field by its snake_case name. The API takes camelCase too, and the SDK mixes the two."""
    value = message.get(name)
    if value is None:
        first, *rest = name.split("_")
        value = message.get(first + "".join(map(str.title, rest)))
    return default if value is None else value


def _json_object(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}
