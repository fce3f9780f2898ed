"""The `with` blocks that a call is in: `track`, `options` and `job`.

The open blocks are a context variable, so they reach the tasks that a block starts, and any thread
that is given a copy of its context. `script_job.py` adds the one way in which a block reaches
further.

Python gives a generator no context of its own, so a block that one opens is left in the context of
whoever reads it. `isolation.py` gives a generator blocks of its own. For the others, this holds:

- A block that is left open on Starlette's worker thread passes to the request's task, so every
  later step of a sync generator has it.
- A block that ends in another context than it began in lapses everywhere, so that it does not
  linger in the first one.
- A block that is not the innermost one when it ends has been missed or shared. The log warns.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gemini_quota._pool.accounts import AccountClient
from gemini_quota._report.log import warn_once
from gemini_quota._runtime.anyio_worker import when_back_in_task
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.interrupt import Scope, Scopes, scopes_of_batches
from gemini_quota._values.events import Event
from gemini_quota._values.tenant import tenant_digest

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
    account: AccountClient | None = None
    """Holds a job's `max_cost`."""
    timer: tuple[Clock, float] | None = None
    """A job's clock, and the monotonic time at which its timeout passes."""
    scope: Scope | None = None
    """Passes Ctrl-C on to a job's calls."""
    script_jobs: tuple[Any, ...] = ()
    """Those that were open when a stream with no job or tenant was created."""
    has_ended: bool = False
    has_lapsed: bool = False
    """Whether it is void even in the contexts that still hold it."""
    is_isolated: bool = False
    """Whether an isolated generator holds it, so that it is in no reader's context."""
    is_suspended: bool = False
    """Whether that generator is waiting at a `yield`."""

    def __post_init__(self) -> None:
        for name, example in ("tenant", "acme"), ("label", "ticket-17"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(
                    f'{name} must be text, such as "{example}"; got a {type(value).__name__}.'
                )


Blocks = tuple[Block, ...]
"""From the outermost to the innermost."""

in_context: ContextVar[Blocks] = ContextVar("gemini_quota_blocks", default=())


def current() -> Blocks:
    return tuple(block for block in in_context.get() if not block.has_lapsed)


def tenant_of(blocks: Blocks) -> str:
    return next((block.tenant for block in reversed(blocks) if block.tenant is not None), "")


def tenant_digest_of(blocks: Blocks) -> str | None:
    return tenant_digest(tenant) if (tenant := tenant_of(blocks)) else None


def scopes_of(blocks: Blocks) -> Scopes:
    """Those through which Ctrl-C reaches a call that starts now in these blocks."""
    return (*scopes_of_batches(), *(block.scope for block in blocks if block.scope))


def label_of(blocks: Blocks) -> str | None:
    return next((block.label for block in reversed(blocks) if block.label), None)


@contextmanager
def inside(block: Block) -> Iterator[None]:
    """Open a block. A task that is started in it keeps it, even after the block has ended."""
    outer = current()
    ended = tuple(other for other in outer if other.has_ended)
    if block.tenant and tenant_of(ended) not in ("", block.tenant):
        # uvicorn can start a request in a copy of the context of the one before it on a connection.
        outer = tuple(other for other in outer if not other.has_ended)
    token = in_context.set((*outer, block))
    when_back_in_task(lambda: _take_over(block))
    abandoned = False
    try:
        yield
    except GeneratorExit:
        abandoned = True  # The garbage collector closes a generator in any context.
        raise
    finally:
        here, block.has_ended = current(), True
        if here[-1:] != (block,):
            block.has_lapsed = True
            if not abandoned:
                warn_once(_STRAYED, _STRAYED)
        try:
            in_context.reset(token)
        except ValueError:  # It began in another context.
            block.has_lapsed |= not block.is_isolated
        in_context.set(tuple(other for other in here if other is not block))


def _take_over(block: Block) -> None:
    if not (block.has_ended or block.is_isolated):
        in_context.set((*current(), block))
