"""`QuotaAwarePostprocessor`."""

from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from llama_index.llms.gemini_quota._pickling import PickledAsArguments
from pydantic import ConfigDict, Field

from gemini_quota import QuotaGuard
from gemini_quota._integration import documents_to_keep


class QuotaAwarePostprocessor(PickledAsArguments, BaseNodePostprocessor):
    """Under spend pressure, drops the lowest-scored nodes whole. Otherwise does nothing.

    Nodes without a ranking all stay: those with no score, as from a summary index, or equal ones.

    Args:
        guard: The guard of the model that will read the nodes.
        match_query: Also favour nodes in which one sentence matches the query's words.
    """

    guard: QuotaGuard = Field(default_factory=QuotaGuard, exclude=True)
    match_query: bool = False

    model_config = ConfigDict(extra="forbid")

    @classmethod
    def class_name(cls) -> str:
        return "QuotaAwarePostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        texts = [node.get_content(MetadataMode.LLM) for node in nodes]
        scores = [node.score for node in nodes]
        asked = query_bundle.query_str if self.match_query and query_bundle else None
        kept = documents_to_keep(self.guard, texts, scores, asked)
        return [nodes[position] for position in kept]
