"""A model's latency and random failures."""

import random
from dataclasses import dataclass

from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.options import check_numbers, number, require_number

HANG = 3_600.0
"""Seconds that a request hangs before its connection is dropped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Conditions:
    """One model's speed and reliability. The defaults never fail: median 5.6 s, p95 13 s."""

    startup: float = number(0.6)
    """Seconds before the model begins to think."""
    tokens_per_second: float = number(150, least=1)
    thinking_tokens: float = number(620)
    """The mean length of the thinking, if the request does not lower it."""
    answer_tokens: float = number(250)
    """The mean length of the default answer."""
    spread: float = number(0.7)
    """The sigma of both lengths, which are log-normal. 0 makes all answers alike."""
    overloaded: float = number(0, example=0.3)
    """The share of requests that get a 503."""
    bare_429: float = number(0, example=0.3)
    """The share of requests that get a 429 which names no quota."""
    concurrency: int | None = number(None, example=30)
    """How many requests are served at once. Any more get a 429 which names no quota."""
    hang: float = number(0, example=0.3)
    """The share of answers that never begin."""
    stall: float = number(0, example=0.3)
    """The share of answers that never end. A stream stops after its first text."""
    slow: float = number(0, example=0.3)
    """The share of answers that think for `slow_by` seconds longer."""
    slow_by: float = number(100)
    failures_count: bool = False
    """Whether errors other than 429 use up quota."""
    request_travel: tuple[float, float] = (0, 0)
    """The least and most seconds that a request takes to arrive. Requests can overtake others."""
    answer_travel: float = number(0, example=0.3)
    """Seconds that an answer takes to return. Its place among `concurrency` is free meanwhile."""
    refusal_travel: float = number(0.2)
    """Seconds that an error below 500 takes to return."""

    def __post_init__(self) -> None:
        check_numbers(self)
        match self.request_travel:
            case (least, most):
                require_number("request_travel", least, least=0, example=0.03)
                require_number("request_travel", most, least=0, example=0.12)
            case other:
                raise TypeError(f"request_travel is a pair, such as (0.03, 0.12); got {other!r}.")
        for name in ("overloaded", "bare_429", "hang", "stall", "slow"):
            if (share := getattr(self, name)) > 1:
                raise ValueError(f"{name} is a share from 0 to 1, such as 0.3; got {share!r}.")
        if self.overloaded + self.bare_429 > 1 or self.hang + self.stall > 1:
            raise ValueError("overloaded + bare_429, and hang + stall, must each be at most 1.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Draw:
    """The random choices for one answer."""

    conditions: Conditions
    thinking_tokens: int
    answer_tokens: int
    hangs: bool
    stalls: bool


class Chance:
    """One model's random numbers.

    Failures and answers draw from separate sequences, so that clients which retry differently
    still get the same answers.
    """

    def __init__(self, seed: int, model: str) -> None:
        self._failures, self._delays, self._answers, self._travel = (
            random.Random(f"{seed} {model} {use}")
            for use in ("failures", "delays", "answers", "travel")
        )

    def failure(self, conditions: Conditions) -> Kind | None:
        roll = self._failures.random()
        if roll < conditions.overloaded:
            return Kind.OVERLOADED
        return Kind.UNKNOWN_429 if roll < conditions.overloaded + conditions.bare_429 else None

    def request_travel(self, conditions: Conditions) -> float:
        return self._travel.uniform(*conditions.request_travel)

    def error_delay(self, conditions: Conditions, status: int | None) -> float:
        is_server_error = status and status >= 500
        return self._delays.uniform(0.5, 2.5) if is_server_error else conditions.refusal_travel

    def answer(self, conditions: Conditions) -> Draw:
        dice, sigma = self._answers, conditions.spread
        thinking, answer = (
            mean * dice.lognormvariate(-(sigma**2) / 2, sigma)
            for mean in (conditions.thinking_tokens, conditions.answer_tokens)
        )
        if dice.random() < conditions.slow:
            thinking += conditions.slow_by * conditions.tokens_per_second
        roll = dice.random()
        return Draw(
            conditions=conditions,
            thinking_tokens=round(thinking),
            answer_tokens=round(answer),
            hangs=roll < conditions.hang,
            stalls=conditions.hang <= roll < conditions.hang + conditions.stall,
        )
