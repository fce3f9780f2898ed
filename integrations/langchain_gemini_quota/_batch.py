"""`batch` and its relatives, for a runnable with a guarded model in it.

LangChain runs a batch on a few threads. Ctrl-C never reaches them, so we pass it on. On the batch
tier they would also put only a few rows into each job, so there we run the rows as tasks.
"""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig, ensure_config, get_config_list

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    as_completed,
    blocking,
    blocking_items,
    interruptible,
    interruptible_items,
    scopes_of,
    together,
)


class InterruptibleBatches:
    """A mixin. List it before the runnable's own class."""

    def _batch_tier_guard(self) -> QuotaGuard | None:
        """The guard of its model on the batch tier, if it has one."""
        return None

    # Type checkers go on seeing LangChain's signatures, which are more precise.
    if not TYPE_CHECKING:

        def batch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Any]:
            batch = super().batch
            if len(inputs) < 2:  # LangChain runs it on the caller's thread.
                return batch(inputs, config, **kwargs)
            if guard := self._batch_tier_guard():
                return blocking(self.abatch(inputs, config, **kwargs), scopes_of(guard))
            return interruptible(lambda: batch(inputs, config, **kwargs))

        async def abatch(self, inputs: list[Any], config: Any = None, **kwargs: Any) -> list[Any]:
            if not (inputs and self._batch_tier_guard()):
                return await super().abatch(inputs, config, **kwargs)
            configs = _configs(config, len(inputs))
            return await together(*_rows(self, inputs, configs, **kwargs), _earlier(configs[0]))

        def batch_as_completed(
            self, inputs: Sequence[Any], config: Any = None, **kwargs: Any
        ) -> Iterator[Any]:
            if guard := self._batch_tier_guard():
                rows = self.abatch_as_completed(inputs, config, **kwargs)
                return blocking_items(rows, scopes_of(guard))
            return interruptible_items(super().batch_as_completed(inputs, config, **kwargs))

        def abatch_as_completed(
            self, inputs: Sequence[Any], config: Any = None, **kwargs: Any
        ) -> AsyncIterator[Any]:
            if not (inputs and self._batch_tier_guard()):
                return super().abatch_as_completed(inputs, config, **kwargs)
            configs = _configs(config, len(inputs))
            return as_completed(*_rows(self, inputs, configs, **kwargs))


def _configs(config: Any, count: int) -> list[RunnableConfig]:
    """A sequence passes a config for each row already, and 100,000 copies take 100 MB."""
    is_whole = isinstance(config, list) and len(config) == count
    return config if is_whole else get_config_list(config, count)


def _rows(
    runnable: Any,
    inputs: Sequence[Any],
    configs: list[RunnableConfig],
    return_exceptions: bool = False,
    **kwargs: Any,
) -> tuple[Callable[[int], Awaitable[Any]], int, int | None]:
    """How to run one row, how many there are, and how many may run at once."""

    async def row(index: int) -> Any:
        try:
            return await runnable.ainvoke(inputs[index], configs[index], **kwargs)
        except Exception as error:
            if return_exceptions:
                return error
            raise

    return row, len(inputs), ensure_config(configs[0]).get("max_concurrency")


def _earlier(config: RunnableConfig) -> list[Any] | None:
    """A sequence runs its batch step by step, and its steps share the receipts of their answers."""
    step: Any = config.get("callbacks")
    is_step = any(tag.startswith("seq:step:") for tag in getattr(step, "tags", ()))
    return _receipts_of(step.parent_run_id) if is_step else None


@functools.lru_cache(maxsize=4)
def _receipts_of(sequence: UUID) -> list[Any]:
    return []
