"""Admits or refuses each request, and picks the scripted outcome of those that it admits."""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing import _prices
from gemini_quota.testing._clock import VirtualClock
from gemini_quota.testing._conditions import Chance, Conditions, Draw
from gemini_quota.testing._counters import Counters
from gemini_quota.testing._errors import ApiError, bad_request
from gemini_quota.testing._failures import typical_error
from gemini_quota.testing._request import EMBEDDING, METERED, Request
from gemini_quota.testing._script import Failure, Reply, Script, as_outcome
from gemini_quota.testing._settings import Settings, for_model, model_names


class Gate:
    def __init__(self, settings: Settings, clock: Clock, seed: int) -> None:
        self.settings = settings
        self.clock = clock
        self.retired: set[str] = set()
        self.outages: dict[str | None, tuple[Failure, float]] = {}
        """For each model, or `None` for all of them, its failure and when that ends."""
        self.script = Script()
        self._counters: defaultdict[str, Counters] = defaultdict(lambda: Counters(settings))
        self._chance = functools.cache(functools.partial(Chance, seed))
        self._seats: defaultdict[str, dict[int, float]] = defaultdict(dict)
        """For each model, the ids of the requests that it is serving, and when each will end."""
        self._lock = threading.Lock()

    def error(self, request: Request, failure: Failure) -> ApiError:
        if failure.kind is None:
            body = "" if failure.body is None else failure.body
            return ApiError(None, failure.status, body, failure.headers)
        paid = self.settings.spend is not None
        error = typical_error(request, Kind(failure.kind), failure.retry_after, paid=paid)
        error.headers = {**error.headers, **failure.headers}
        return error

    def request_travel(self, request: Request) -> float:
        """Seconds that the request is on its way before it arrives."""
        if conditions := self._conditions(request):
            with self._lock:
                return self._chance(_servers(request)).request_travel(conditions)
        return 0.0

    @contextmanager
    def admit(self, request: Request) -> Iterator[tuple[Reply, Draw | None]]:
        """Raise the error that refuses the request, or yield its reply.

        An admitted request uses quota, unless it fails before anything is billed. It also holds
        one of the model's seats until `release`.
        """
        with self._lock:
            now, names = self.clock.now(), self._names(request)
            for failure, until in filter(None, map(self.outages.get, (*names, None))):
                if now < until:
                    raise self.error(request, failure)
            counters = self._counters_for(request)
            refunds = counters.admit(request, now)
            conditions, servers = self._conditions(request), _servers(request)
            if conditions and (kind := self._failure(servers, conditions)):
                for refund in refunds:
                    refund()
                raise self.error(request, Failure(kind))
            scripted = self.script.take(names, embedding=request.method in EMBEDDING)
            draw = self._chance(servers).answer(conditions) if conditions else None
            self._seats[servers][id(request)] = math.inf
        served = False
        try:
            outcome = scripted or self._ask(request)
            if isinstance(outcome, Failure):
                raise self.error(request, outcome)
            yield outcome, draw
            served = outcome.then is None or request.cost > 0
        except BaseException:
            self.release(request)
            raise
        finally:
            with self._lock:
                if served:
                    counters.bill_output(request.output_tokens, now)
                else:
                    for refund in refunds:
                        refund()

    def release(self, request: Request) -> None:
        with self._lock:
            self._seats[_servers(request)].pop(id(request), None)

    def release_after(self, request: Request, seconds: float) -> None:
        """Free the request's seat when the model is done, before the client has the answer."""
        with self._lock:
            self._seats[_servers(request)][id(request)] = self.clock.now() + seconds

    def bill(self, request: Request, seconds: float, real_seconds: float) -> None:
        """Price an answer now, and count it against the spend limit once it has ended."""
        request.cost = _prices.cost(request)
        if not isinstance(self.clock, VirtualClock):
            seconds += real_seconds
        with self._lock:
            self._counters_for(request).bill(request.cost, self.clock.now() + seconds)

    def fail(self, request: Request, error: ApiError) -> float:
        """Note that the request ends in this error. Returns the seconds that the error takes."""
        request.kind, request.refused = error.kind, True
        conditions = self._conditions(request)
        if conditions is None or request.method not in METERED:
            return 0.0
        with self._lock:
            if conditions.failures_count and error.status != 429:
                self._counters_for(request).charge(request, self.clock.now())
            return self._chance(_servers(request)).error_delay(conditions, error.status)

    def _failure(self, servers: str, conditions: Conditions) -> Kind | None:
        if conditions.concurrency is not None:
            now = self.clock.now()
            if sum(now < end for end in self._seats[servers].values()) >= conditions.concurrency:
                return Kind.UNKNOWN_429
        return self._chance(servers).failure(conditions)

    def _counters_for(self, request: Request) -> Counters:
        """A row of a batch job neither finds the standard limits used nor uses them."""
        is_row = request.served_tier == "batch"
        return Counters(self.settings) if is_row else self._counters[request.project]

    def _conditions(self, request: Request) -> Conditions | None:
        named = functools.partial(for_model, self.settings.conditions, self.settings, request)
        return named(f"@{request.served_tier}") or named()

    def _names(self, request: Request) -> list[str]:
        plain = model_names(self.settings, request)
        return [*(f"{name}@{request.served_tier}" for name in plain), *plain]

    def _ask(self, request: Request) -> Reply | Failure:
        reply = self.settings.reply
        try:
            return as_outcome(reply(request) if reply else None)
        except Exception as error:
            # A 500 would be retried, and the mistake would pass for an outage.
            message = f"FakeGemini's reply function failed: {error!r}"
            raise bad_request(request, message) from error


def _servers(request: Request) -> str:
    """The name of the model and tier. Each has its own seats and its own random numbers."""
    return f"{request.version}@{request.served_tier}".removesuffix("@standard")
