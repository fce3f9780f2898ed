"""Test what your app does when quota runs out, with no key and no waiting.

Copy the tests into your suite, where pytest collects them as they are. Run as a script, this file
calls them in turn. `--live` calls the app once instead, since Gemini cannot be told to fail.
"""

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import FakeGemini, Quota, VirtualClock
from langchain_gemini_quota import QuotaAwareChatModel

FLASH, LITE = "gemini-flash-latest", "gemini-flash-lite-latest"
APOLOGY = "No summary is available just now."


class Summariser:
    """The app. Taking its guard as an argument lets a test give it a virtual clock."""

    def __init__(self, guard: QuotaGuard) -> None:
        self._llm = QuotaAwareChatModel(models=[FLASH, LITE], guard=guard)

    def summarise(self, text: str) -> str:
        try:
            return self._llm.invoke(f"Summarise in one sentence: {text}").text
        except QuotaError:
            return APOLOGY


def test_a_minute_limit_delays_the_summary() -> None:
    clock = VirtualClock()
    with FakeGemini({FLASH: Quota(rpm=1)}, clock=clock) as gemini:
        # A model built outside this block would call Google.
        app = Summariser(QuotaGuard(clock=clock))
        gemini.script("First.", "Second.")

        assert [app.summarise("one"), app.summarise("two")] == ["First.", "Second."]

    assert [request.model for request in gemini.answered] == [FLASH, FLASH]
    assert clock.elapsed >= 60


def test_an_outage_moves_to_the_lighter_model() -> None:
    clock = VirtualClock()
    with FakeGemini(clock=clock) as gemini:
        gemini.outage(FLASH)

        assert Summariser(QuotaGuard(clock=clock)).summarise("one") != APOLOGY

    assert [request.model for request in gemini.answered] == [LITE]


def test_a_spent_day_gives_an_apology_and_no_more_requests() -> None:
    clock = VirtualClock()
    with FakeGemini({"*": Quota(rpd=1)}, clock=clock) as gemini:
        app = Summariser(QuotaGuard(clock=clock))

        summaries = [app.summarise(f"text {n}") for n in range(10)]

    assert summaries[2:] == [APOLOGY] * 8
    assert [request.model for request in gemini.refused] == [FLASH, LITE]


if __name__ == "__main__":
    from _simulator import simulator_or_live

    with simulator_or_live() as run:
        print("The app says:", Summariser(QuotaGuard()).summarise("The tide rose, then fell."))
    if not run.live:
        for name, test in list(globals().items()):
            if name.startswith("test_"):
                test()
                print(f"passed: {name}")
