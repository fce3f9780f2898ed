"""Blocks that belong to a stream or a generator, and not to whoever reads it."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from copy import copy
from typing import Any, TypeVar, cast

from gemini_quota._call.blocks import current, in_context
from gemini_quota._call.script_job import noting_script_jobs

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S")


class OwnBlocks:
    """The blocks in which this is created. `with` puts them in the place of the reader's own."""

    def __init__(self) -> None:
        # Copies, because the originals may lapse before the stream is read.
        self._blocks = noting_script_jobs(tuple(map(copy, current())))

    def __enter__(self) -> None:
        for block in self._blocks:
            block.is_suspended = False
        self._token = in_context.set(self._blocks)

    def __exit__(self, *exception: object) -> None:
        self._blocks = in_context.get()
        for block in self._blocks:
            block.is_isolated = block.is_suspended = True
        with suppress(ValueError):  # The garbage collector has closed a generator in mid-step.
            in_context.reset(self._token)


def keeping_blocks(stream: S) -> S:
    """Make a generator, sync or async, keep the blocks that are open now. Nothing else changes."""
    if isinstance(stream, AsyncGenerator):
        return cast(S, _asteps(stream, OwnBlocks()))
    return cast(S, _steps(stream, OwnBlocks())) if isinstance(stream, Generator) else stream


def isolated(function: F) -> F:
    """Make a function's generators keep the blocks that they are created in or open themselves."""
    original = inspect.unwrap(function)
    if not (inspect.isgeneratorfunction(original) or inspect.isasyncgenfunction(original)):
        raise TypeError("isolated decorates a generator function, which is one that has a yield.")

    @functools.wraps(function)
    def create(*args: Any, **kwargs: Any) -> Any:
        return keeping_blocks(function(*args, **kwargs))

    return cast(F, create)


def _steps(generator: Generator[Any, Any, Any], own: OwnBlocks) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            with own:
                item = resume(value)
        except StopIteration as end:
            return end.value
        try:
            resume, value = generator.send, (yield item)
        except GeneratorExit:
            with own:
                generator.close()
            raise
        except BaseException as error:
            resume, value = generator.throw, error


async def _asteps(generator: AsyncGenerator[Any, Any], own: OwnBlocks) -> AsyncGenerator[Any, Any]:
    resume: Callable[[Any], Any] = generator.asend
    value = None
    while True:
        try:
            with own:
                item = await resume(value)
        except StopAsyncIteration:
            return
        try:
            resume, value = generator.asend, (yield item)
        except GeneratorExit:
            with own:
                await generator.aclose()
            raise
        except BaseException as error:
            resume, value = generator.athrow, error
