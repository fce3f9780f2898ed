"""The libraries that are measured. Each has a module whose `build` runs in its environment."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple


class Client(NamedTuple):
    """A contender's own ways to ask, and how to read what they return."""

    call: Callable[[str], Any]
    acall: Callable[[str], Awaitable[Any]]
    text: Callable[[Any], str] = lambda answer: answer.text
    astream: Callable[[str], AsyncIterator[Any]] | None = None
    as_tenant: Callable[[str], AbstractContextManager[Any]] = nullcontext


class Contender(NamedTuple):
    key: str
    """Its name on the command line."""
    label: str
    module: str
    venv: str
    options: tuple[tuple[str, Any], ...] = ()
    """Keywords for `build`."""


OURS_LANGCHAIN = Contender("langchain", "gemini-quota in LangChain", "ours_langchain", ".venv")
OURS_LLAMAINDEX = Contender("llamaindex", "gemini-quota in LlamaIndex", "ours_llamaindex", ".venv")
STOCK_LANGCHAIN = Contender("stock", "Stock LangChain", "stock_langchain", ".venv")
STOCK_LLAMAINDEX = Contender("stock-llama", "Stock LlamaIndex", "stock_llamaindex", ".venv")
BARE_GUARD = Contender("bare", "The guard alone", "bare_guard", ".venv")
TUNED_LANGCHAIN = Contender(
    "tuned", "LangChain, tuned by hand", "tuned_langchain", ".venv-langchain"
)
PYDANTIC_AI = Contender("pydantic-ai", "pydantic-ai", "pydantic_agent", ".venv-pydantic-ai")
LITELLM = Contender("litellm", "LiteLLM Router", "litellm_router", ".venv-litellm")
LITELLM_QUEUE = LITELLM._replace(label="LiteLLM Router with its queue")
IDEAL = Contender("ideal", "An ideal queue, calculated", "", ".venv")

OURS = (OURS_LANGCHAIN, OURS_LLAMAINDEX)
PEERS = (TUNED_LANGCHAIN, PYDANTIC_AI, LITELLM, LITELLM_QUEUE)
BY_KEY = {
    contender.key: contender
    for contender in (*OURS, BARE_GUARD, STOCK_LANGCHAIN, STOCK_LLAMAINDEX, *PEERS, IDEAL)
    if contender is not LITELLM_QUEUE
}
PAIRS = {
    "LangChain": (STOCK_LANGCHAIN, OURS_LANGCHAIN),
    "LlamaIndex": (STOCK_LLAMAINDEX, OURS_LLAMAINDEX),
}


def limiter(rpm: int) -> Contender:
    return TUNED_LANGCHAIN._replace(
        key="limiter", label="LangChain's limiter, told the limit", options=(("rpm", rpm),)
    )
