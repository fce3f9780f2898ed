"""Get the most out of the free tier, where each model has a small quota of its own.

Name Flash first. The default chain starts at Pro: a tier without Pro skips it, but on the day that
billing is enabled, every call would move to Pro and its prices.

Leave the limits undeclared. They are learned from the first refusal, and Google changes them.
"""

from _simulator import simulator_or_live
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Quota

FLASH, LITE = "gemini-flash-latest", "gemini-flash-lite-latest"


def ask_until_spent(questions: list[str], guard: QuotaGuard) -> None:
    llm = QuotaAwareLLM(models=[FLASH, LITE], guard=guard)

    for question in questions:
        try:
            response = llm.complete(question)
        except QuotaError as error:
            print(error)
            if error.retry_at:
                print(f"Try again on {error.retry_at.astimezone():%A at %H:%M %Z}.")
            return
        print(f"{question} {response.additional_kwargs['gemini_quota']['model']}: {response}")


if __name__ == "__main__":
    with simulator_or_live({FLASH: Quota(rpm=3, rpd=5), LITE: Quota(rpm=5, rpd=3)}) as run:
        ask_until_spent(
            [f"What is {n} squared?" for n in range(1, 11)], QuotaGuard(clock=run.clock)
        )
