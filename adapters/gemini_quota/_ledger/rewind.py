"""Keeping the ledger's times true when the wall clock is set back."""

from typing import Any, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from gemini_quota._ledger.counts import Charge
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Bucket

_TOLERANCE = 5.0
_TIMES = {
    *("at", "ends", "expires", "first_arrival", "last_arrival", "pressed_at"),
    *("probe_due", "probed_at", "refused_at", "used_at", "window_start"),
    *("background_due", "normal_at", "tested_at"),
}


def rewound(state: PoolState, now: float) -> PoolState:
    """A state that was last changed in the future moves back, as if that had been just now."""
    ahead = state.changed_at - now
    return cast(PoolState, _earlier(state, ahead)) if ahead > _TOLERANCE else state


def _earlier(value: Any, seconds: float, name: str = "") -> Any:
    if isinstance(value, Bucket | Charge):
        return value._replace(at=value.at - seconds)
    if type(value) is tuple:
        return tuple(_earlier(item, seconds) for item in value)
    if isinstance(value, dict):
        return {key: _earlier(item, seconds) for key, item in value.items()}
    if isinstance(value, Struct):
        return replace(value, **{n: _earlier(v, seconds, n) for n, v in asdict(value).items()})
    return value - seconds if value and name in _TIMES else value
