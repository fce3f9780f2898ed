"""Which model a call goes to next, or which it waits for."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._call.lane import Lane
from gemini_quota._call.narrator import Narrator
from gemini_quota._call.patience import Patience
from gemini_quota._call.policy import Policy
from gemini_quota._ledger.admission import Hold, Ticket, TooLarge
from gemini_quota._ledger.remedy import REMEDIES
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._runtime.clock import Bell
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD

_arrivals = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Pause:
    """Sleep this long, or until the bell rings, and ask again."""

    seconds: float


@dataclass(slots=True)
class Granted:
    lane: Lane
    ticket: Ticket


@dataclass(frozen=True, slots=True)
class _Asleep:
    lane: Lane
    since: float
    counts: bool


class Chooser:
    def __init__(
        self, policy: Policy, exchange: Exchange[Any], lanes: Sequence[Lane], narrator: Narrator
    ) -> None:
        self._clock = policy.clock
        self._exchange = exchange
        self._lanes = lanes
        self._narrator = narrator
        self._patience = Patience(policy, renews=exchange.bulk)
        self._waiter = Waiter(next(_arrivals), self._clock.now(), lanes[0].load, exchange.bulk)
        self._asleep: _Asleep | None = None

    @property
    def waited(self) -> float:
        return self._patience.waited

    @property
    def bell(self) -> Bell:
        return self._waiter.bell

    def go_first(self) -> None:
        """For a call that blocks an event loop: the tasks ahead of it could never move."""
        self._waiter.order *= -1

    def choose(self) -> Granted | Pause | None:
        """`None` when nothing is left to try."""
        now = self._wake()
        held: list[tuple[Lane, Hold, int]] = []
        pool_holds: dict[str, Hold] = {}
        for lane in self._lanes:
            if lane.done:
                continue
            if hold := pool_holds.get(lane.ledger.pool):
                lane.held(hold, hold.cause)
                continue
            news = lane.lobby.news
            admission = lane.ask(self._waiter, now)
            if isinstance(admission, Ticket):
                self.leave()
                return Granted(lane, admission)
            if isinstance(admission, TooLarge):
                lane.too_large(admission.cause)
                continue
            hold = admission
            lane.held(hold, hold.cause)
            if seconds := self._patience.before_next_model(hold, lane.waited):
                return self._pause(lane, hold, seconds, news)
            held.append((lane, hold, news))
            if REMEDIES[hold.cause.kind].closes == "pool":
                pool_holds[lane.ledger.pool] = hold
            if hold.cause.quota_id == IDENTICAL_PAYLOAD:
                break  # That limit spans models.
        return None if self._exchange.has_fallback else self._last_resort(held)

    def leave(self) -> None:
        if self._asleep:
            lane, self._asleep = self._asleep.lane, None
            lane.lobby.leave(lane.line, self._waiter)

    def _last_resort(self, held: list[tuple[Lane, Hold, int]]) -> Pause | None:
        held.sort(key=lambda entry: entry[1].wait)
        holds = [hold for _, hold, _ in held]
        for lane, hold, news in held:
            if seconds := self._patience.as_last_resort(hold):
                return self._pause(lane, hold, seconds, news)
        for lane, hold, news in held:
            if seconds := self._patience.for_reset(hold, holds):
                return self._pause(lane, hold, seconds, news, counts=False)
        return None

    def _pause(
        self, lane: Lane, hold: Hold, seconds: float, news: int, *, counts: bool = True
    ) -> Pause:
        now = self._clock.now()
        if not self._asleep:
            self._waiter.bell = Bell()
        elif self._asleep.lane is not lane:
            self.leave()
        self._asleep = _Asleep(lane, now, counts)
        self._waiter.wakes_at = now + seconds
        if hold.alone:
            lane.sleep(self._waiter)
        else:
            lane.lobby.queue(lane.line, self._waiter, hold, now, news)
        self._narrator.waiting(lane, hold)
        return Pause(seconds)

    def _wake(self) -> float:
        """Count the time slept. The place in line is kept until the call goes elsewhere."""
        now = self._clock.now()
        if self._asleep:
            # A new bell before we look, so that no ring between looking and sleeping is lost.
            self._waiter.bell = Bell()
            lane, patience = self._asleep.lane, self._patience
            slept = max(0.0, now - self._asleep.since)
            patience.waited += slept
            if self._asleep.counts:
                patience.spent += slept
                lane.waited += slept
            if patience.renews:
                patience.spent = min(patience.spent, now - lane.lobby.served_at(lane.line))
        return now
