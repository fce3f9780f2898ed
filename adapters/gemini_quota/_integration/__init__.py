"""The one door for integrations: all that they may use beyond the public names."""

from gemini_quota._call.embed import MOST_TEXTS, EmbeddingExchange, Vectors
from gemini_quota._call.exchange import (
    PLACEHOLDER_SIGNATURE,
    REPORT_KEY,
    SIGNED_AT_KEY,
    Attempt,
    Exchange,
    Reading,
    T,
    Unary,
)
from gemini_quota._call.stream import Streaming
from gemini_quota._integration.arguments import (
    check_settings,
    check_spelling,
    chosen_embedding_model,
    chosen_guard,
    chosen_models,
    model_list,
)
from gemini_quota._integration.calls import adopt, aembed, arun, astream, embed, run, stream
from gemini_quota._integration.retrieval import documents_to_keep
from gemini_quota._runtime.extras import needs_extra
from gemini_quota._runtime.threads import outside_loop
from gemini_quota._shrink.tokens import MEDIA_TOKENS, estimate
from gemini_quota._values.prompt import Role, Turn
from gemini_quota._values.route import Account, Route, Thinking

__all__ = [
    "MEDIA_TOKENS",
    "MOST_TEXTS",
    "PLACEHOLDER_SIGNATURE",
    "REPORT_KEY",
    "SIGNED_AT_KEY",
    "Account",
    "Attempt",
    "EmbeddingExchange",
    "Exchange",
    "Reading",
    "Role",
    "Route",
    "Streaming",
    "T",
    "Thinking",
    "Turn",
    "Unary",
    "Vectors",
    "adopt",
    "aembed",
    "arun",
    "astream",
    "check_settings",
    "check_spelling",
    "chosen_embedding_model",
    "chosen_guard",
    "chosen_models",
    "documents_to_keep",
    "embed",
    "estimate",
    "model_list",
    "needs_extra",
    "outside_loop",
    "run",
    "stream",
]
