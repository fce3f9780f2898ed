"""Reading the records of earlier releases. Waiting calls ended with their processes."""

from typing import Any

from gemini_quota._ledger.account import NOBODY, Cohort, Cost
from gemini_quota._ledger.state import POOL
from gemini_quota._ledger.window import Period

Json = dict[str, Any]


def from_format_2(state: Json) -> Json:
    """Each worker had an entry. Its requests go to a cohort, and count as spent before long."""
    account, cohorts = state.setdefault("account", {}), dict[int, Cohort]()
    for worker in account.pop("workers", {}).values():
        held = (worker.get(kind, [0] * 5) for kind in ("in_flight", "enqueued"))
        cohort = Cohort(0, *(Cost(cost[0], cost[2], 0.0, cost[4]) for cost in held))
        second = int(worker["heard_at"])
        cohorts[second] = cohorts.get(second, NOBODY).plus(cohort)
    if cohorts := {second: each for second, each in cohorts.items() if each != NOBODY}:
        account.setdefault("books", {})["0.2"] = {"serial": 1, "cohorts": cohorts}
    for meter in state.get("meters", {}).values():
        meter.pop("claims", None)
    declared, last = account.get("budgets", ()), account.get("normal_at")
    account["normal_budgets"] = [
        b["limit"] for b in declared if last and b.get("normal_at") == last
    ]
    return state | {"payer_named_at": state.get("changed_at", 0.0)}


def from_format_1(state: Json, counts: Json) -> Json:
    """A pool had a record of state and one of counts. Returns them as one of format 2."""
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
    state |= {
        "meters": meters,
        "account": {"books": {"0.1": {"serial": 1, "spent": spent, "today": today}}},
    }
    state["changed_at"] = max(meter.get("used_at", 1.0) for meter in meters.values())
    state |= {"versions": counts.get("versions", {}), "normal_at": money.get("normal_at", 0)}
    return state


def _traffic(buckets: list[Any], period: Period) -> list[Any]:
    return [[period.end(at), [*load, 0]] for at, load in buckets]


def _charges(money: Json, *kinds: str) -> list[Any]:
    charges = sorted(charge for kind in kinds for charge in money.get(kind, ()))
    return [[Period.TEN_MINUTES.end(at), [0, 0, dollars]] for at, dollars in charges]
