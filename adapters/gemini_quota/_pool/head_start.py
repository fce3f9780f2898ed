"""Order of arrival between processes that have lost their store.

Each of them takes a new minute for its own, and the first to wake would fill it with new calls
while the others' have already waited. But they all wake at about the same moment. So when its own
waiting calls go, a process holds its new ones briefly, and everybody's waiting calls go first.
"""

from gemini_quota._ledger.admission import Ticket

_LENGTH = 3.0
"""Longer than the rounding and jitter of a server's delay, and a request's transit."""
_LONG_WAIT = 2 * _LENGTH


class HeadStart:
    def __init__(self) -> None:
        self._began: dict[str, float] = {}

    def admitted(self, ticket: Ticket, arrived: float) -> None:
        if ticket.reserved and ticket.sent - arrived > _LONG_WAIT:
            self._began[ticket.model] = ticket.sent

    def not_before(self, model: str, arrived: float) -> float:
        """Never so late that the wait would count as long, and begin another head start."""
        return min(self._began.get(model, 0.0), arrived) + _LENGTH
