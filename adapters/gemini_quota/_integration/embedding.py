"""Embedding, batch by batch. The model is never switched and no text is ever cut."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate, takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from gemini_quota._batch.together import blocking, together
from gemini_quota._call.exchange import Attempt, Reading, Unary
from gemini_quota._call.rejections import Divide
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._integration.tap import transported
from gemini_quota._job.replay import arun, run
from gemini_quota._sdk.config import one_request
from gemini_quota._sdk.stand_in import original_of, transport_of
from gemini_quota._sdk.transport import Transport, with_transport
from gemini_quota._sdk.usage import embedding_usage
from gemini_quota._shrink.tokens import size
from gemini_quota._values.error import QuotaError
from gemini_quota._values.price import Usage
from gemini_quota._values.prompt import Turn
from gemini_quota._values.route import Route

Vectors = list[list[float]]

MOST_TEXTS = 100
"""Google's limit for one request."""


class Embedded(Struct, frozen=True):
    """The answer to one batch."""

    vectors: Vectors
    usage: Usage
    answer: Any
    """As the framework gave it."""


class _Metered(Transport):
    """Sends an attempt's request once and with its timeout, and reads the reply's usage."""

    def __init__(self, client: Any, attempt: Attempt) -> None:
        super().__init__(transported(original_of(client), attempt))
        self._real, self._timeout = transport_of(self.client), attempt.timeout
        self.answered = False
        self.usage = Usage()

    def request(self, method: str, path: str, body: Any, options: Any = None) -> Any:
        return self._note(self._real.request(method, path, body, self._once(options)))

    async def async_request(self, method: str, path: str, body: Any, options: Any = None) -> Any:
        return self._note(await self._real.async_request(method, path, body, self._once(options)))

    def _once(self, options: Any) -> dict[str, Any]:
        return one_request(self.client, {"http_options": options}, self._timeout)

    def _note(self, response: Any) -> Any:
        self.answered = True
        with suppress(ValueError):  # A body that cannot be read is billed by the estimate.
            self.usage += embedding_usage(response.body or "")
        return response


class EmbeddingExchange(Unary[Embedded], ABC):
    """One request for `texts`. A reply without a sound vector for each counts as empty."""

    shrinkable = generates = False
    replayable = True

    def __init__(self, client: Any, route: Route, texts: Sequence[str]) -> None:
        self.routes = (route,)
        self.turns = (Turn("user", tuple(texts)),)
        self.requests = len(texts)  # Gemini counts each text of a batch as a request.
        self._client, self._attempts = client, 0
        self._faulty: list[tuple[Exception, Usage]] = []

    @abstractmethod
    def embed(self, client: Any) -> Any:
        """Have the framework embed the texts through this client."""

    @abstractmethod
    async def aembed(self, client: Any) -> Any: ...

    def vectors_in(self, answer: Any) -> Vectors:
        return list(answer)

    def send(self, attempt: Attempt) -> Embedded:
        with self._sending(attempt) as transport:
            return self._checked(self.embed(with_transport(transport)), transport.usage)

    async def asend(self, attempt: Attempt) -> Embedded:
        with self._sending(attempt) as transport:
            return self._checked(await self.aembed(with_transport(transport)), transport.usage)

    def read(self, answer: Embedded) -> Reading:
        return Reading(has_content=True, finished=True, usage=self._with_media(answer.usage))

    def read_error(self, error: Exception) -> Reading | None:
        for each, usage in self._faulty:
            if each is error:
                return Reading(finished=True, fault="empty", usage=self._with_media(usage))
        return None

    @contextmanager
    def _sending(self, attempt: Attempt) -> Iterator[_Metered]:
        """Any error after a 200 means that its body was faulty."""
        transport = _Metered(self._client, attempt)
        self._attempts += 1
        try:
            yield transport
        except Exception as cause:
            if not transport.answered:
                raise
            error = self.error(
                f"{self.routes[0].name} answered without a sound vector for each of "
                f"{self.requests} texts. The vectors of the texts before them are in .partial.",
                attempts=self._attempts,
            )
            self._faulty.append((error, transport.usage))
            raise error from cause

    def _checked(self, answer: Any, usage: Usage) -> Embedded:
        vectors = self.vectors_in(answer)
        if len(vectors) != self.requests:
            raise ValueError(f"Gemini returned {len(vectors)} vectors for {self.requests} texts.")
        if not all(vector and 0 < math.hypot(*vector) < math.inf for vector in vectors):
            raise ValueError("Gemini returned a vector that is empty, all zeros or not finite.")
        if len(set(map(len, vectors))) > 1:
            raise ValueError("Gemini returned vectors of different lengths.")
        return Embedded(vectors, usage, answer)

    def _with_media(self, usage: Usage) -> Usage:
        """Where a reply states only a total, the part that text cannot explain is the media's."""
        guessed = astuple(self.media)
        if not any(guessed) or usage != Usage(usage.input_tokens):
            return usage
        share = max(0, usage.input_tokens - size(self.turns[:1])) / sum(guessed)
        return usage + Usage(*(round(tokens * share) for tokens in guessed))


