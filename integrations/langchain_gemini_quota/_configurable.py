"""A configurable model, which exists only once a call's configuration is known."""

from collections.abc import Callable, Iterable
from typing import Any

from langchain_core.runnables import (
    ConfigurableFieldSpec,
    Runnable,
    RunnableConfig,
    RunnableSerializable,
)
from langchain_core.runnables.configurable import (
    DynamicRunnable,
    RunnableConfigurableAlternatives,
)
from pydantic import Field

from langchain_gemini_quota._derived import PassesGuardOn
from langchain_gemini_quota._private import prepare
from langchain_gemini_quota._tree import copy_with


class GuardedConfigurable(PassesGuardOn, DynamicRunnable[Any, Any]):
    """Guards the runnable that `source` makes for each call. `default` is guarded already."""

    # Untyped, since pydantic would validate it into an instance of the abstract class.
    default: Any
    source: Any = Field(exclude=True, repr=False)
    wrap: Callable[[Any], Any] = Field(exclude=True, repr=False)

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return False

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return list(self.source.config_specs)

    def configurable_fields(self, **kwargs: Any) -> RunnableSerializable[Any, Any]:
        extended = self.source.configurable_fields(**kwargs)
        return copy_with(self, source=extended, default=self.wrap(extended.default))

    def _prepare(
        self, config: RunnableConfig | None = None
    ) -> tuple[Runnable[Any, Any], RunnableConfig]:
        runnable, prepared = prepare(self.source, config)
        return self.default if runnable is self.source.default else self.wrap(runnable), prepared


def alternatives_of(node: DynamicRunnable[Any, Any]) -> Iterable[object]:
    """A configurable's alternatives. Each is a runnable, or a function that makes one."""
    while isinstance(node, GuardedConfigurable):
        node = node.source
    return node.alternatives.values() if isinstance(node, RunnableConfigurableAlternatives) else ()
