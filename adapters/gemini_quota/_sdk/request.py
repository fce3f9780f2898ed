"""A request and its replies, below the SDK's parsing, where every framework's are the same JSON."""

import json
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from gemini_quota._values.route import Project

Json = dict[str, Any]

_LISTS = ("requests", "instances")
"""Where a request for embeddings has its texts, on the Gemini API and on Vertex."""


class Reply(NamedTuple):
    """A whole reply, or one chunk of a stream."""

    body: str
    headers: Mapping[str, str]


class Sender(Protocol):
    """Sends a request exactly once, and yields its reply or its chunks."""

    def open(self, request: "Request") -> Generator[Reply, None, None]: ...

    def aopen(self, request: "Request") -> AsyncGenerator[Reply, None]: ...


class Request(Struct, frozen=True, kw_only=True):
    api: Literal["generate_content", "interactions", "embeddings"]
    client: Any
    project: Project
    path: str
    body: Json
    headers: Mapping[str, str] = {}
    timeout: float | None = None
    """How many seconds it may be silent."""
    streams: bool = False
    continues: bool = False
    """The SDK will ask for the rest of an answer that comes in parts."""
    http: Sender
    arguments: Json = {}
    """What the SDK built it from."""
    rebuild: Callable[..., "Request"]
    """Takes a client, a model's name and any other `arguments`, and builds the request for them."""

    def __repr__(self) -> str:
        """Its headers hold the key and its body the prompt, so a traceback must show neither."""
        return f"<Request {self.path}>"

    @property
    def list_name(self) -> str | None:
        return next((name for name in _LISTS if name in self.body), None)

    @property
    def contents(self) -> list[Json]:
        """`extra_body` can put anything in their place, which is for Gemini to refuse."""
        return given if isinstance(given := self.body.get("contents"), list) else []

    @property
    def rows(self) -> list[Json]:
        """Each text to embed, or else the whole request."""
        return self.body[name] if (name := self.list_name) else [self.body]

    @property
    def digests(self) -> list[bytes]:
        """For each row, a digest of all that decides its answer. Users' files hold these."""
        texts = self.list_name
        # The tier changes the price of an answer and not the answer.
        rest = {key: value for key, value in self.body.items() if key not in (texts, "serviceTier")}
        if self.contents:
            rest["contents"] = [[turn.get("role"), *_without_ids(turn)] for turn in self.contents]
        return [
            blake2b(json.dumps([self.path, rest, text]).encode(), digest_size=16).digest()
            for text in (self.body[texts] if texts else [None])
        ]


def parts_of(content: Json | None) -> list[Json]:
    """Gemini also takes one part in the place of a list."""
    parts = (content and content.get("parts")) or []
    return parts if isinstance(parts, list) else [parts]


def _without_ids(turn: Json) -> list[Json]:
    """Leave out the ids of tool calls, which a framework makes up anew in each run."""
    return [
        {key: value | {"id": None} if isinstance(value, dict) else value for key, value in items}
        for items in map(dict.items, parts_of(turn))
    ]
