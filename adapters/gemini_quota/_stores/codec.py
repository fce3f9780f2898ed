"""A record as one JSON text with a format version. SQLite holds it so, and Redis used to."""

from collections.abc import Callable

import msgspec

from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._report.log import logger
from gemini_quota._stores.migrations import from_format_1, from_format_2
from gemini_quota._stores.store import StoreError, is_pool

FORMAT = 3


class _Document(msgspec.Struct):
    format: int
    state: msgspec.Raw = msgspec.Raw(b"null")


# The SDK gives some names as subclasses of str, which msgspec does not take for text.
to_json = msgspec.json.Encoder(enc_hook=str).encode


def encode(state: PoolState) -> bytes:
    return b"" if state is NEW_POOL else to_json({"format": FORMAT, "state": state})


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
        state = msgspec.json.decode(document.state)
        if document.format == 1:  # A pool's counts outlived the rest of its record.
            if not ((counts := is_pool(name) and counts_of(name)) or stored):
                return NEW_POOL
            state = from_format_1(state, msgspec.json.decode(counts)["state"] if counts else {})
        return msgspec.convert(from_format_2(state), PoolState, str_keys=True)
    except (ValueError, TypeError, LookupError, AttributeError):
        warn_of_damage(name)
        return PoolState()


def warn_of_damage(name: str) -> None:
    logger.warning("The stored record of pool %r is damaged. Starting it afresh.", name)
