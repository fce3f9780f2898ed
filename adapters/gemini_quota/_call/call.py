"""A call's state machine. It decides everything, and neither sends nor sleeps."""

import functools
import itertools
import random
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from gemini_quota._call.chooser import Chooser, Granted, Pause
from gemini_quota._call.exchange import Attempt, Exchange, Reading, T
from gemini_quota._call.lane import Lane
from gemini_quota._call.lazy import LazyList
from gemini_quota._call.narrator import Narrator
from gemini_quota._call.policy import Policy
from gemini_quota._call.shape import Shape, Shaper
from gemini_quota._classify import classify
from gemini_quota._ledger.admission import Ticket
from gemini_quota._ledger.outcomes import Refusal, Ruling
from gemini_quota._ledger.remedy import OUTAGE_RETRIES, REMEDIES, Action, backoff
from gemini_quota._ledger.window import Load
from gemini_quota._shrink.tokens import load_tokenizer, size
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Kind
from gemini_quota._values.error import QuotaError
from gemini_quota._values.options import Shrink

AGAIN = Pause(0.0)

_serials = itertools.count()
# Of the system, so that neither a seeded application nor a fork makes callers retry in step.
_jitter = random.SystemRandom().random


class Divide(Exception):  # noqa: N818 (a signal to `embed`, which users never see)
    """A batch is too large for the minute limit."""


@dataclass(slots=True)
class _Flight:
    lane: Lane
    ticket: Ticket
    shape: Shape
    counted: tuple[int, int] = (0, 0)
    """The input and output tokens that the ledger has been told of."""

    @property
    def tokens(self) -> int:
        cut = self.shape.attempt.cut
        return cut.tokens_after if cut else self.ticket.load.input_tokens


