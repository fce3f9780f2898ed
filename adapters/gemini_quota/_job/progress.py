"""A job's progress bar, in a terminal or a notebook."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gemini_quota._job.tally import Tally
from gemini_quota._report.advice import dollars

_EVERY = 0.5
"""Seconds between updates. A thread makes them, so the bar also moves while every call waits."""


@contextmanager
def showing_progress(tally: Tally) -> Iterator[None]:
    from tqdm.auto import tqdm

    # tqdm's own estimate of the time left knows nothing of limits or replayed answers.
    layout = "{percentage:3.0f}%|{bar:10}| {desc}" if tally.calls else "{desc}"
    bar = tqdm(total=tally.calls, desc=describe(tally), bar_format=layout, dynamic_ncols=True)
    ended = threading.Event()

    def update() -> None:
        bar.n = min(tally.done + tally.failed, tally.calls or 0)
        bar.set_description_str(describe(tally))

    def keep_updating() -> None:
        while not ended.wait(_EVERY):
            update()

    thread = threading.Thread(target=keep_updating, name="gemini-quota", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        update()
        bar.close()


def describe(tally: Tally) -> str:
    """For example: 20/20,000 done, 1 failed, $0.0140 of about $14.00, ends Thu 09:30."""
    line = f"{tally.done:,}/{tally.calls:,} done" if tally.calls else f"{tally.done:,} done"
    line += f", {tally.failed:,} failed" * bool(tally.failed) + f", {dollars(tally.cost)}"
    if (forecast := tally.forecast()) and tally.done + tally.failed < (tally.calls or 0):
        if forecast.cost is not None:
            line += f" of about {dollars(forecast.cost)}"
        if forecast.finishes_at:
            line += f", ends {forecast.finishes_at.astimezone():%a %d %b %H:%M}"
    if waits := list(tally.waiting.copy().values()):
        line += f"; {len(waits):,} held: {max(waits, key=lambda wait: wait.time).detail}"
    return line
