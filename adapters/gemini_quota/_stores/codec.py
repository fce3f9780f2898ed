"""A pool's state as shared stores hold it: JSON, with a format version."""

from dataclasses import dataclass

import msgspec

from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._report.log import logger
from gemini_quota._stores.store import StoreError

FORMAT = 1
ABSENT = b""


@dataclass(frozen=True, slots=True)
class _Header:
    format: int


@dataclass(frozen=True, slots=True)
class _Document(_Header):
    state: PoolState


def encode(state: PoolState) -> bytes:
    return ABSENT if state is NEW_POOL else msgspec.json.encode(_Document(FORMAT, state))


def decode(pool: str, stored: bytes) -> PoolState:
    """A damaged record reads as empty and is written over. A newer one is left alone."""
    if stored == ABSENT:
        return NEW_POOL
    try:
        if (found := msgspec.json.decode(stored, type=_Header).format) > FORMAT:
            raise StoreError(
                f"it holds format {found}, from a newer gemini-quota; upgrade this one"
            )
        return msgspec.json.decode(stored, type=_Document).state
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("The stored record of pool %r is damaged. Starting it afresh.", pool)
        return PoolState()
