"""Guard a LangChain chain that you already have, with one line.

A minute limit is waited out, and a spent day moves the call to the next model. Only the model's
call is repeated, so the steps around it run once.
"""

from _simulator import simulator_or_live
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_google_genai import ChatGoogleGenerativeAI

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import quota_aware


def existing_chain() -> Runnable[dict[str, str], str]:
    prompt = ChatPromptTemplate.from_template("Explain {topic} in one sentence.")
    return prompt | ChatGoogleGenerativeAI(model="gemini-pro-latest") | StrOutputParser()


def explain(topics: list[str], guard: QuotaGuard) -> None:
    chain = quota_aware(existing_chain(), fallbacks=["gemini-flash-latest"], guard=guard)

    for topic in topics:
        # The parser drops the response's metadata, but the events still say who answered.
        with guard.track() as events:
            text = chain.invoke({"topic": topic})
        answer = events[-1]
        print(f"{topic} ({answer.model}, waited {answer.wait:.0f} s): {text}")


if __name__ == "__main__":
    with simulator_or_live({"gemini-pro-latest": Quota(rpm=2, rpd=3)}) as run:
        explain(["tides", "rainbows", "eclipses", "auroras", "fog"], QuotaGuard(clock=run.clock))
