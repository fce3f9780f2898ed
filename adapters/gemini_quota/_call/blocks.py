"""The `with` blocks that a call is in: `track`, `options` and `job`.

The open blocks are a context variable, so they reach the tasks that a block starts. Generators
need more, because Python gives them no context of their own. A generator may be resumed in a
context that lacks its blocks, and while it is suspended its blocks stay in its reader's context.

`isolated` gives a generator blocks of its own, which is right however the generator is run.
Without it, these rules cover the usual ways:

- A block that is left open on Starlette's worker thread passes to the request's task, so every
  later step of a sync generator has it.
- A guarded stream keeps the blocks that it began in, and brings them to wherever it is resumed.
- A block that ends in another context is revoked, so that it does not linger in the first one.
- A warning is logged when a call may have missed its block, or run in another generator's.
"""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from gemini_quota._pool.purse import Purse
from gemini_quota._report.log import warn_once
from gemini_quota._runtime.anyio_worker import when_back_in_task
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.threads import inherited, running_task
from gemini_quota._values.events import Event

F = TypeVar("F", bound=Callable[..., Any])

_STRAYED = (
    "A track(), options() or job() block in a generator was resumed in another context, or in turn "
    "with another generator's. Calls that began after a yield may have missed the block, or run in "
    "the other one. Decorate the generator function with @guard.isolated."
)


