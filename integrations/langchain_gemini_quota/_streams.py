"""LangChain's streams begin only when they are read. Ours keep the blocks they were created in."""

import functools
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable

from gemini_quota._integration import keeping_blocks


def _keeping_blocks(name: str) -> Any:
    @functools.wraps(getattr(Runnable, name))
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return keeping_blocks(getattr(super(StreamsKeepBlocks, self), name)(*args, **kwargs))

    return method


class StreamsKeepBlocks:
    """A mixin. List it before the runnable's own class."""

    # Type checkers go on seeing LangChain's signatures, which are more precise.
    if not TYPE_CHECKING:
        stream = _keeping_blocks("stream")
        astream = _keeping_blocks("astream")
        transform = _keeping_blocks("transform")
        atransform = _keeping_blocks("atransform")
        astream_events = _keeping_blocks("astream_events")
        astream_log = _keeping_blocks("astream_log")
        batch_as_completed = _keeping_blocks("batch_as_completed")
        abatch_as_completed = _keeping_blocks("abatch_as_completed")
