"""Made-up data for the recipes."""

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


def reviews(count: int) -> list[str]:
    return [f"Order {n + 1}: {_OPINIONS[n % len(_OPINIONS)]}" for n in range(count)]


def sentiment(review: str) -> str:
    """What the simulator says in a model's place."""
    return "negative" if "broke" in review else "positive" if "works" in review else "neutral"
