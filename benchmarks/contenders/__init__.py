"""Who is measured. Each has a module here, whose `build` runs in the contender's environment."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple


class Client(NamedTuple):
    """A contender's own ways to ask, and how to read what they return."""

    call: Callable[[str], Any]
    acall: Callable[[str], Awaitable[Any]]
    text: Callable[[Any], str] = lambda answer: answer.text
    astream: Callable[[str], AsyncIterator[Any]] | None = None


class Contender(NamedTuple):
    label: str
    module: str
    venv: str
    options: tuple[tuple[str, Any], ...] = ()
    """Keywords for `build`."""


OURS_LANGCHAIN = Contender("gemini-quota in LangChain", "ours_langchain", ".venv")
OURS_LLAMAINDEX = Contender("gemini-quota in LlamaIndex", "ours_llamaindex", ".venv")
STOCK_LANGCHAIN = Contender("Stock LangChain", "stock_langchain", ".venv")
STOCK_LLAMAINDEX = Contender("Stock LlamaIndex", "stock_llamaindex", ".venv")
BARE_GUARD = Contender("The guard alone", "bare_guard", ".venv")
TUNED_LANGCHAIN = Contender("LangChain, tuned by hand", "tuned_langchain", ".venv-langchain")
PYDANTIC_AI = Contender("pydantic-ai", "pydantic_agent", ".venv-pydantic-ai")
LITELLM = Contender("LiteLLM Router", "litellm_router", ".venv-litellm")
LITELLM_QUEUE = LITELLM._replace(label="LiteLLM Router with its queue")

OURS = (OURS_LANGCHAIN, OURS_LLAMAINDEX)
PEERS = (TUNED_LANGCHAIN, PYDANTIC_AI, LITELLM, LITELLM_QUEUE)
PAIRS = {
    "LangChain": (STOCK_LANGCHAIN, OURS_LANGCHAIN),
    "LlamaIndex": (STOCK_LLAMAINDEX, OURS_LLAMAINDEX),
}


def limiter(rpm: int) -> Contender:
    return TUNED_LANGCHAIN._replace(
        label="LangChain's limiter, told the limit", options=(("rpm", rpm),)
    )
