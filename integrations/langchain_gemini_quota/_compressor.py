"""`QuotaAwareCompressor`."""

from collections.abc import Sequence
from numbers import Real

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import ConfigDict, Field

from gemini_quota import QuotaGuard
from gemini_quota._integration import documents_to_keep
from langchain_gemini_quota._run import attributed_to


class QuotaAwareCompressor(BaseDocumentCompressor):
    """Under spend pressure, drops the lowest-ranked documents whole. Otherwise does nothing.

    Documents rank by the `relevance_score` that rerankers put in their metadata, and all stay if
    those are equal. One without a score stays too. If none has a score, they rank by their order,
    as a retriever gives its best first.

    Args:
        guard: The guard of the model that will read the documents.
        match_query: Also favour documents in which one sentence matches the query's words.
    """

    guard: QuotaGuard = Field(default_factory=QuotaGuard, exclude=True)
    match_query: bool = False

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        texts = [document.page_content for document in documents]
        stated = [document.metadata.get("relevance_score") for document in documents]
        scores = [float(score) if isinstance(score, Real) else None for score in stated]
        if all(score is None for score in stated):
            scores = [-position for position in range(len(documents))]
        asked = query if self.match_query else None
        with attributed_to(callbacks):
            kept = documents_to_keep(self.guard, texts, scores, asked)
        return [documents[position] for position in kept]
