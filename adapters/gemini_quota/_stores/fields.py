"""A record as separate fields, so that processes which change it at once seldom get in the way.

`_LAYOUT` says what becomes of a field that two processes change at the same time:

    add     Both changes count. A number in its place is the width of a window of such fields.
    swap    The first change stands, and the second process decides again.
    put     The last change stands.
    move    Both move the number on, from a floor if it has fallen behind that.
    count   Both count it up, and neither ever takes that back.
"""

import functools
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple, get_args

from msgspec import Struct, convert, to_builtins
from msgspec.structs import asdict, fields, replace

from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Bucket, Load, Period

_MINUTE, _LONGER = Period.MINUTE.width, Period.TEN_MINUTES.width
_METER = {
    "closure": "swap",
    "estimates": {
        "*": {"seen": "add", "answers_to_test": "add", "tests_passed": "add", "*": "swap"}
    },
    "answered": _MINUTE,
    "reserved": _MINUTE,
    "normal": _LONGER,
    "claims": {"*": "put"},
    "due": "move",
    "leads": {"*": "move"},
    "level": "move",
    "*": "put",
}
_BOOK = {"serial": "count", "total": "add", "cohorts": {"*": {"*": "add"}}, "*": {"*": _LONGER}}
_LAYOUT = {
    "meters": {"*": _METER},
    "account": {"books": {"*": _BOOK}, "open_book": "swap", "budgets": "swap", "*": "put"},
    "peak_pressure": "swap",
    "payer_named_at": "swap",
    "*": "put",
}

Path = tuple[Any, ...]


class Edit(NamedTuple):
    """A change to one field. A `drop` removes it, unless another process has changed it."""

    how: str
    value: Any = None
    """The new value, or else the steps by which the field's numbers rise."""
    floor: float | None = None
    """What the first of those numbers is raised to beforehand. A bucket's is its `until`."""
    before: Any = None

    @property
    def has_steps(self) -> bool:
        return self.how in ("add", "move", "count")

    def undone(self) -> "Edit":
        steps = self.has_steps and [-step for step in self.value]
        return Edit(self.how, steps or self.before, self.floor)

    def applied(self, value: Any) -> Any:
        """What the edit makes of a value that another process has just written."""
        if not self.has_steps:
            return value if self.how == "drop" else to_builtins(self.value, enc_hook=str)
        first, *rest = value or [0] * len(self.value)
        first = first if self.floor is None else max(first, self.floor)
        numbers = [round(a + b, 9) for a, b in zip([first, *rest], self.value, strict=True)]
        return numbers if self.how != "add" or any(numbers[self.floor is not None :]) else None


Edits = dict[Path, Edit]


def edits(old: PoolState, new: PoolState, now: float) -> Edits:
    """The edits that turn one state into another."""
    found: Edits = {}

    def compare(before: Any, after: Any, rule: Any, path: Path) -> None:
        if isinstance(rule, dict):
            before, after, defaults = _parts(before, after)
            for key in before.keys() | after.keys():
                if (one := before.get(key)) is not (other := after.get(key)) and one != other:
                    other = None if other == defaults.get(key) else other
                    compare(one, other, rule.get(key) or rule["*"], (*path, key))
        elif isinstance(rule, float):
            for slot, (one, other) in _changed_buckets(before or (), after or (), rule).items():
                steps = _steps(*(bucket and bucket.load for bucket in (one, other)))
                if not other and one.until <= now:
                    found[*path, slot] = Edit("drop")
                elif any(steps):
                    found[*path, slot] = Edit("add", [0, *steps], (other or one).until)
        elif rule == "move" and (edit := _moved(before or 0, after or 0, path, new, now)):
            found[path] = edit
        elif rule in ("put", "move", "count") and after is None:
            found[path] = Edit("drop")
        elif rule in ("put", "swap"):
            found[path] = Edit(rule, after, before=before)
        elif any(steps := _steps(before, after)):
            found[path] = Edit(rule, steps)

    compare(old, new, _LAYOUT, ())
    return found


