"""`embed_content`, in as many requests as the limits call for. No text is ever cut."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import msgspec
from google.genai.types import EmbedContentResponse
from pydantic import BaseModel

from gemini_quota._batch.together import blocking, together
from gemini_quota._call.blocks import scopes_of
from gemini_quota._call.effects import Steps
from gemini_quota._call.rejections import Divide
from gemini_quota._sdk import seam
from gemini_quota._sdk.request import Reply, Request
from gemini_quota._values.error import QuotaError
from gemini_quota._wire.answer import Answer
from gemini_quota._wire.invocation import Invocation

MOST_TEXTS = 100
"""Google's limit for one request."""

_ONE_AT_A_TIME = "only supports one content at a time"
"""With these words the SDK itself refuses a list, for some of Vertex's models."""

_VALUES = re.compile(r'"values"\s*:\s*(\[[^\]]*\])')


class _Vectors(Answer):
    """Keeps a reply's numbers from the SDK, which is several times slower at reading them."""

    def _whole(self, request: Request, *, in_task: bool) -> Steps[Reply]:
        reply = yield from super()._whole(request, in_task=in_task)
        pieces = _VALUES.split(reply.body)
        self._vectors = [msgspec.json.decode(each, type=list[float]) for each in pieces[1::2]]
        return Reply('"values": []'.join(pieces[::2]), reply.headers)

    def put_into(self, response: Any) -> Any:
        for embedding, values in zip(response.embeddings, self._vectors, strict=True):
            embedding.values = values
        return response


class Texts:
    def __init__(self, invocation: Invocation, contents: Any, config: Any) -> None:
        self._invocation, self._model, self._config = invocation, invocation.models[0], config
        self._contents = seam.contents_to_embed(
            self._model.client, self._model.route.model, contents
        )
        self._batches = _divided(range(len(self._contents)), MOST_TEXTS)
        # On the batch tier all batches go at once, since one after another would be a job each.
        self._go_together = self._model.route.tier == "batch" and len(self._batches) > 1
        self._done: dict[int, Any] = {}
        """The responses by the position of their first text, in the order of their arrival."""

    def embed(self) -> EmbedContentResponse:
        if self._go_together:
            return blocking(self.aembed(), scopes_of(self._invocation.blocks))
        with self._whole():
            for batch in _taken_from(left := deque(self._batches)):
                with self._embedding(batch, left):
                    answer, response = self._send(batch, is_async=False)
                    self._done[batch.start] = answer.put_into(response)
        return self._response()

    async def aembed(self) -> EmbedContentResponse:
        async def work(*batches: range) -> None:
            for batch in _taken_from(left := deque(batches)):
                with self._embedding(batch, left):
                    answer, response = self._send(batch, is_async=True)
                    self._done[batch.start] = answer.put_into(await response)

        with self._whole():
            if self._go_together:
                await together(lambda at: work(self._batches[at]), len(self._batches))
            else:
                await work(*self._batches)
        return self._response()

    def _send(self, batch: range, *, is_async: bool) -> tuple[_Vectors, Any]:
        answer = _Vectors(self._invocation)
        models = seam.models_for(self._model.client, answer, is_async=is_async)
        contents = self._contents[batch.start : batch.stop]
        return answer, models.embed_content(
            model=self._model.route.model, contents=contents, config=self._config
        )

    @contextmanager
    def _embedding(self, batch: range, left: deque[range]) -> Iterator[None]:
        try:
            yield
        except Divide as divide:
            rest = _divided(batch[divide.first :], divide.rest or len(batch))
            left.extendleft(reversed([batch[: divide.first], *rest]))
        except ValueError as error:
            if _ONE_AT_A_TIME not in str(error) or len(batch) == 1:
                raise
            left.extendleft(reversed(_divided(batch, 1)))
        else:
            self._invocation.embedded(len(batch))

    @contextmanager
    def _whole(self) -> Iterator[None]:
        """Add the leading vectors to those of the invocation, which are an error's `partial`."""
        vectors = self._invocation.vectors
        try:
            yield
        finally:
            if isinstance(failure := self._invocation.failure, QuotaError):
                failure.partial = vectors
            before = len(vectors)
            while response := self._done.get(len(vectors) - before):
                vectors += [embedding.values for embedding in response.embeddings]

    def _response(self) -> EmbedContentResponse:
        """One response for all the batches. The latest has the whole report in its headers."""
        *_, latest = self._done.values()
        whole: EmbedContentResponse = reduce(_added, (self._done[at] for at in sorted(self._done)))
        whole.sdk_http_response = latest.sdk_http_response
        return whole


def _divided(texts: range, most: int) -> list[range]:
    return [texts[start : start + most] for start in range(0, len(texts), most)]


def _taken_from(batches: deque[range]) -> Iterator[range]:
    while batches:
        yield batches.popleft()


def _added(one: Any, other: Any) -> Any:
    """Joins two responses, or two values of a field: counts add up, and lists follow each other."""
    if isinstance(one, BaseModel) and other:
        return one.model_copy(
            update={name: _added(each, getattr(other, name)) for name, each in one}
        )
    if other and isinstance(one, list):
        one.extend(other)
    return one + other if other and type(one) is int else one or other