@dataclass(slots=True, eq=False, kw_only=True)
class Block:
    """What one block sets. Only `changes` is limited to the calls of one guard."""

    policy: object = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    tenant: str | None = field(default=None, repr=False)
    """`None` keeps the outer block's tenant. The empty string is that of calls without one."""
    label: str | None = None
    listener: Callable[[Event], object] | None = None
    job: object = None
    """A job's `Onlooker`."""
    purse: Purse | None = None
    """Holds a job's `max_cost`."""
    timer: tuple[Clock, float] | None = None
    """A job's clock, and the monotonic time at which its timeout passes."""
    reaches_threads: bool = False
    """Whether threads that start during the block inherit it, as they do a script's job."""
    is_open: bool = False
    travelled: bool = False
    """Whether it has been in a context other than the one that ends it. If so, it lapses in all
    contexts when it ends."""

    def __post_init__(self) -> None:
        for name, example in ("tenant", "acme"), ("label", "ticket-17"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(
                    f'{name} must be text, such as "{example}"; got a {type(value).__name__}.'
                )


Blocks = tuple[Block, ...]
"""From the outermost to the innermost."""

_blocks: ContextVar[Blocks] = ContextVar("gemini_quota_blocks", default=())

_stranded: set[Block] = set()
"""The blocks of suspended generators that have outlived the task which opened them."""


def current() -> Blocks:
    """The blocks of a call that starts here, including a job that this thread was started in."""
    blocks = _in_context()
    # A thread that was handed its job's context must not inherit the jobs that run beside it.
    if not any(block.reaches_threads and block.is_open for block in blocks):
        blocks = (*inherited(Block), *blocks)
    return blocks


def warn_if_missed(blocks: Blocks) -> None:
    """Warn of a call that has no tenant or no job while a stranded block has one."""
    for stranded in tuple(_stranded):
        lacks_tenant = stranded.tenant and all(block.tenant is None for block in blocks)
        if lacks_tenant or (stranded.job and not any(block.job for block in blocks)):
            warn_once(_STRAYED, _STRAYED)


def _in_context() -> Blocks:
    return tuple(block for block in _blocks.get() if block.is_open or not block.travelled)


def tenant_of(blocks: Blocks) -> str:
    return next((block.tenant for block in reversed(blocks) if block.tenant is not None), "")


def label_of(blocks: Blocks) -> str | None:
    return next((block.label for block in reversed(blocks) if block.label), None)


@contextmanager
def inside(block: Block) -> Iterator[None]:
    """Open a block. A task that is started in it keeps it, even after the block has ended."""
    block.is_open, outer = True, _in_context()
    ended = tuple(other for other in outer if not other.is_open)
    if block.tenant and tenant_of(ended) not in ("", block.tenant):
        # uvicorn can start a request in a copy of the context of the one before it on a connection.
        outer = tuple(other for other in outer if other.is_open)
    token = _blocks.set((*outer, block))
    when_back_in_task(lambda: _bring((block,)))

    def strand(_: object) -> None:
        if block.is_open:
            _stranded.add(block)

    if task := running_task():
        task.add_done_callback(strand)
    abandoned = False
    try:
        yield
    except GeneratorExit:
        abandoned = True  # The garbage collector closes a generator in any context.
        raise
    finally:
        here, block.is_open = _in_context(), False
        _stranded.discard(block)
        if task:
            task.remove_done_callback(strand)
        if here[-1:] != (block,):
            block.travelled = True
            if not abandoned:
                warn_once(_STRAYED, _STRAYED)
        try:
            _blocks.reset(token)
        except ValueError:
            block.travelled = True
        _blocks.set(tuple(other for other in here if other is not block))


def _bring(blocks: Blocks) -> None:
    """Add those of the blocks that are open to this context, as its innermost ones."""
    here = _in_context()
    if missing := [block for block in blocks if block.is_open and block not in here]:
        for block in missing:
            block.travelled = True
        _blocks.set((*here, *missing))


class _Own:
    """The blocks of one generator, which are in force only while it runs."""

    def __init__(self, *, carries: bool) -> None:
        self._blocks, self._carries = current(), carries

    @contextmanager
    def step(self) -> Iterator[None]:
        token = _blocks.set(self._blocks)
        try:
            yield
        finally:
            self._blocks = _blocks.get()
            with suppress(ValueError):  # The garbage collector has closed it in mid-step.
                _blocks.reset(token)

    def resumed(self) -> None:
        """Bring a stream's open blocks to its reader, whose next call belongs in them too."""
        if not self._carries:
            return
        here, own = _in_context(), tuple(block for block in self._blocks if block.is_open)
        if tenant_of(own) and tenant_of(here) not in ("", tenant_of(own)):
            warn_once(_STRAYED, _STRAYED)  # Another tenant's generator has run in between.
            _blocks.set(tuple(block for block in here if block not in own))
        _bring(own)


def _steps(generator: Generator[Any, Any, Any], own: _Own) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = generator.send
    value = None
    while True:
        try:
            with own.step():
                item = resume(value)
        except StopIteration as end:
            return end.value
        try:
            resume, value = generator.send, (yield item)
            own.resumed()
        except GeneratorExit:
            with own.step():
                generator.close()
            raise
        except BaseException as error:
            resume, value = generator.throw, error


async def _asteps(generator: AsyncGenerator[Any, Any], own: _Own) -> AsyncGenerator[Any, Any]:
    resume: Callable[[Any], Any] = generator.asend
    value = None
    while True:
        try:
            with own.step():
                item = await resume(value)
        except StopAsyncIteration:
            return
        try:
            resume, value = generator.asend, (yield item)
            own.resumed()
        except GeneratorExit:
            with own.step():
                await generator.aclose()
            raise
        except BaseException as error:
            resume, value = generator.athrow, error


def isolated(function: F, *, carries: bool = False) -> F:
    """Make a function's generators keep the blocks that they are created in or open themselves."""
    is_async = inspect.isasyncgenfunction(inspect.unwrap(function))
    if not (is_async or inspect.isgeneratorfunction(inspect.unwrap(function))):
        raise TypeError("isolated decorates a generator function, which is one that has a yield.")
    steps = _asteps if is_async else _steps

    @functools.wraps(function)
    def create(*args: Any, **kwargs: Any) -> Any:
        return steps(function(*args, **kwargs), _Own(carries=carries))

    return cast(F, create)


def carrying(stream: F) -> F:
    """`isolated` for a guarded stream, which also brings its blocks to where it is resumed."""
    return isolated(stream, carries=True)
