"""What one project has used, and whether one more request fits."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gemini_quota._ledger.midnight import next_midnight, pacific
from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import ApiError
from gemini_quota.testing._failures import typical_error
from gemini_quota.testing._quotas import Quota, Spend
from gemini_quota.testing._request import EMBEDDING, Request
from gemini_quota.testing._settings import Settings, for_model
from gemini_quota.testing._violations import Limit, quota_error, rest_of_minute

_OUTPUT_PRICE = 6  # Pro's output costs six times its input.
_USUAL_SPEND = Spend()
_NANO = 10**9
"""Money is counted in whole billionths of a dollar, so that a running total does not drift."""

Refund = Callable[[], None]
"""Takes back an amount that was counted."""


@dataclass(slots=True)
class _Entry:
    expires: float
    amount: int = 0


class _Window:
    """A running total of amounts that expire. In a fixed window they all expire together."""

    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque()
        self._total = 0

    def total(self, now: float) -> int:
        while self._entries and self._entries[0].expires <= now:
            oldest = self._entries.popleft()
            self._remove(oldest, oldest.amount)
        return self._total

    def add(self, amount: int, now: float, expires: float) -> Refund:
        self._total = self.total(now) + amount
        if not self._entries or self._entries[-1].expires != expires:
            self._entries.append(_Entry(expires))
        self._entries[-1].amount += amount
        return partial(self._remove, self._entries[-1], amount)

    def _remove(self, entry: _Entry, amount: int) -> None:
        amount = min(amount, entry.amount)
        entry.amount -= amount
        self._total -= amount

    def wait(self, amount: int, limit: int | None, now: float) -> float | None:
        """Seconds until `amount` fits, or `None` if it does now."""
        if limit is None or (excess := self.total(now) + amount - limit) <= 0:
            return None
        if amount <= limit:
            for entry in self._entries:
                if (excess := excess - entry.amount) <= 0:
                    return entry.expires - now
        # It will never fit, but Gemini suggests the next minute all the same.
        return rest_of_minute(now)


class Counters:
    """The usage of one project. Not thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._windows: defaultdict[tuple[str, Limit], _Window] = defaultdict(_Window)
        self._spent = _Window()
        self._paid = _Window()
        self._due: list[tuple[float, int]] = []
        """A heap of the answers under way: when each ends, and its cost."""

    def admit(self, request: Request, now: float) -> list[Refund]:
        """Count the request, or raise the error that refuses it.

        Every tier counts against the model's quota, and against its own as well if it has one.
        """
        self._check_quota(request, now)
        tier = f"@{request.served_tier}"
        charges_tier = self._quota(request, tier) is not None
        try:
            self._check_quota(request, now, tier)
        except ApiError:
            if request.served_tier != "priority":
                raise
            request.served_tier, charges_tier = "standard", False
        self._collect(now)
        if (spend := self._settings.spend) and self._has_spent(spend, now):
            raise typical_error(request, Kind.SPEND_RATE if spend.explicit else Kind.UNKNOWN_429)
        refunds = [self._spent.add(request.input_tokens, now, self._spend_end(now))]
        refunds += self.charge(request, now)
        return refunds + self.charge(request, now, tier) if charges_tier else refunds

    def charge(self, request: Request, now: float, tier: str = "") -> list[Refund]:
        """Count the request against its model's quota, or a tier's, whether or not it fits."""
        name, requests = request.version + tier, _requests(request)
        quota = self._quota(request, tier)
        minute_end = now + 60 if quota and quota.sliding else (now // 60 + 1) * 60
        return [
            self._windows[name, Limit.RPM].add(requests, now, minute_end),
            self._windows[name, Limit.TPM].add(request.input_tokens, now, minute_end),
            self._windows[name, Limit.RPD].add(requests, now, next_midnight(now, pacific())),
        ]

    def bill(self, dollars: float, due: float) -> None:
        heapq.heappush(self._due, (due, round(dollars * _NANO)))

    def bill_output(self, tokens: int, now: float) -> None:
        self._spent.add(_OUTPUT_PRICE * tokens, now, self._spend_end(now))

    def _collect(self, now: float) -> None:
        while self._due and self._due[0][0] <= now:
            due, amount = heapq.heappop(self._due)
            self._paid.add(amount, due, self._spend_end(due))

    def _has_spent(self, spend: Spend, now: float) -> bool:
        if spend.dollars is None:
            return self._spent.total(now) >= spend.tokens
        return self._paid.total(now) >= round(spend.dollars * _NANO)

    def _spend_end(self, now: float) -> float:
        # Spending is counted even without a limit, so that one set later finds it.
        return now + (self._settings.spend or _USUAL_SPEND).window

    def _quota(self, request: Request, tier: str) -> Quota | None:
        return for_model(self._settings.quotas, self._settings, request, tier)

    def _check_quota(self, request: Request, now: float, tier: str = "") -> None:
        if (quota := self._quota(request, tier)) is None:
            return
        name, requests = request.version + tier, _requests(request)
        paid = self._settings.spend is not None
        if 0 in (quota.rpm, quota.tpm, quota.rpd):
            raise typical_error(request, Kind.ZERO_QUOTA, paid=paid)
        for limit, amount, admitted, stated in (
            (Limit.RPD, requests, quota.rpd, quota.rpd),
            (Limit.RPM, requests, quota.rpm, quota.stated_rpm or quota.rpm),
            (Limit.TPM, request.input_tokens, quota.tpm, quota.tpm),
        ):
            wait = self._windows[name, limit].wait(amount, admitted, now)
            if stated and wait is not None:
                # Google states the true wait only for a minute limit on the developer API.
                delay = None if limit is Limit.RPD or request.vertex else wait
                raise quota_error(request, limit, stated, delay, paid=paid)


def _requests(request: Request) -> int:
    return len(request.texts) if request.method in EMBEDDING else 1
