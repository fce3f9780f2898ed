"""What a call does next: send to a model, wait, or fail. This is the only place that decides."""

import math
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._call.candidate import Candidate
from gemini_quota._call.history import History
from gemini_quota._call.options import DEFAULT_MAX_WAIT, Options
from gemini_quota._call.steps import Fail, Listen, Send, Step, Wait
from gemini_quota._ledger.ask import Hold, Urgency
from gemini_quota._ledger.remedy import HOUR, MINUTE, RETRY_TIME, STOCK_TRIES, remedy_for

_MOST_TIMEOUTS = 2
"""One timeout may be a request that hung. After two, the request itself is the likely cause."""
_LONGEST_FOR_RESET = 49 * HOUR
"""The longest wait for Google's daily reset: two days, one of which may have 25 hours."""
_LONGEST_SLEEP = 10 * MINUTE
"""The first call in a queue wakes this often, to log progress and notice a change of the clock."""
UNKNOWN_MODELS_SHARE = 0.8
"""The share of a call's time for which a model that has never answered may be merely slow.

A larger share loses more calls when a model hangs from the start. A smaller one sends a new
process's first calls twice when the model is healthy but slow.
"""
_SHORTEST_SLEEP = 0.001
_LOOK_AGAIN = 0.5
"""Seconds before a call asks again for an extra request that it was denied."""


def next_step(options: Options, history: History, now: float) -> Step:
    if history.timeouts >= _MOST_TIMEOUTS or now >= history.deadline:
        return Fail()
    moment = _Moment(options, history, now)
    return moment.beside_silent_requests() if history.in_flight else moment.choose()


def _until_recheck(hold: Hold) -> float:
    return hold.recheck if hold.queued else min(hold.recheck, _LONGEST_SLEEP)


