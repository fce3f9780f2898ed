"""Which requests reach a model, and what the test wants each of those to get."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemini_quota._runtime.clock import Clock
from gemini_quota.testing._counters import Counters
from gemini_quota.testing._errors import ApiError, bad_request
from gemini_quota.testing._failures import scripted_error
from gemini_quota.testing._quotas import Quota
from gemini_quota.testing._request import EMBEDDING, Request
from gemini_quota.testing._script import Failure, Reply, Script, Step, as_outcome
from gemini_quota.testing._settings import Settings

_UNLIMITED = Quota()


@dataclass(frozen=True, slots=True)
class Outage:
    failure: Failure
    until: float


class Gate:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.retired: set[str] = set()
        self.outages: dict[str | None, Outage] = {}
        self._script = Script()
        self._counters: defaultdict[tuple[str, str], Counters] = defaultdict(Counters)
        self._lock = threading.Lock()

    def error(self, request: Request, failure: Failure) -> ApiError:
        return scripted_error(request, failure, paid=self.settings.spend is not None)

    def script(self, steps: Iterable[Step], model: str | None) -> None:
        with self._lock:
            self._script.add(steps, model)

    @contextmanager
    def admit(self, request: Request) -> Iterator[Reply]:
        """Raise the request's error, or give its reply and count it unless it fails after all."""
        with self._lock:
            now = self.clock.now()
            for outage in map(self.outages.get, (request.model, None)):
                if outage and now < outage.until:
                    raise self.error(request, outage.failure)
            counters = self._counters[request.project, request.tier]
            quotas = self.settings.quotas
            quota = quotas.get(request.model) or quotas.get("*", _UNLIMITED)
            charges = counters.admit(request, now, quota, self.settings.spend)
            scripted = self._script.take(request.model, embedding=request.method in EMBEDDING)
        served = False
        try:
            outcome = scripted or self._ask(request)
            if isinstance(outcome, Failure):
                raise self.error(request, outcome)
            yield outcome
            served = outcome.then is None
        finally:
            with self._lock:
                if served:
                    counters.bill_output(request.output_tokens, now, self.settings.spend)
                else:
                    counters.refund(charges)

    def _ask(self, request: Request) -> Reply | Failure:
        reply = self.settings.reply
        try:
            return as_outcome(reply(request) if reply else None)
        except Exception as error:
            # A 500 would be retried, and the mistake would pass for an outage.
            message = f"FakeGemini's reply function failed: {error!r}"
            raise bad_request(request, message) from error
