"""Batches that Ctrl-C ends at once. LangChain's wait for their threads, which never receive it."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from gemini_quota._integration import interruptible, interruptible_items


class InterruptibleBatches:
    """Goes before a runnable's own class among its bases."""

    # Type checkers keep that class's signatures, which say more.
    if not TYPE_CHECKING:

        def batch(self, inputs: list[Any], *args: Any, **kwargs: Any) -> list[Any]:
            batch = super().batch
            if len(inputs) < 2:  # LangChain runs it on the caller's thread.
                return batch(inputs, *args, **kwargs)
            return interruptible(lambda: batch(inputs, *args, **kwargs))

        def batch_as_completed(
            self, inputs: Sequence[Any], *args: Any, **kwargs: Any
        ) -> Iterator[Any]:
            return interruptible_items(super().batch_as_completed(inputs, *args, **kwargs))
