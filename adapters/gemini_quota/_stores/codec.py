"""A pool as shared stores hold it: two JSON records, each with a format version.

Workers of version 0.1 rewrite the first whole and drop what they don't know, so the counts have
their own.
"""

from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import fields, replace

from gemini_quota._ledger.counts import NO_COUNTS, Counts
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._report.log import logger
from gemini_quota._stores.store import StoreError

T = TypeVar("T")

FORMAT = 1
_STATE_FIELDS = [field.name for field in fields(PoolState) if field.name != "counts"]


class Records(NamedTuple):
    state: bytes = b""
    counts: bytes = b""


ABSENT = Records()


class _Document(msgspec.Struct):
    format: int
    state: msgspec.Raw = msgspec.Raw(b"null")


def encode(state: PoolState) -> Records:
    if state is NEW_POOL:
        return ABSENT
    shared = {name: getattr(state, name) for name in _STATE_FIELDS}
    return Records(_encode(shared), b"" if state.counts is NO_COUNTS else _encode(state.counts))


def decode(pool: str, stored: Records) -> PoolState:
    state = _decode(pool, stored.state, PoolState) if stored.state else NEW_POOL
    return replace(state, counts=_decode(pool, stored.counts, Counts)) if stored.counts else state


def _encode(state: Any) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "state": state})


def _decode(pool: str, stored: bytes, kind: type[T]) -> T:
    """A damaged record reads as empty and is written over. A newer one is left alone."""
    try:
        document = msgspec.json.decode(stored, type=_Document)
        if document.format > FORMAT:
            raise StoreError(
                f"it holds format {document.format}, from a newer gemini-quota; upgrade this one"
            )
        return msgspec.json.decode(document.state, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("The stored record of pool %r is damaged. Starting it afresh.", pool)
        return kind()
