"""Logs events. A spell of trouble, or episode, gives one warning however many calls it hits."""

import logging
import math
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress

from gemini_quota._values.events import UNUSABLE, Event

logger = logging.getLogger("gemini_quota")

_EPISODE_GAP = 600.0
"""An episode ends after this many seconds without an event, or when its model has recovered."""
_MOST_MODELS = 4096
"""Bounds the memory of each table below."""

# Each time is in a tuple of its own. `setdefault` is atomic, so when threads race, only one gets
# its own tuple back, and that thread warns.
_episodes: OrderedDict[tuple[str, str], dict[object, tuple[float]]] = OrderedDict()
_warned: dict[Hashable, tuple[float]] = {}


def log_event(event: Event) -> None:
    if event.type == "answer" and event.code != UNUSABLE:
        level = logging.DEBUG
    elif event.type in ("refusal", "recovery") and event.kind:
        level = logging.INFO
        _end_episode_if_recovered(event)
    else:
        level = logging.WARNING if _begins_episode(event) else logging.DEBUG
    logger.log(level, "%s: %s", event.model, event.detail)


def warn_once(
    key: Hashable, message: str, *, again_after: float = math.inf, now: float = 0.0
) -> None:
    if len(_warned) > _MOST_MODELS:
        _warned.clear()
    mine = (now,)
    if (last := _warned.setdefault(key, mine)) is mine or abs(now - last[0]) >= again_after:
        _warned[key] = mine
        logger.warning("%s", message)


def _heard_of(event: Event) -> dict[object, tuple[float]]:
    if len(_episodes) > _MOST_MODELS:
        with suppress(KeyError):
            _episodes.popitem(last=False)
    return _episodes.setdefault((event.pool, event.model), {})


def _end_episode_if_recovered(event: Event) -> None:
    """The first refusal after a recovery begins a new episode."""
    heard = _heard_of(event)
    if event.type == "recovery":
        heard["recovery"] = (event.time.timestamp(),)
    elif heard.pop("recovery", None):
        heard.clear()


def _begins_episode(event: Event) -> bool:
    heard = _heard_of(event)
    key, now = (event.type, event.kind), (event.time.timestamp(),)
    last = heard.setdefault(key, now)
    heard[key] = now
    return last is now or abs(now[0] - last[0]) > _EPISODE_GAP