def remaining(wanted: Edits, written: Edits) -> Edits:
    """The edits that are needed to have `wanted` in the place of `written`."""
    left = {path: edit.undone() for path, edit in written.items() if edit.how != "drop"}
    for path, edit in wanted.items():
        if (undo := left.pop(path, None)) and undo.has_steps and edit.has_steps:
            edit = edit._replace(
                value=[round(a + b, 9) for a, b in zip(edit.value, undo.value, strict=True)]
            )
            left |= {path: edit} if any(edit.value) else {}
        elif edit[:2] != written.get(path, ())[:2]:
            left[path] = edit
    return {path: edit for path, edit in left.items() if edit.how != "count" or edit.value[0] > 0}


def with_fields(state: PoolState, values: Mapping[Path, Any], then: Edits) -> PoolState:
    """The state with these JSON values, each after its edit in `then` if it has one."""
    tree: dict[Any, Any] = {}
    for path, value in values.items():
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = then[path].applied(value) if path in then else value
    return (_with(state, PoolState, _LAYOUT, tree) or PoolState()) if tree else state


def _with(node: Any, kind: Any, rule: Any, values: Any) -> Any:
    """A node of the state with new values in it, or `None` if nothing is left of it."""
    if values is None:
        return None
    if isinstance(rule, str):
        is_number = rule not in ("put", "swap") and len(values) == 1
        return convert(values[0] if is_number else values, kind, strict=False)
    if isinstance(rule, float):
        buckets = [bucket for bucket in node or () if bucket.until // rule not in values]
        buckets += [Bucket(each[0], Load(*each[1:])) for each in values.values() if each]
        return tuple(sorted(buckets)) or None
    if kinds := get_args(kind):
        items = dict(node or ())
        for name, value in values.items():
            key = convert(name, kinds[0])
            items[key] = _with(items.get(key), kinds[1], rule["*"], value)
        return {key: item for key, item in items.items() if item is not None} or None
    (empty, defaults, types), changes = _described(kind), {}
    for name in values.keys() & types.keys():
        part = _with(
            getattr(node, name, None), types[name], rule.get(name) or rule["*"], values[name]
        )
        changes[name] = defaults[name] if part is None else part
    return None if (node := replace(node or empty, **changes)) == empty else node


def _moved(before: float, after: float, path: Path, new: PoolState, now: float) -> Edit | None:
    """An even pace moves on from the present, and a lead from the level, which only rises."""
    level = getattr(new.meters.get(path[1]), "level", 0.0)
    floor = now if path[2] == "due" else level
    step = 0 if path[2] == "level" else round(max(after, floor) - max(before, floor), 9)
    return Edit("move", [step], floor) if step or after else None


def _parts(before: Any, after: Any) -> tuple[Any, Any, Any]:
    """Two structs or mappings as mappings, with their defaults. Either may be absent."""
    kind: Any = type(before or after)
    if not issubclass(kind, Struct):
        return before or {}, after or {}, {}
    empty, defaults, _ = _described(kind)
    return asdict(before or empty), asdict(after or empty), defaults


def _changed_buckets(before: Any, after: Any, width: float) -> dict[int, list[Any]]:
    same, changed = set(map(id, before)).intersection(map(id, after)), dict[int, list[Any]]()
    for side, window in enumerate((before, after)):
        for bucket in (each for each in window if id(each) not in same):
            changed.setdefault(int(bucket.until // width), [None, None])[side] = bucket
    return changed


def _steps(*before_and_after: Any) -> list[float]:
    rows = (each if isinstance(each, tuple) else (each or 0,) for each in before_and_after)
    return [round(new - old, 9) for old, new in zip_longest(*rows, fillvalue=0)]


@functools.cache
def _described(kind: Any) -> tuple[Struct, dict[str, Any], dict[str, Any]]:
    """An empty struct of this kind, and the defaults and types of its fields."""
    return kind(), asdict(kind()), {field.name: field.type for field in fields(kind)}
