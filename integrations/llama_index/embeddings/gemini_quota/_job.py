"""One list of texts, and what has become of its batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile

from tqdm.auto import tqdm

from gemini_quota import QuotaError
from gemini_quota._integration import Vectors


class Job:
    """An iterator of batches that workers share. It ends at the first failure."""

    def __init__(self, texts: list[str], batch_size: int, *, show_progress: bool) -> None:
        self._batches = enumerate(
            texts[start : start + batch_size] for start in range(0, len(texts), batch_size)
        )
        self._vectors: dict[int, Vectors] = {}
        self._errors: dict[int, Exception] = {}
        self._bar = tqdm(total=len(texts), desc="Generating embeddings", disable=not show_progress)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        while not self._errors and (batch := next(self._batches, None)):
            yield batch

    @contextmanager
    def embedding(self, position: int) -> Iterator[Vectors]:
        """Records a batch's outcome. An error waits, since other batches in flight are paid for."""
        vectors: Vectors = []
        try:
            yield vectors
        except Exception as error:
            self._errors[position] = error
        else:
            self._vectors[position] = vectors
            self._bar.update(len(vectors))

    def result(self) -> Vectors:
        self._bar.close()
        leading = list(takewhile(self._vectors.__contains__, count()))
        vectors = [vector for position in leading for vector in self._vectors[position]]
        if error := self._errors.get(len(leading)):
            if isinstance(error, QuotaError):
                error.partial = vectors + (error.partial or [])
            raise error
        return vectors
