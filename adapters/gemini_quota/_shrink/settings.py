"""Chooses the thinking, the output cap and the signatures that a request to a model gets."""

from collections.abc import Container, Sequence

from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Turn
from gemini_quota._values.route import Route, Thinking

_LEVELS = ("minimal", "low", "medium", "high", "xhigh")
_UNCAPPED_OUTPUT = 16_384
"""The cap that is halved where the user has set none. Few answers reach half of it."""
_OPEN_BUDGET = 4_096
"""The budget that is halved where the user lets the model choose its own."""
_LEAST_BUDGET = 512
"""The least that every model with a thinking budget accepts. It is Gemini 2.5 Flash-Lite's."""


def thinking_choices(route: Route, first: Route) -> list[Thinking]:
    """The thinking settings to try on a model, best first. The last is the one to insist on."""
    own = route.thinking
    choices = [own]
    if route.levels == ():
        choices.insert(0, Thinking())
    elif route.levels and own.level in _LEVELS and own.level not in route.levels:
        choices.insert(0, Thinking(_nearest(own.level, route.levels)))
    if route is not first and own == first.thinking:
        # It was chosen for the first model, and only the guard has brought it to this one.
        choices.append(Thinking())
    return choices


def fitted_thinking(route: Route, first: Route, rejected: Container[object]) -> Thinking:
    """The user's setting, or the nearest that this model has not rejected."""
    *choices, last = thinking_choices(route, first)
    return next((choice for choice in choices if ("thinking", choice) not in rejected), last)


def lowered_thinking(route: Route, thinking: Thinking, steps: int) -> Thinking:
    """The thinking setting for so many steps of pressure. It is never more than `thinking`."""
    if route.levels == ():
        return thinking
    if thinking.budget is not None:
        budget = _OPEN_BUDGET if thinking.budget < 0 else thinking.budget
        return Thinking(budget=min(budget, max(budget >> steps, _LEAST_BUDGET)))
    wanted = "minimal" if steps > 1 and route.levels else "low"
    level = _nearest(wanted, route.levels) if route.levels else wanted
    current = thinking.level or route.default_level
    if current in _LEVELS and _LEVELS.index(current) <= _LEVELS.index(level):
        return thinking
    return Thinking(level)


def lowered_cap(route: Route, steps: int, shrink: Shrink) -> int | None:
    """The output cap for so many steps of pressure, or `None` if the user's own is as low."""
    base = min(route.max_output or _UNCAPPED_OUTPUT, _UNCAPPED_OUTPUT)
    cap = max(base >> steps, int(shrink.min_output_tokens))
    return None if route.max_output and route.max_output <= cap else cap


def turns_to_resign(turns: Sequence[Turn], endpoint: str, home: str) -> frozenset[int]:
    """The turns that need a placeholder signature, or `endpoint` would reject them.

    They are the turns that another endpoint signed, and the running tool loop's unsigned calls.
    """
    positions = set()
    in_active_loop = True
    for position in reversed(range(len(turns))):
        turn = turns[position]
        in_active_loop &= turn.role != "user"
        foreign = turn.signed and (turn.signed_at or home) != endpoint
        if foreign or (in_active_loop and turn.calls_tools and not turn.signed):
            positions.add(position)
    return frozenset(positions)


def lacks_cache(route: Route, first: Route) -> bool:
    """Whether a fallback cannot use the first model's cached content, and has none of its own.

    A cache belongs to one model of one project.
    """
    if first.cache is None or route.cache not in (None, first.cache):
        return False
    return (route.cache, route.name, route.project) != (first.cache, first.name, first.project)


def _nearest(level: str, accepted: Sequence[str]) -> str:
    """The highest accepted level that is not above `level`, else the lowest."""
    known = [candidate for candidate in _LEVELS if candidate in accepted] or [level]
    lower = [candidate for candidate in known if _LEVELS.index(candidate) <= _LEVELS.index(level)]
    return lower[-1] if lower else known[0]