class _Job:
    """The batches that are still to be embedded, and the vectors so far."""

    def __init__(self, sizes: Iterable[int], on_progress: Callable[[int], object]) -> None:
        self.vectors: Vectors = []
        self._sizes = deque(sizes)
        self._on_progress = on_progress

    def __iter__(self) -> Iterator[slice]:
        while self._sizes:
            start = len(self.vectors)
            yield slice(start, start + self._sizes.popleft())

    @contextmanager
    def embedding(self, batch: slice) -> Iterator[None]:
        texts = batch.stop - batch.start
        try:
            yield
        except Divide as divide:
            self._sizes.extendleft((texts - divide.first, divide.first))
        except QuotaError as error:
            error.partial = self.vectors
            raise
        else:
            self._on_progress(texts)


def embed(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Sequence[int],
    on_progress: Callable[[int], object] = lambda _: None,
) -> Vectors:
    """Embeds batches of these sizes in order, and divides any that is too large for a limit."""
    policy = policy_of(guard)
    if _can_share_jobs(exchange_for, sizes):
        return blocking(_embed_together(guard, exchange_for, sizes, on_progress), policy.scopes)
    job = _Job(sizes, on_progress)
    with policy.one_deadline():
        for batch in job:
            with job.embedding(batch):
                job.vectors += run(policy, exchange_for(batch)).vectors
    return job.vectors


async def aembed(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Sequence[int],
    on_progress: Callable[[int], object] = lambda _: None,
) -> Vectors:
    if _can_share_jobs(exchange_for, sizes):
        return await _embed_together(guard, exchange_for, sizes, on_progress)
    policy, job = policy_of(guard), _Job(sizes, on_progress)
    with policy.one_deadline():
        for batch in job:
            with job.embedding(batch):
                job.vectors += (await arun(policy, exchange_for(batch))).vectors
    return job.vectors


def _can_share_jobs(
    exchange_for: Callable[[slice], EmbeddingExchange], sizes: Sequence[int]
) -> bool:
    return len(sizes) > 1 and exchange_for(slice(0, 1)).routes[0].tier == "batch"


async def _embed_together(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Sequence[int],
    on_progress: Callable[[int], object],
) -> Vectors:
    """On the batch tier all batches go at once, since one after another would be a job each."""
    starts = [0, *accumulate(sizes)]
    parts: list[Vectors] = [[] for _ in sizes]

    async def embed_part(at: int) -> None:
        def exchange(batch: slice) -> EmbeddingExchange:
            return exchange_for(slice(starts[at] + batch.start, starts[at] + batch.stop))

        parts[at] = await aembed(guard, exchange, [sizes[at]], on_progress)

    try:
        with policy_of(guard).one_deadline():
            await together(embed_part, len(sizes))
    except QuotaError as error:
        error.partial = [vector for part in takewhile(bool, parts) for vector in part]
        raise
    return [vector for part in parts for vector in part]