class _Moment(Struct, frozen=True):
    options: Options
    history: History
    now: float

    def choose(self) -> Step:
        """Pick the first model that can take the call or is worth waiting for."""
        passed_over: dict[int, Candidate] = {}
        for index, candidate in self._usable():
            passed_over[index] = candidate
            time_left = self._handover(index) - self.now
            if candidate.exhausted or (candidate.failures and time_left <= 0):
                continue
            if self._may_ask(candidate):
                return Send(index)
            if candidate.hold and candidate.hold.skip:
                continue
            patience = time_left - self._time_to_answer(candidate)
            if self.now >= candidate.not_before:
                # Keep time for the fallback's retries, or the same share of a shorter `max_wait`.
                kept = RETRY_TIME * min(1, self.options.max_wait / DEFAULT_MAX_WAIT)
                patience = min(patience, self.options.max_wait - kept - self.history.spent)
            if self.options.fallback_after is not None:
                patience = min(patience, self.options.fallback_after - candidate.waited)
            if wait := self._wait(index, patience):
                return self._unless_contested(wait)
        return Fail() if self.history.has_fallback else self._last_resort(passed_over)

    def beside_silent_requests(self) -> Step:
        """Listen to the requests in flight, and add one only if they may miss the deadline."""
        history, deadline = self.history, self.options.deadline
        left = history.deadline - self.now
        index, sent = max(history.in_flight)
        # The batch tier ends a request itself, in time for a fallback.
        if deadline is None or not history.repeatable or history.candidates[index].is_batch:
            return Listen(left)
        candidate, speed = history.candidates[index], history.candidates[index].speed
        later = {at: other for at, other in self._usable() if at > index and not other.exhausted}

        handover, unrationed = self._handover_from_silent(index)
        for at, other in later.items() if self.now >= handover else ():
            if self._may_ask(other):
                return Send(at, extra=self.now < unrationed)

        if speed:
            # A hedge is another request to this model. Each goes sooner, to leave it time.
            half_left = (history.deadline - sent) / 2
            hedge = sent + min(speed.slow, max(speed.slow / len(history.in_flight), half_left))
        else:
            hedge = max(sent + deadline / 2, handover if later else sent)
        in_time = self._time_to_answer(candidate) < left
        if self.now >= hedge and in_time and self._may_ask(candidate):
            return Send(index, extra=True)
        # A request that is already due has been held back, so the call looks again shortly.
        moments = (at - self.now if at > self.now else _LOOK_AGAIN for at in (handover, hedge))
        return Listen(max(min(*moments, left), _SHORTEST_SLEEP))

    def _usable(self) -> Iterator[tuple[int, Candidate]]:
        """The models that are not skipped, and that an earlier model's error does not rule out."""
        closed_pools = set()
        for index, candidate in enumerate(self.history.candidates):
            if candidate.skip_reason or candidate.pool in closed_pools:
                continue
            yield index, candidate
            remedy = remedy_for(candidate.cause)
            if remedy.scope == "call" and candidate.failures:
                return
            if remedy.covers_pool and candidate.hold:
                closed_pools.add(candidate.pool)

    def _may_ask(self, candidate: Candidate) -> bool:
        return not candidate.hold and self.now >= candidate.not_before

    def _time_to_answer(self, candidate: Candidate) -> float:
        """The model's usual time, capped because other calls' answers may be far longer."""
        usual = candidate.speed.usual if candidate.speed else 0.0
        return min(usual, (self.options.deadline or 0.0) / 4)

    def _handover(self, index: int) -> float:
        """When the call must turn from this model, so that the next has time to answer."""
        deadline, ends = self.options.deadline, self.history.deadline
        later = (c for at, c in self._usable() if at > index and not (c.hold and c.hold.skip))
        if deadline is None or (following := next(later, None)) is None:
            return ends
        return ends - min(following.speed.slow if following.speed else deadline / 3, deadline / 2)

    def _handover_from_silent(self, index: int) -> tuple[float, float]:
        """When a call may leave a silent model, and from when that is not an extra request.

        In a new process, a model that hangs looks the same as one that is slow. So only the few
        calls that the allowance covers leave it early, until its silence has gone on too long.
        """
        candidate, ends = self.history.candidates[index], self.history.deadline
        began, speed = candidate.first_sent, candidate.speed
        # A model whose turn came late still gets half of the time that was left.
        half_way = (began + ends) / 2
        handover = max(self._handover(index), half_way)
        if speed:
            return handover if candidate.unreliable else max(handover, began + speed.slow), began
        if candidate.unreliable:  # It has only ever missed, so the next model is the better hope.
            return half_way, began
        late = began + (ends - began) * UNKNOWN_MODELS_SHARE
        return min(handover, late), late

    def _last_resort(self, candidates: dict[int, Candidate]) -> Step:
        """Decide when every model has been passed over.

        The call waits for a limit that ends soon. Failing that, it keeps trying the models that
        give errors, and failing that, it waits for a reset if the guard allows it.
        """
        failing = {index: c for index, c in candidates.items() if c.failing}
        ending: list[int] = []
        for index, candidate in candidates.items():
            if index in failing:
                continue
            if self._may_ask(candidate):
                return Send(index)
            # A hold with no wait depends on a request in flight, whose outcome comes soon.
            if (
                not (hold := candidate.hold)
                or remedy_for(hold.cause).ends == "soon"
                or not hold.wait
            ):
                ending.append(index)
        if wait := self._shortest_wait(ending):
            return self._unless_contested(wait)

        for index, candidate in sorted(failing.items(), key=lambda item: item[1].failures):
            urgency = Urgency.INSISTENT if candidate.failures < STOCK_TRIES else Urgency.EAGER
            if self.now >= candidate.not_before and candidate.urgency < urgency:
                return Send(index, urgency)
        if ending or failing or not self.options.wait_for_reset:
            return self._shortest_wait(list(failing)) or Fail()
        return self._wait_for_reset(candidates) or Fail()

    def _shortest_wait(self, indexes: list[int]) -> Wait | None:
        left = self.history.deadline - self.now
        waits = (
            self._wait(
                index, left - self._time_to_answer(self.history.candidates[index]), hopeful=True
            )
            for index in indexes
        )
        return min(filter(None, waits), key=lambda wait: wait.hold.wait, default=None)

    def _wait(self, index: int, patience: float, *, hopeful: bool = False) -> Wait | None:
        """The wait for a model, or `None` if it would outlast `patience` or `max_wait`.

        A `hopeful` call ignores the part of the wait that rests on a learned limit, which may rise.
        """
        candidate, max_wait = self.history.candidates[index], self.options.max_wait
        backoff = candidate.not_before - self.now
        hold = Hold(candidate.cause, backoff, backoff) if backoff > 0 else candidate.hold
        assert hold is not None
        needed = hold.wait - hold.uncertain if hopeful else hold.wait
        left = max_wait - self.history.spent
        renewed = self.history.renews and needed < max_wait
        if min(patience - needed, left if renewed else left - needed) <= _SHORTEST_SLEEP:
            return None
        seconds = max(min(_until_recheck(hold), left, patience), _SHORTEST_SLEEP)
        # Waiting to see what requests in flight cost uses up `max_wait` only in a hurried call.
        hurried = max_wait < DEFAULT_MAX_WAIT or self.options.fallback_after is not None
        counts = hurried or not hold.lacks_room
        return Wait(index, hold, seconds, in_line=backoff <= 0, counts=counts)

    def _wait_for_reset(self, candidates: dict[int, Candidate]) -> Wait | None:
        holds = {index: c.hold for index, c in candidates.items() if c.hold}
        longest = max(_LONGEST_FOR_RESET, self.options.max_wait) - self.history.waited
        for index, hold in sorted(holds.items(), key=lambda item: item[1].wait):
            # The user's own limits renew on a known date, so they are waited for however far off.
            in_time = (hold.wait < longest or not hold.cause.status) and (
                self.now + hold.wait < self.history.deadline
            )
            if remedy_for(hold.cause).ends == "at reset" and in_time:
                return Wait(index, hold, _until_recheck(hold), counts=False)
        return None

    def _unless_contested(self, wait: Wait) -> Send | Wait:
        """Send anyway after half of the call's time, if another client may be taking the quota.

        A client that never backs off would otherwise get all that this one leaves.
        """
        candidate, options = self.history.candidates[wait.index], self.options
        if not wait.hold.contested or candidate.failures >= STOCK_TRIES:
            return wait
        polite_for = min(options.max_wait, options.deadline or math.inf) / 2 - self.history.spent
        if polite_for > _SHORTEST_SLEEP:
            return replace(wait, seconds=min(wait.seconds, polite_for))
        insisted = candidate.urgency is Urgency.INSISTENT
        return wait if insisted else Send(wait.index, Urgency.INSISTENT)
