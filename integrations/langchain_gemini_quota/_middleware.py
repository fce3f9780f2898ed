"""`QuotaMiddleware`, for `create_agent`."""

import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any
from weakref import WeakKeyDictionary

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackManager
from langchain_core.runnables.config import var_child_runnable_config

from gemini_quota import QuotaGuard
from gemini_quota._integration import check_prices, one_deadline
from langchain_gemini_quota import _caps
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._stock import Stock

Request = ModelRequest[Any]
Response = ModelResponse[Any]


class QuotaMiddleware(AgentMiddleware[Any, Any, Any]):
    """Guards an agent's Gemini model. The arguments are those of `quota_aware`.

    It also guards a model that other middleware puts in that one's place, such as a fallback,
    wherever it stands in the list. All the attempts at one step of the agent share one deadline,
    and a tenant's budget or a job's `max_cost` ends them.
    It cannot guard the calls that other middleware and subagents make themselves.
    """

    def __init__(
        self, *, fallbacks: Sequence[str | Stock] = (), guard: QuotaGuard | None = None
    ) -> None:
        super().__init__()
        self._installer = GuardInstaller.of(QuotaAwareChatModel, fallbacks, guard)
        names = (
            each if isinstance(each, str) else each.model for each in self._installer.fallbacks
        )
        check_prices(self._installer.default_guard, names)

    def wrap_model_call(self, request: Request, handler: Callable[[Request], Response]) -> Response:
        with self._guarding(request) as guarded:
            return handler(guarded)

    async def awrap_model_call(
        self, request: Request, handler: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        with self._guarding(request) as guarded:
            return await handler(guarded)

    @contextmanager
    def _guarding(self, request: Request) -> Iterator[Request]:
        step = _Step(self._installer)
        node = (var_child_runnable_config.get() or {}).get("callbacks")
        if isinstance(node, BaseCallbackManager):
            step = _steps.setdefault(node, step)
        guarded = _GuardedRequest.of(request, step).override(model=request.model)
        deadline = one_deadline(step.installer.default_guard, step.start)
        with deadline as step.start, _caps.noting(step.stops):
            yield guarded


@dataclass
class _Step:
    """What the attempts at one answer of the agent's model have in common."""

    installer: GuardInstaller
    start: float | None = None
    stops: _caps.Stops = field(default_factory=list)

    def guarded(self, model: Any) -> Any:
        """The first Gemini model of a step passes its guard on to the later ones."""
        installer = replace(self.installer, reached=[])
        model = installer(model)
        if self.stops and not installer.reached:
            raise self.stops[-1]
        if not (installer.reached or installer.first):
            warnings.warn(
                f"QuotaMiddleware leaves {type(model).__name__} unguarded: "
                "it guards ChatGoogleGenerativeAI only.",
                stacklevel=1,
            )
        self.installer = installer.after(installer.reached)
        return model


_steps = WeakKeyDictionary[BaseCallbackManager, _Step]()
"""Middleware that is listed before ours calls us once for each attempt.

LangGraph gives each run of a node a callback manager of its own, by which we know the step again.
"""


class _GuardedRequest(Request):
    """Middleware that is listed after ours changes the model through this request's `override`."""

    _step: _Step

    @classmethod
    def of(cls, request: Request, step: _Step) -> Request:
        copy = cls(**{each.name: getattr(request, each.name) for each in fields(cls)})
        vars(copy)["_step"] = step  # `ModelRequest` warns of any assignment.
        return copy

    def override(self, **overrides: Any) -> Request:
        if "model" in overrides:
            overrides["model"] = self._step.guarded(overrides["model"])
        return self.of(super().override(**overrides), self._step)
