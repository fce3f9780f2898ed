"""Opening a job, and the object that its block yields."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from gemini_quota._batch.record import current_record
from gemini_quota._call.blocks import Block, inside
from gemini_quota._call.policy import Policy
from gemini_quota._call.script_job import covering_threads
from gemini_quota._job.file import JobFile
from gemini_quota._job.forecast import Forecast
from gemini_quota._job.progress import showing_progress
from gemini_quota._job.stopping import stopping_cleanly
from gemini_quota._job.tally import Tally
from gemini_quota._pool.accounts import AccountClient
from gemini_quota._runtime.interrupt import Scope, interrupting
from gemini_quota._values.options import require_number


class Job:
    """The progress of a `guard.job` block. It can be read during the block and after it."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    @property
    def cost(self) -> float:
        """The estimated dollars of the calls that have ended, earlier runs included."""
        return round(self._tally.cost, 9)

    @property
    def done(self) -> int:
        """The answers so far, replayed ones included. Each embedded text counts as one."""
        return self._tally.done

    @property
    def forecast(self) -> Forecast | None:
        """The cost and the end of all `calls`. `None` without `calls`, or before any answer."""
        return self._tally.forecast()

    def __repr__(self) -> str:
        return f"Job(done={self.done}, cost={self.cost}, forecast={self.forecast})"


@contextmanager
def opened(
    policy: Policy,
    *,
    max_cost: float | None,
    timeout: float | None,
    resume: str | os.PathLike[str] | None,
    calls: int | None,
    progress: bool,
) -> Iterator[Job]:
    _check(max_cost, timeout, resume, calls)
    clock = policy.clock
    with ExitStack() as stack:
        file = None if resume is None else stack.enter_context(closing(JobFile(resume)))
        if file:
            current_record().forget_kept(file.origins)
        tally = Tally(clock, calls, file)
        block = Block(
            listener=tally.hear,
            job=tally,
            account=None if max_cost is None else AccountClient.of_job(max_cost, tally.cost),
            timer=None if timeout is None else (clock, clock.monotonic() + timeout),
            # With one of these, somebody is watching the job and may press Ctrl-C.
            scope=Scope() if file or progress or calls else None,
        )
        stack.enter_context(inside(block))
        stack.enter_context(covering_threads(policy))
        if progress:
            stack.enter_context(showing_progress(tally))
        if block.scope:
            stack.enter_context(interrupting(block.scope))
            stack.enter_context(stopping_cleanly(tally, block.scope))
        yield Job(tally)


def _check(max_cost: object, timeout: object, resume: object, calls: object) -> None:
    if max_cost is not None:
        require_number("max_cost", max_cost, least=0.000001, example=0.5)
    if timeout is not None:
        require_number("timeout", timeout, least=0.001, example=60)
    if calls is not None and (type(calls) is not int or calls < 0):
        raise ValueError(f"calls must be a whole number, as in calls=len(rows); got {calls!r}.")
    if resume == "" or not isinstance(resume, str | os.PathLike | None):
        raise TypeError(f'resume must be a path, as in resume="labels.db"; got {resume!r}.')
