"""A pool as shared stores hold it: one JSON record, with a format version."""

from collections.abc import Callable

import msgspec

from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._report.log import logger
from gemini_quota._stores.format_1 import migrated
from gemini_quota._stores.store import StoreError

FORMAT = 2


class _Document(msgspec.Struct):
    format: int
    state: msgspec.Raw = msgspec.Raw(b"null")


def encode(state: PoolState) -> bytes:
    if state is NEW_POOL:
        return b""
    # The SDK gives some names as subclasses of str, which msgspec does not take for text.
    return msgspec.json.encode({"format": FORMAT, "state": state}, enc_hook=str)


def decode(name: str, stored: bytes, counts_of: Callable[[str], bytes]) -> PoolState:
    """A damaged record reads as empty and is written over. A newer one is left alone."""
    try:
        document = msgspec.json.decode(stored or b'{"format": 1, "state": {}}', type=_Document)
        if document.format > FORMAT:
            raise StoreError(
                f"it holds format {document.format}, from a newer gemini-quota; upgrade this one"
            )
        if document.format == FORMAT:
            return msgspec.json.decode(document.state, type=PoolState)
        # In format 1, a pool's counts outlived the rest of its record.
        counts = counts_of(name)
        return migrated(bytes(document.state), counts) if stored or counts else NEW_POOL
    except (ValueError, TypeError, KeyError, AttributeError):
        logger.warning("The stored record of pool %r is damaged. Starting it afresh.", name)
        return PoolState()
