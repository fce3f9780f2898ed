"""`QuotaAwareCompressor`."""

from collections.abc import Sequence

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import ConfigDict, Field

from gemini_quota import QuotaGuard
from gemini_quota._integration import documents_to_keep


class QuotaAwareCompressor(BaseDocumentCompressor):
    """Under spend pressure, drops the lowest-ranked documents whole. Otherwise does nothing.

    Rank is the `relevance_score` that rerankers put in the metadata, else the order.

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
        scores = [document.metadata.get("relevance_score") for document in documents]
        asked = query if self.match_query else None
        kept = documents_to_keep(self.guard, texts, scores, asked)
        return [documents[position] for position in kept]
