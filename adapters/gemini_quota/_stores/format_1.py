"""Reading a pool that version 0.1 stored, as a record of state and one of counts."""

import json
from typing import Any

import msgspec

from gemini_quota._ledger.state import POOL, PoolState
from gemini_quota._ledger.window import Period


def migrated(stored_state: bytes, stored_counts: bytes) -> PoolState:
    """Closures, limits, counts and money carry over. Waiting calls ended with their processes."""
    state = json.loads(stored_state)
    counts = json.loads(stored_counts)["state"] if stored_counts else {}
    money, days = counts.get("money", {}), counts.get("models", {})
    meters = {
        name: {
            "used_at": model["used_at"],
            "closure": model["closure"],
            "estimates": model["paces"],
            "answered": _traffic(model["passed"], Period.MINUTE),
            "reserved": _traffic(model["reserved"], Period.MINUTE),
            "normal": _traffic(days.get(name, {}).get("normal", []), Period.TEN_MINUTES),
        }
        for name, model in state.get("models", {}).items()
    }
    meters[POOL] = {"closure": state.get("closure"), "normal": _charges(money, "normal")}
    if limit := money.get("limit"):
        times = dict.fromkeys(("window_start", "refused_at"), money["refused_at"])
        meters[POOL]["estimates"] = {
            "dollars": {"stated": None, "assumed": 0, "seen": limit, **times}
        }
    spent = {p: [[money[f"{p}_ends"], [0, 0, money[p]]]] for p in ("day", "month") if money}
    spent[Period.TEN_MINUTES] = _charges(money, "normal", "background", "reserved")
    today = {name: [[d["day_ends"], [d["requests"], 0, d["dollars"]]]] for name, d in days.items()}
    state |= {"meters": meters, "account": {"books": {"0.1": {"spent": spent, "today": today}}}}
    state["changed_at"] = max(meter.get("used_at", 1.0) for meter in meters.values())
    state |= {"versions": counts.get("versions", {}), "normal_at": money.get("normal_at", 0)}
    return msgspec.convert(state, PoolState)


def _traffic(buckets: list[Any], period: Period) -> list[Any]:
    return [[period.end(at), [*load, 0]] for at, load in buckets]


def _charges(money: dict[str, Any], *kinds: str) -> list[Any]:
    charges = sorted(charge for kind in kinds for charge in money.get(kind, ()))
    return [[Period.TEN_MINUTES.end(at), [0, 0, dollars]] for at, dollars in charges]
