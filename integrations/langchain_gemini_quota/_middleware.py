"""`QuotaMiddleware`, for `create_agent`."""

import warnings
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    LLMToolSelectorMiddleware,
    ModelRequest,
    ModelResponse,
)

from gemini_quota import QuotaGuard
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._private import arguments_of_running
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._unreached import unguarded_models

Request = ModelRequest[Any]
Response = ModelResponse[Any]


class QuotaMiddleware(AgentMiddleware[Any, Any, Any]):
    """Guards an agent's Gemini model. The arguments are those of `quota_aware`.

    List it after any middleware that chooses another model. It cannot guard the calls that other
    middleware and subagents make, and warns of those that it finds.
    """

    def __init__(
        self, *, fallbacks: Sequence[str | Stock] = (), guard: QuotaGuard | None = None
    ) -> None:
        super().__init__()
        self._installer = GuardInstaller.of(QuotaAwareChatModel, fallbacks, guard)

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> Response:
        return handler(self._guarded(request))

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        return await handler(self._guarded(request))

    def _guarded(self, request: Request) -> Request:
        installer = replace(self._installer, reached=[])
        model = installer(request.model)
        if not installer.reached:
            warnings.warn(
                f"QuotaMiddleware leaves {type(model).__name__} unguarded: "
                "it guards ChatGoogleGenerativeAI only.",
                stacklevel=1,
            )
        return request.override(model=model)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            # No hook shows a middleware the rest of its agent, but create_agent asks each for this.
            if name == "tools" and (agent := arguments_of_running(create_agent)):
                self._warn_of_other_models(agent)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _warn_of_other_models(self, agent: Mapping[str, Any]) -> None:
        for name, caller in self._other_callers(agent):
            if models := ", ".join(unguarded_models(caller)):
                warnings.warn(
                    f"QuotaMiddleware guards only the agent's own calls, not those of {name} to "
                    f"{models}. Give it a QuotaAwareChatModel (or QuotaAwareEmbeddings) instead.",
                    stacklevel=1,
                )

    def _other_callers(self, agent: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
        """What may call a model without passing through this middleware, each with its name."""
        tools, before = list(agent.get("tools") or ()), True
        for other in agent.get("middleware", ()):
            before = before and other is not self
            tools += vars(other).get("tools", ())
            if isinstance(other, LLMToolSelectorMiddleware):
                yield other.name, other.model or (before and agent.get("model"))
            elif not (before and _wraps_model_call(other)):  # A model that it picks comes to us.
                yield other.name, other
        for tool in tools:
            yield f"the tool {getattr(tool, 'name', None) or getattr(tool, '__name__', '')}", tool


def _wraps_model_call(middleware: object) -> bool:
    hooks = ("wrap_model_call", "awrap_model_call")
    return any(getattr(type(middleware), h) is not getattr(AgentMiddleware, h) for h in hooks)