class Call(Generic[T]):
    """The order is `admit`, `prepare`, then `answered` or `failed`, and in the end `close`."""

    def __init__(self, policy: Policy, exchange: Exchange[T], *, streaming: bool = False) -> None:
        self.policy = policy
        self.exchange = exchange
        self.attempts = 0
        self._streaming = streaming
        self._serial = next(_serials)
        self._estimate = size(exchange.turns)
        lane = functools.partial(Lane, policy, exchange, self._estimate)
        self._lanes = LazyList(len(exchange.routes), lane)
        self._narrator = Narrator(policy)
        self.chooser = Chooser(policy, exchange, self._lanes, self._narrator)
        self._shaper = Shaper(exchange, policy.shrink, streaming=streaming)
        self._granted: Granted | None = None
        self._flight: _Flight
        self._sending = False
        # A cancelled task closes its call while a worker thread may still be admitting it.
        self._lock = threading.Lock()
        self._closed = False
        if exchange.shrinkable:
            policy.adopt(exchange.routes[0].account)

    def admit(self) -> Pause | None:
        """`None` when a request may be sent."""
        with self._lock:
            if self._closed:
                return AGAIN
            choice = self.chooser.choose()
            if isinstance(choice, Pause):
                return choice
            self._granted, self._sending = choice, False
        if choice is None:
            raise self.give_up()
        self._narrator.passing_over(self._lanes[: choice.lane.index], choice.lane)
        return None

    @property
    def steps(self) -> int:
        """How often the admitted request is to be halved. Planning that takes a while."""
        return self.policy.steps(self._granted.ticket.pressure) if self._granted else 0

    def prepare(self) -> Attempt:
        granted, steps = self._granted, self.steps
        assert granted is not None
        if steps:
            load_tokenizer()
        shape = self._shaper.shape(granted.lane, steps)
        if shape.attempt.thinking is not None and "thinking" not in shape.shrunk:
            self._narrator.refitting(granted.lane, shape.thinking.level)
        self._narrator.shrinking(granted.lane, shape.shrunk)
        self._flight = _Flight(granted.lane, granted.ticket, shape)
        self.attempts += 1
        self._sending = True
        return shape.attempt

    def answered(self, reading: Reading) -> Pause | None:
        """The server has begun to answer. `None` if the answer is the call's."""
        flight = self._flight
        lane = flight.lane
        tokens = reading.input_tokens or flight.tokens
        flight.counted = tokens, reading.output_tokens
        if self._land():
            load = Load(flight.ticket.load.requests, tokens)
            lane.lobby.served(lane.line, self.policy.clock.now())
            whole = reading.finished or not self._streaming
            if ended := lane.ledger.answered(
                flight.ticket, load, reading.output_tokens, whole=whole
            ):
                self._narrator.recovered(lane, ended)
        if self._shaper.asks_again(flight.shape, reading):
            self.finish(reading)
            return AGAIN
        return None

    @property
    def answers_locally(self) -> bool:
        """Whether `answered` will leave the store alone."""
        return self._flight.lane.ledger.defers(self._flight.ticket)

    def finish(self, reading: Reading) -> None:
        """The answer is over. Settle what it used."""
        flight = self._flight
        lane, (counted_input, counted_output) = flight.lane, flight.counted
        tokens = reading.input_tokens or counted_input
        if self._streaming:
            more = Load(0, tokens - counted_input)
            output = reading.output_tokens - counted_output
            lane.ledger.answered(flight.ticket, more, output, whole=reading.finished)
        as_estimated = not (flight.shape.attempt.cut or lane.route.cache)
        if as_estimated and not any(turn.fixed_tokens for turn in self.exchange.turns):
            lane.notes.calibrate(self._estimate, reading.input_tokens)
        self._narrator.answered(lane, tokens, reading.output_tokens, self.chooser.waited)

    def annotate(self, answer: T, reading: Reading) -> T:
        lane, shape = self._flight.lane, self._flight.shape
        cut_short = reading.cut_short and shape.attempt.max_output is not None
        shrunk = shape.shrunk | ({"truncated": True} if cut_short else {})
        report: dict[str, Any] = {
            "model": lane.route.name,
            "attempts": self.attempts,
            "waited": round(self.chooser.waited, 3),
            "shrunk": shrunk or None,
        }
        endpoint = lane.route.account.endpoint
        home = self.exchange.home or self._lanes[0].route.account.endpoint
        return self.exchange.annotate(answer, report, None if endpoint == home else endpoint)

    def failed(self, error: Exception) -> Pause:
        """Raises `error` itself where no remedy applies."""
        flight = self._flight
        lane = flight.lane
        if flight.shape.attempt.max_output and self.exchange.means_cut_short(error):
            return self.answered(Reading(cut_short=True)) or AGAIN
        diagnosis = classify(error)
        if diagnosis.kind is not Kind.OTHER:
            self._narrator.refused(lane, diagnosis, flight.tokens)
        if REMEDIES[diagnosis.kind].action is Action.RAISE:
            self._abandon(counted=False)
            if self._shaper.withdraws(lane, flight.shape, diagnosis):
                return AGAIN
            raise error
        if self._land():
            self._remedy(lane, self._record(lane, flight.ticket, error, diagnosis))
        return AGAIN

    def interrupted(self, error: Exception, partial: str) -> Exception:
        """The exception for a stream that failed after it had delivered `partial`."""
        lane = self._flight.lane
        diagnosis = classify(error)
        if REMEDIES[diagnosis.kind].action is Action.RAISE:
            return error
        self._narrator.refused(lane, diagnosis, self._flight.tokens)
        ticket = Ticket(lane.model, self._flight.ticket.load, self._flight.ticket.sent)
        lane.held(self._record(lane, ticket, error, diagnosis).hold, diagnosis)
        headline = "The stream broke off. What it had delivered is in .partial."
        return self._error(headline, [lane], partial)

    def give_up(self) -> Exception:
        self.close()
        if self.exchange.requests > 1 and self._lanes[0].excuse:
            return Divide()
        if self.exchange.has_fallback:
            self._narrator.passing_over(self._lanes, None)
        return self._error("No Gemini model can take this request now.", self._lanes)

    def close(self) -> None:
        """Give back whatever the call still holds."""
        with self._lock:
            self._closed = True
            self.chooser.leave()
        self._abandon(counted=self._sending)

    def _land(self) -> Granted | None:
        """End the request in flight. Only one of `close` and its outcome gets to."""
        with self._lock:
            granted, self._granted = self._granted, None
        if granted:
            granted.lane.release()
        return granted

    def _abandon(self, *, counted: bool) -> None:
        """A request that the server may have `counted` keeps its place in the minute."""
        if granted := self._land():
            ticket = replace(granted.ticket, reserved=False) if counted else granted.ticket
            granted.lane.ledger.abandoned(ticket)

    def _record(self, lane: Lane, ticket: Ticket, error: Exception, diagnosis: Diagnosis) -> Ruling:
        now = self.policy.clock.now()
        lasted = lane.failed(error, diagnosis, now)
        if diagnosis.quota_id == IDENTICAL_PAYLOAD:
            # It concerns this payload, not the model, so other calls go on.
            lane.ledger.abandoned(ticket)
            return Ruling(diagnosis, Action.BACK_OFF)
        if diagnosis.kind is Kind.UNKNOWN_429:
            lane.lobby.unexplained(lane.line, now)
        call = f"{lane.ledger.process}-{self._serial}"
        most_pressure = int((self.policy.shrink or Shrink()).max_steps)
        return lane.ledger.refused(
            Refusal(ticket, diagnosis, call, lasted, _jitter(), most_pressure)
        )

    def _remedy(self, lane: Lane, ruling: Ruling) -> None:
        """The call's own part. Waiting and moving on follow from what the ledger now says."""
        cause = ruling.cause
        if cause.kind is Kind.SPEND_RATE and self.policy.shrink:
            load_tokenizer()
        outage = REMEDIES[cause.kind] is REMEDIES[Kind.OVERLOADED]
        if ruling.too_large:
            lane.too_large(cause)
        elif ruling.final or (outage and lane.failures > OUTAGE_RETRIES):
            lane.held(ruling.hold, cause)
            lane.done = True
        elif ruling.action is Action.BACK_OFF:
            seconds = backoff(lane.failures, cause.retry_after, _jitter())
            lane.back_off(self.policy.clock.now() + seconds)

    def _error(
        self, headline: str, lanes: Sequence[Lane], partial: str | None = None
    ) -> QuotaError:
        tried = [lane for lane in lanes if lane.cause.kind is not Kind.OTHER] or lanes
        returning = [(back, lane) for lane in tried if (back := self._narrator.back_at(lane))]
        retry_at, first_back = min(returning, key=lambda pair: pair[0], default=(None, tried[-1]))
        error = self.exchange.error(
            self._narrator.failure(
                headline, [lane for lane in lanes if lane in tried or lane.excuse]
            ),
            diagnosis=first_back.cause,
            attempts=self.attempts,
            retry_at=retry_at,
            partial=partial,
        )
        errors = [lane.error for lane in (first_back, *reversed(lanes)) if lane.error]
        error.__cause__ = errors[0] if errors else None
        return error
