"""The batch answers that calls have received, and may yet fail to hand to the user."""

from collections.abc import Iterable
from contextvars import ContextVar

from gemini_quota._batch.gatherer import Gatherer
from gemini_quota._batch.record import Entry

Receipt = tuple[Gatherer, Entry]

receipts: ContextVar[list[Receipt] | None] = ContextVar("gemini_quota_receipts", default=None)


def keep(new: Iterable[Receipt]) -> None:
    if (kept := receipts.get()) is not None:
        kept.extend(new)


def give_back(kept: list[Receipt]) -> None:
    """Let the same requests collect these answers again, without paying for them."""
    while kept:
        gatherer, entry = kept.pop()
        gatherer.give_back(entry)
