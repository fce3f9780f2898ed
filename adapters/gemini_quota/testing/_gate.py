"""Which requests reach a model, and what the test wants each of those to get."""

import functools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._conditions import Chance, Conditions, Draw
from gemini_quota.testing._counters import Counters
from gemini_quota.testing._errors import ApiError, bad_request
from gemini_quota.testing._failures import scripted_error
from gemini_quota.testing._quotas import Quota
from gemini_quota.testing._request import EMBEDDING, METERED, Request
from gemini_quota.testing._script import Failure, Reply, Script, Step, as_outcome
from gemini_quota.testing._settings import Settings

_UNLIMITED = Quota()


@dataclass(frozen=True, slots=True)
class Outage:
    failure: Failure
    until: float


class Gate:
    def __init__(self, settings: Settings, clock: Clock, seed: int) -> None:
        self.settings = settings
        self.clock = clock
        self.retired: set[str] = set()
        self.outages: dict[str | None, Outage] = {}
        self._script = Script()
        self._counters: defaultdict[tuple[str, str], Counters] = defaultdict(Counters)
        self._chance = functools.cache(functools.partial(Chance, seed))
        self._serving: Counter[str] = Counter()
        self._lock = threading.Lock()

    def error(self, request: Request, failure: Failure) -> ApiError:
        return scripted_error(request, failure, paid=self.settings.spend is not None)

    def script(self, steps: Iterable[Step], model: str | None) -> None:
        with self._lock:
            self._script.add(steps, model)

    @contextmanager
    def admit(self, request: Request) -> Iterator[tuple[Reply, Draw | None]]:
        """Raise the request's error, or give its reply and count it unless it fails after all.

        A request that gets through is being served until `release`.
        """
        conditions = self._conditions(request)
        with self._lock:
            now = self.clock.now()
            for outage in map(self.outages.get, (request.model, None)):
                if outage and now < outage.until:
                    raise self.error(request, outage.failure)
            counters = self._counters[request.project, request.tier]
            charges = counters.admit(request, now, self._quota(request), self.settings.spend)
            if conditions and (kind := self._failure(request.model, conditions)):
                counters.refund(charges)
                raise self.error(request, Failure(kind))
            scripted = self._script.take(request.model, embedding=request.method in EMBEDDING)
            draw = self._chance(request.model).answer(conditions) if conditions else None
            self._serving[request.model] += 1
        served = False
        try:
            outcome = scripted or self._ask(request)
            if isinstance(outcome, Failure):
                raise self.error(request, outcome)
            yield outcome, draw
            served = outcome.then is None
        except BaseException:
            self.release(request)
            raise
        finally:
            with self._lock:
                if served:
                    counters.bill_output(request.output_tokens, now, self.settings.spend)
                else:
                    counters.refund(charges)

    def release(self, request: Request) -> None:
        with self._lock:
            self._serving[request.model] -= 1

    def fail(self, request: Request, error: ApiError) -> float:
        """Note that the request ends in this error. Returns the seconds that the error takes."""
        request.kind, request.refused = error.kind, True
        conditions = self._conditions(request)
        if conditions is None or request.method not in METERED:
            return 0.0
        with self._lock:
            if conditions.failures_count and error.status != 429:
                counters = self._counters[request.project, request.tier]
                counters.charge(request, self.clock.now(), self._quota(request))
            return self._chance(request.model).error_delay(error.status)

    def _failure(self, model: str, conditions: Conditions) -> Kind | None:
        if conditions.concurrency is not None and self._serving[model] >= conditions.concurrency:
            return Kind.UNKNOWN_429
        return self._chance(model).failure(conditions)

    def _quota(self, request: Request) -> Quota:
        quotas = self.settings.quotas
        return quotas.get(request.model) or quotas.get("*", _UNLIMITED)

    def _conditions(self, request: Request) -> Conditions | None:
        conditions = self.settings.conditions
        return conditions.get(request.model) or conditions.get("*")

    def _ask(self, request: Request) -> Reply | Failure:
        reply = self.settings.reply
        try:
            return as_outcome(reply(request) if reply else None)
        except Exception as error:
            # A 500 would be retried, and the mistake would pass for an outage.
            message = f"FakeGemini's reply function failed: {error!r}"
            raise bad_request(request, message) from error
