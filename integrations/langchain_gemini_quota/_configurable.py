"""A configurable model, which exists only once a call's configuration is known."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.configurable import DynamicRunnable
from pydantic import Field


class GuardedConfigurable(DynamicRunnable[Any, Any]):
    """Lets `source` make its runnable, and guards that. `default` is the guarded default."""

    source: Any = Field(exclude=True, repr=False)
    wrap: Callable[[Any], Any] = Field(exclude=True, repr=False)

    @classmethod
    def is_lc_serializable(cls) -> bool:
        return False

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return list(self.source.config_specs)

    def _prepare(
        self, config: RunnableConfig | None = None
    ) -> tuple[Runnable[Any, Any], RunnableConfig]:
        runnable, prepared = self.source._prepare(config)
        return self.default if runnable is self.source.default else self.wrap(runnable), prepared
