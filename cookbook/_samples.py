"""Made-up data for the recipes."""

import re
from collections.abc import Callable

from gemini_quota.testing import Failure, Request

_ROUTINE = (
    "Isolate power before opening any housing. Inspect seals, bearings and couplings for wear. "
    "Record pressure, temperature and vibration, then sign off in your logbook. "
)
_OPINIONS = (
    "It arrived early and works well.",
    "It broke within a week.",
    "It works well, and my family agrees.",
    "It broke, and support never answered.",
    "Well, it is certainly a kettle.",
)


def manual(pages: int) -> list[str]:
    """A maintenance manual, with one pump and about 350 tokens to a page."""
    return [
        f"Pump P{n}. Service P{n} every {30 + n % 60} days. {_ROUTINE * 8}End of P{n}."
        for n in range(1, pages + 1)
    ]


def look_up(request: Request) -> str | None:
    """What the simulator says in a model's place. It knows only what the prompt still holds."""
    pumps = re.findall(r"How often do I service (P\d+)\?", request.text)
    if not pumps or "embed" in request.model:
        return None
    found = re.search(rf"Service {pumps[-1]} every (\d+ days)", request.text)
    return f"Every {found[1]}." if found else "The pages do not say."


def spend_limit_at(pump: str) -> Callable[[Request], Failure | str | None]:
    """Like `look_up`, but other traffic fills the spend window just before this pump's answer."""
    refusals = [Failure("spend_rate")]

    def reply(request: Request) -> Failure | str | None:
        answer = look_up(request)
        return refusals.pop() if answer and refusals and f"{pump}?" in request.text else answer

    return reply


def reviews(count: int) -> list[str]:
    return [f"Order {n + 1}: {_OPINIONS[n % len(_OPINIONS)]}" for n in range(count)]


def sentiment(review: str) -> str:
    """What the simulator says in a model's place."""
    return "negative" if "broke" in review else "positive" if "works" in review else "neutral"
