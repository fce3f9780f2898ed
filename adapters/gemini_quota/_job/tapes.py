"""Recording and playing back Gemini's replies, below the SDK's parsing.

At that level every framework's request is the same JSON, so one digest covers the prompt, the model
and all settings. A reply that is played back passes through the SDK and the framework like a new
one, which gives streams, tool calls and structured output no code of their own.
"""

import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from hashlib import blake2b
from typing import Any

from gemini_quota._sdk.stand_in import transport_of
from gemini_quota._sdk.transport import Transport, with_transport

_LISTS = {"requests": "embeddings", "instances": "predictions"}
"""For embeddings on the Gemini API and on Vertex: the list of texts, and that of their vectors."""


class Request:
    """The digests of a request. One for embeddings has a digest for each text."""

    def __init__(self, path: str, body: dict[str, Any]) -> None:
        texts = next((name for name in _LISTS if name in body), None)
        self._vectors = texts and _LISTS[texts]
        # The tier changes the price of an answer and not the answer.
        rest = {name: value for name, value in body.items() if name not in (texts, "serviceTier")}
        if "contents" in rest:
            rest["contents"] = [[turn.get("role"), *_parts(turn)] for turn in rest["contents"]]
        self.digests = [
            blake2b(json.dumps([path, rest, text]).encode(), digest_size=16).digest()
            for text in (body[texts] if texts else [None])
        ]

    def split(self, replies: list[str]) -> list[list[str]]:
        """Return the replies to store for each digest."""
        if not self._vectors:
            return [replies]
        vectors = (vector for reply in replies for vector in json.loads(reply)[self._vectors])
        return [[json.dumps(vector, separators=(",", ":"))] for vector in vectors]

    def join(self, stored: Sequence[list[str]]) -> list[str]:
        """Undo `split`."""
        if not self._vectors:
            return stored[0]
        return [f'{{"{self._vectors}": [{",".join(vector for (vector,) in stored)}]}}']


def _parts(turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Leave out the ids of tool calls, which a framework makes up anew in each run."""
    for part in turn.get("parts") or ():
        yield {
            name: value | {"id": None} if isinstance(value, dict) else value
            for name, value in part.items()
        }


class _Tape(Transport):
    """Takes the place of one attempt's transport, and replaces the four methods that send."""

    def around(self, client: Any) -> Any:
        self.client, self._real = client, transport_of(client)
        return with_transport(self)


class Recorder(_Tape):
    """Collects the replies to one attempt. The call uses `keep` if they become its answer."""

    def __init__(self, on_keep: Callable[[list[str], dict[str, Any]], None]) -> None:
        self._on_keep = on_keep
        self._replies: list[str] = []

    def keep(self, report: dict[str, Any]) -> None:
        self._on_keep(self._replies, report)

    def request(self, *request: Any) -> Any:
        return self._note(self._real.request(*request))

    async def async_request(self, *request: Any) -> Any:
        return self._note(await self._real.async_request(*request))

    def request_streamed(self, *request: Any) -> Iterator[Any]:
        with closing(self._real.request_streamed(*request)) as chunks:
            yield from map(self._note, chunks)

    async def async_request_streamed(self, *request: Any) -> AsyncIterator[Any]:
        return self._anote(await self._real.async_request_streamed(*request))

    async def _anote(self, chunks: Any) -> AsyncIterator[Any]:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield self._note(chunk)

    def _note(self, response: Any) -> Any:
        self._replies.append(response.body or "")
        return response


class Player(_Tape):
    """Sends nothing. It answers a request with the replies that `find` returns for it."""

    def __init__(self, find: Callable[[Request], list[str]]) -> None:
        self._find = find

    def keep(self, report: dict[str, Any]) -> None:
        """Its replies are in the file already."""

    def request(self, *request: Any) -> Any:
        return next(self.request_streamed(*request))

    async def async_request(self, *request: Any) -> Any:
        return self.request(*request)

    def request_streamed(self, _: str, path: str, body: Any, options: Any = None) -> Iterator[Any]:
        from google.genai.types import HttpResponse

        for reply in self._find(Request(path, self.final_body(path, body, options))):
            yield HttpResponse(headers={}, body=reply)

    async def async_request_streamed(self, *request: Any) -> AsyncIterator[Any]:
        async def chunks() -> AsyncIterator[Any]:
            for chunk in self.request_streamed(*request):
                yield chunk

        return chunks()
