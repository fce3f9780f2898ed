"""gemini-quota for LangChain."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from gemini_quota._runtime.extras import needs_extra

with needs_extra("langchain", "langchain_gemini_quota"):
    from langchain_gemini_quota._chat import QuotaAwareChatModel
    from langchain_gemini_quota._compressor import QuotaAwareCompressor
    from langchain_gemini_quota._embeddings import QuotaAwareEmbeddings
    from langchain_gemini_quota._wrap import quota_aware

if TYPE_CHECKING:
    from langchain_gemini_quota._middleware import QuotaMiddleware

__all__ = [
    "QuotaAwareChatModel",
    "QuotaAwareCompressor",
    "QuotaAwareEmbeddings",
    "QuotaMiddleware",
    "quota_aware",
]
if not TYPE_CHECKING and not find_spec("langchain"):
    __all__.remove("QuotaMiddleware")  # `import *` would ask for it, and fail.


def __getattr__(name: str) -> Any:
    if name != "QuotaMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from langchain_gemini_quota._middleware import QuotaMiddleware
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "QuotaMiddleware is for LangChain's agents. Run: pip install langchain", name=error.name
        ) from error
    return QuotaMiddleware
