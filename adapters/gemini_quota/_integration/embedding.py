"""Embedding, batch by batch. The model is never switched and no text is ever cut."""

from abc import ABC
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from gemini_quota._call.drive import arun, run
from gemini_quota._call.exchange import Unary
from gemini_quota._call.rejections import Divide
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._values.error import QuotaError
from gemini_quota._values.prompt import Turn
from gemini_quota._values.route import Route

Vectors = list[list[float]]

MOST_TEXTS = 100
"""In one request."""


class EmbeddingExchange(Unary[Vectors], ABC):
    """One request for `texts`."""

    shrinkable = generates = False

    def __init__(self, route: Route, texts: Sequence[str]) -> None:
        self.routes = (route,)
        self.turns = (Turn("user", tuple(texts)),)
        # Gemini counts each text of a batch as a request.
        self.requests = len(texts)


class _Job:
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
        size = batch.stop - batch.start
        try:
            yield
        except Divide as divide:
            self._sizes.extendleft((size - divide.first, divide.first))
        except QuotaError as error:
            error.partial = self.vectors
            raise
        else:
            if (got := len(self.vectors) - batch.start) != size:
                raise ValueError(f"Gemini returned {got} vectors for {size} texts.")
            self._on_progress(size)


def embed(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Iterable[int],
    on_progress: Callable[[int], object] = lambda _: None,
) -> Vectors:
    """`sizes` are those of the batches, in order. One that is too large for a limit is divided."""
    policy, job = policy_of(guard), _Job(sizes, on_progress)
    with policy.one_deadline():
        for batch in job:
            with job.embedding(batch):
                job.vectors += run(policy, exchange_for(batch))
    return job.vectors


async def aembed(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Iterable[int],
    on_progress: Callable[[int], object] = lambda _: None,
) -> Vectors:
    policy, job = policy_of(guard), _Job(sizes, on_progress)
    with policy.one_deadline():
        for batch in job:
            with job.embedding(batch):
                job.vectors += await arun(policy, exchange_for(batch))
    return job.vectors
