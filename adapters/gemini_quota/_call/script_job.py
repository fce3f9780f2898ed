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

from gemini_quota._call.blocks import Block, Blocks, current, tenant_of
from gemini_quota._report.log import logger
from gemini_quota._runtime.threads import running_loop

_OUTSIDE = (
    "A call with no job or tenant is running while a job is open. It is outside that job's "
    "max_cost, timeout and resume, as when it has another guard or several jobs are open. If it "
    "belongs to the job, run it with contextvars.copy_context().run from inside the job's block."
)


@dataclass(slots=True, eq=False)
class _ScriptJob:
    policy: object
    blocks: Blocks
    """Its tenant, the jobs that it is nested in, and then its own block."""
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
    tenant, jobs = Block(tenant=tenant_of(current())), (each for each in current() if each.job)
    _open.append(job := _ScriptJob(policy, (tenant, *jobs)))
    try:
        yield
    finally:
        _open.remove(job)


def with_script_job(policy: object, blocks: Blocks) -> Blocks:
    """Add the job that covers a call of this guard, unless another job runs beside that one."""
    own = [job for job in _candidates(blocks) if job.policy is policy]
    # The job of an isolated generator must not cover that generator's reader.
    own = [job for job in own if not job.blocks[-1].is_suspended]
    for job in reversed(own):
        if all(job.is_in(other) or other.is_in(job) for other in own):
            return (*job.blocks, *blocks)
    return blocks


def noting_script_jobs(blocks: Blocks) -> Blocks:
    """Add a block by which a new stream finds the jobs that are open now, even after their end."""
    jobs = _candidates(blocks)
    return (*blocks, Block(script_jobs=jobs)) if jobs else blocks


def warn_if_outside(blocks: Blocks) -> None:
    """Warn, once for each script's job, of a call that has ended up with no job or tenant."""
    unwarned = [job for job in _candidates(blocks) if not job.has_warned]
    if _on_main_thread():  # There it is the reader of a suspended job's generator.
        unwarned = [job for job in unwarned if not job.blocks[-1].is_suspended]
    for job in unwarned:
        job.has_warned = True
    if unwarned:
        logger.warning(_OUTSIDE)


def _candidates(blocks: Blocks) -> tuple[_ScriptJob, ...]:
    jobs = next((block.script_jobs for block in blocks if block.script_jobs), tuple(_open))
    return () if jobs and (tenant_of(blocks) or any(block.job for block in blocks)) else jobs


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
