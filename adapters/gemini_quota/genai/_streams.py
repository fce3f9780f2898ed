"""Wraps the SDK's streams, which send their requests only as they are read.

By then the block that names the stream's tenant or job may have ended, so the stream carries it.
"""

from collections.abc import AsyncGenerator, Generator
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any

from gemini_quota._integration import carrying

_Context = AbstractContextManager[None]


@carrying
def carried(chunks: Any, within: _Context | None = None) -> Generator[Any, None, None]:
    with within or nullcontext():
        yield from chunks


@carrying
async def acarried(chunks: Any, within: _Context | None = None) -> AsyncGenerator[Any, None]:
    with within or nullcontext():
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
