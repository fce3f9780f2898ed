"""`QuotaMiddleware`, for `create_agent`."""

import warnings
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from gemini_quota import QuotaGuard
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._stock import Stock

Request = ModelRequest[Any]
Response = ModelResponse[Any]


class QuotaMiddleware(AgentMiddleware[Any, Any, Any]):
    """Guards an agent's Gemini model. The arguments are those of `quota_aware`.

    List it after any middleware that chooses another model. It cannot guard the calls that other
    middleware and subagents make themselves.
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
