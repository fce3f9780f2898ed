"""What a job's calls have done so far."""

import threading
from collections import defaultdict

from gemini_quota._call.reporter import Ending, Onlooker
from gemini_quota._job.file import JobFile
from gemini_quota._job.forecast import Forecast, Sample, forecast
from gemini_quota._runtime.clock import Clock
from gemini_quota._values.events import Event


class Tally(Onlooker):
    """Counts a job's answers, failures and dollars. Each embedded text counts as a call."""

    def __init__(self, clock: Clock, calls: int | None, file: JobFile | None) -> None:
        self.calls, self.file, self._clock = calls, file, clock
        self.cost = file.earlier_cost if file else 0.0
        self.done = self.failed = 0
        self.slowest = 0.0
        """The most seconds that an answer has taken, without its waits."""
        self.under_way: set[str | None] = set()
        """The calls that have a request in flight."""
        self.waiting: dict[str | None, Event] = {}
        """The latest `wait` event of each call that is waiting."""
        self._booked: defaultdict[str | None, float] = defaultdict(float)
        self._samples: defaultdict[tuple[str, ...], Sample] = defaultdict(Sample)
        self._lock = threading.RLock()

    def sending(self, call: str, dollars: float, *, in_batch_job: bool) -> None:
        """Book the request in the file now, so that it still counts if the process is killed.

        A batch job's row outlives the process, and counts in the run that collects it.
        """
        self.waiting.pop(call, None)
        if not in_batch_job:
            self.under_way.add(call)
            self._booked[call] += dollars
            if self.file:
                self.file.add_cost(dollars)

    def hear(self, event: Event) -> None:
        if event.type == "wait":
            self.waiting[event.call] = event
        elif event.type == "refusal":
            self.under_way.discard(event.call)

    def ended(self, ending: Ending) -> None:
        event, chain = ending.event, tuple(each.route.entry for each in ending.candidates)
        answered = event.type == "answer"
        # A batch row without an answer counts in the run that collects it.
        dollars = (event.cost or 0.0) if answered or not event.model.endswith("@batch") else 0.0
        with self._lock:
            self.cost += dollars
            if answered:
                self.done += ending.calls
                self.slowest = max(self.slowest, ending.seconds - event.wait)
                self._samples[chain].add(ending, self._clock.now())
            elif event.kind:  # A call that was cancelled has none.
                self.failed += ending.calls
        booked = self._booked.pop(event.call, 0.0)
        if self.file:
            self.file.add_cost(dollars - booked)
        self.waiting.pop(event.call, None)
        self.under_way.discard(event.call)

    def served(self, calls: int) -> None:
        with self._lock:
            self.done += calls

    def forecast(self) -> Forecast | None:
        if self.calls is None:
            return None
        with self._lock:
            left, file = self.calls - self.done - self.failed, self.file
            # Stored answers are expected to be replayed, unless this run seems to ask other things.
            if file and (file.claimed or not self._samples):
                left -= file.stored - file.claimed
            samples = [sample for sample in self._samples.values() if sample.calls]
            if samples or left <= 0:
                now = self._clock.now()
                return forecast(samples, max(0, left), len(self.under_way), self.cost, now)
            if file and file.stored:
                return Forecast(self.cost + left * file.stored_cost / file.stored, None)
            return None
