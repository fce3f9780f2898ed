"""Choose what a request may lose under a spend limit.

The same long conversation runs under four settings. Smaller requests fit more answers into each
window, so the choice is between waiting and what the model gets to read. By default it reads
everything. A cut keeps the passages and old turns that match the question. The manual here is in
the system message, which only `Shrink(documents=True)` may cut: leave that off if your system
message holds rules.

Nothing shrinks until Gemini reports a spend limit, so `--live` asks one question for each setting
and rarely shows a cut.
"""

import logging

from _samples import look_up, manual
from _simulator import simulator_or_live
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from gemini_quota import QuotaGuard, Shrink
from gemini_quota.testing import Spend
from langchain_gemini_quota import QuotaAwareChatModel

SETTINGS: dict[str, Shrink | bool] = {
    "The default: less thinking, and the whole prompt": Shrink(),
    "A long chat: old turns may go, and system text stays whole": Shrink(history=True),
    "Hard problems: any text may be cut, and thinking stays": Shrink(
        history=True, documents=True, thinking=False, output=False
    ),
    "Nothing may change, as in QuotaGuard.batch(): only wait": False,
}


def converse(history: list[BaseMessage], questions: list[str], guard: QuotaGuard) -> None:
    llm = QuotaAwareChatModel(model="gemini-flash-latest", guard=guard)
    messages = [llm.invoke([*history, HumanMessage(question)]) for question in questions]

    reports = [message.response_metadata["gemini_quota"] for message in messages]
    waited = sum(report["waited"] for report in reports)
    print(f"  {len(reports)} answered, {waited / 60:.0f} min of waiting")
    print(f"  {questions[-1]} {messages[-1].text}")
    shrunk = reports[-1]["shrunk"] or {}
    for setting in ("input_tokens", "thinking", "max_output_tokens"):
        if change := shrunk.get(setting):
            print(
                f"  last request's {setting}: {change['before'] or 'default'} -> {change['after']}"
            )


def long_conversation() -> list[BaseMessage]:
    pages = manual(36)
    history: list[BaseMessage] = [SystemMessage("\n\n".join(["Use this manual.", *pages[:27]]))]
    for page in pages[27:]:
        history += [HumanMessage(f"Note this page too. {page}"), AIMessage("Noted.")]
    return history


if __name__ == "__main__":
    with simulator_or_live(spend=Spend(tokens=90_000), reply=look_up) as run:
        # The figures say what the warnings would.
        logging.getLogger("gemini_quota").setLevel(logging.ERROR)
        questions = [f"How often do I service P{n + 1}?" for n in range(1 if run.live else 8)]
        for title, shrink in SETTINGS.items():
            print(title)
            # 660 s rides out a spend window.
            guard = QuotaGuard(shrink=shrink, max_wait=660, clock=run.clock)
            converse(long_conversation(), questions, guard)
            # Each setting starts with an empty window and no pressure.
            run.let_pass(3600)
