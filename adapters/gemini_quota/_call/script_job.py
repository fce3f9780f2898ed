"""A script's job, which also covers its own guard's calls in threads that lack its context.

A job is a script's if it is opened on the main thread outside an event loop, or in a notebook. It
never takes a call that has a job or a tenant in its own context, or that runs under another guard.
Such a call may be a server's.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemini_quota._call.blocks import Blocks, current, tenant_of
from gemini_quota._report.log import logger
from gemini_quota._runtime.threads import running_loop

_OUTSIDE = (
    "A call with no job or tenant is running while a job is open. It is outside that job's "
    "max_cost, timeout and resume, because it has another guard or several jobs are open. If it "
    "belongs to the job, run it with contextvars.copy_context().run from inside the job's block."
)


@dataclass(slots=True, eq=False)
class _ScriptJob:
    policy: object
    blocks: Blocks
    """The jobs that it is nested in, and then its own block."""
    has_warned: bool = False

    def is_in(self, other: "_ScriptJob") -> bool:
        return any(block.job is other.blocks[-1].job for block in self.blocks)


_open: list[_ScriptJob] = []


@contextmanager
def covering_threads(policy: object) -> Iterator[None]:
    """Let the job that has just been opened cover this guard's calls, if it is a script's."""
    if not _on_main_thread() or (running_loop() and "ipykernel" not in sys.modules):
        yield
        return
    _open.append(job := _ScriptJob(policy, tuple(block for block in current() if block.job)))
    try:
        yield
    finally:
        _open.remove(job)


def with_script_job(policy: object, blocks: Blocks) -> Blocks:
    """Add the job that covers a call of this guard, unless another job runs beside that one."""
    own = [job for job in _candidates(blocks) if job.policy is policy]
    for job in reversed(own):
        if all(job.is_in(other) or other.is_in(job) for other in own):
            return (*job.blocks, *blocks)
    return blocks


def warn_if_outside(blocks: Blocks) -> None:
    """Warn, once for each script's job, of a call that has ended up with no job or tenant."""
    if unwarned := [job for job in _candidates(blocks) if not job.has_warned]:
        for job in unwarned:
            job.has_warned = True
        logger.warning(_OUTSIDE)


def _candidates(blocks: Blocks) -> list[_ScriptJob]:
    if not _open or tenant_of(blocks) or any(block.job for block in blocks):
        return []
    # The job of an isolated generator never covers that generator's reader.
    return [job for job in _open.copy() if not (job.blocks[-1].is_isolated and _on_main_thread())]


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
