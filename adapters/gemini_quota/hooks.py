"""Ready-made hooks for `QuotaGuard(on_event=...)`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from gemini_quota._call.policy import Policy
from gemini_quota._call.standing import Watcher, statuses
from gemini_quota._pool.status import ModelStatus
from gemini_quota._report.event_lines import encode
from gemini_quota._runtime.extras import needs_extra
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.events import Event

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider, Observation

__all__ = ["JsonLines", "OpenTelemetry"]

_WAIT_BUCKETS = (0, 1, 2, 5, 10, 30, 60, 120, 300, 600, 3_600)


class JsonLines:
    """Appends each event to a file as one line of JSON, for `gemini-quota report`.

    Threads and processes may share a file on a local POSIX disk, and it may be rotated at any time.
    A file that the hook creates can be read only by its user.

    Raises:
        OSError: If the file cannot be written.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._append(b"")

    def __call__(self, event: Event) -> None:
        self._append(encode(event))

    def __repr__(self) -> str:
        return f"JsonLines({str(self.path)!r})"

    def _append(self, data: bytes) -> None:
        private = partial(os.open, mode=0o600)
        with open(self.path, "a+b", buffering=0, opener=private) as file, _locked(file):
            if data and _ends_in_mid_line(file):
                data = b"\n" + data
            if file.write(data) < len(data):
                raise OSError(f"Only part of an event fitted into {self.path}. Is the disk full?")


def _ends_in_mid_line(file: FileIO) -> bool:
    """Whether a full disk or a killed process has left half a line at the end of the file."""
    if not (file.seekable() and file.seek(0, os.SEEK_END)):
        return False
    file.seek(-1, os.SEEK_END)
    return file.read(1) != b"\n"


@contextmanager
def _locked(file: FileIO) -> Iterator[None]:
    """Keep other writers out, so that a line that is being written is not taken for half a line."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        # Closing the file would leave the lock with any child that was forked meanwhile.
        fcntl.flock(file, fcntl.LOCK_UN)


class OpenTelemetry(Watcher):
    """Records each event in OpenTelemetry metrics and on the current span.

    | Metric | Instrument | Attributes, besides `gen_ai.request.model` |
    |---|---|---|
    | `gemini_quota.events` | counter | `gemini_quota.type`, `gemini_quota.kind` |
    | `gemini_quota.tokens` | counter, of answers | `gen_ai.token.type` |
    | `gemini_quota.wait` | histogram of the seconds that each answer waited | |
    | `gemini_quota.cost` | counter of estimated dollars, failed calls too | `gemini_quota.type` |

    An event about a budget also has `gemini_quota.quota_id`, which says whose budget it is. The
    gauges `gemini_quota.budget.left` and `gemini_quota.model.closed` read the ledger of the pools
    that this process has used last. A call's label and id are on span events only.

    Args:
        meter_provider: The default is the global one, even if that is set later.
    """

    def __init__(self, meter_provider: "MeterProvider | None" = None) -> None:
        with needs_extra("otel", "The OpenTelemetry hook"):
            from opentelemetry import metrics, trace

        self._meter_provider = meter_provider
        self._current_span, self._observation = trace.get_current_span, metrics.Observation
        meter = metrics.get_meter("gemini_quota", meter_provider=meter_provider)
        self._events = meter.create_counter(
            "gemini_quota.events", "{event}", "Answers, refusals and what was done about them."
        )
        self._tokens = meter.create_counter(
            "gemini_quota.tokens", "{token}", "Tokens of answered requests."
        )
        self._wait = meter.create_histogram(
            "gemini_quota.wait",
            "s",
            "How long each answered call waited.",
            explicit_bucket_boundaries_advisory=_WAIT_BUCKETS,
        )
        self._cost = meter.create_counter(
            "gemini_quota.cost", "{USD}", "Estimated cost of calls to models that have a price."
        )
        self._policies: dict[object, Policy] = {}
        meter.create_observable_gauge(
            "gemini_quota.budget.left", [self._left], "{USD}", "What is left of each pool budget."
        )
        meter.create_observable_gauge(
            "gemini_quota.model.closed", [self._closed], "1", "1 while a model is closed, else 0."
        )

    def watch(self, policy: Policy) -> None:
        """The latest guard of each kind stands for all, since one may be built for each call."""
        kind = policy.named_store, policy.pool_name, policy.own_options.priority, not policy.budget
        self._policies[kind] = policy

    def _statuses(self, *, with_budget: bool = False) -> Iterator[ModelStatus]:
        for policy in list(self._policies.values()):
            if not with_budget or policy.current_budget():
                states = {name: policy.pool(name).ledger.read() for name in policy.store.recent()}
                yield from statuses(policy, states)

    def _left(self, _: object) -> list["Observation"]:
        left: dict[tuple[str, str], float] = {}
        for status in self._statuses(with_budget=True):
            for budget in status.budgets:
                key = status.pool, budget.period
                left[key] = max(budget.left, left.get(key, 0.0))
        return [
            self._observation(dollars, {"gemini_quota.pool": pool, "gemini_quota.period": period})
            for (pool, period), dollars in left.items()
        ]

    def _closed(self, _: object) -> list["Observation"]:
        return [
            self._observation(
                int(status.state == "closed"),
                {"gemini_quota.pool": status.pool, "gen_ai.request.model": status.model},
            )
            for status in self._statuses()
        ]

    def __call__(self, event: Event) -> None:
        model = {"gen_ai.request.model": event.model}
        kind = {"gemini_quota.kind": event.kind.value} if event.kind else {}
        if event.kind is Kind.BUDGET and event.quota_id:
            kind["gemini_quota.quota_id"] = event.quota_id
        self._events.add(1, {**model, "gemini_quota.type": event.type, **kind})
        if event.type == "answer":
            self._tokens.add(event.input_tokens, {**model, "gen_ai.token.type": "input"})
            self._tokens.add(event.output_tokens, {**model, "gen_ai.token.type": "output"})
            self._wait.record(event.wait, model)
        if event.cost:
            self._cost.add(event.cost, {**model, "gemini_quota.type": event.type})

        span = self._current_span()
        if span.is_recording():
            # A span's attribute cannot be a mapping, so `shrunk` is written as JSON.
            fields = {
                f"gemini_quota.{name}": json.dumps(value) if isinstance(value, dict) else value
                for name, value in asdict(event).items()
                if name not in ("type", "time", "model", "kind") and value not in (None, "")
            }
            span.add_event(f"gemini_quota.{event.type}", {**model, **kind, **fields})

    # Instruments hold locks, which would make a guarded model impossible to copy or pickle.
    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple["MeterProvider | None"]]:
        return type(self), (self._meter_provider,)
