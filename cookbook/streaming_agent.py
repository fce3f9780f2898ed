"""Keep a streaming agent going when its quota runs out between two steps.

The next model takes over the tool loop, and no tool runs twice. An error before a step's first
token is remedied unseen. One after it raises, since text from two models is never spliced.
"""

from _simulator import simulator_or_live
from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_core.tools import tool
from langchain_google_genai import ChatGoogleGenerativeAI

from gemini_quota import QuotaError
from gemini_quota.testing import Quota, Reply, Request
from langchain_gemini_quota import QuotaMiddleware


@tool
def track_parcel(order: int) -> str:
    """Say where an order's parcel is."""
    print(f"track_parcel({order}) ran")
    return "On the van, due by noon."


def stream_answer(question: str) -> None:
    agent = create_agent(
        ChatGoogleGenerativeAI(model="gemini-pro-latest"),
        tools=[track_parcel],
        middleware=[QuotaMiddleware(fallbacks=["gemini-flash-latest"])],
    )
    try:
        for message, _ in agent.stream({"messages": [("user", question)]}, stream_mode="messages"):
            if isinstance(message, AIMessageChunk):
                print(message.text, end="", flush=True)
        print()
    except QuotaError as error:
        print("\n[The answer broke off.]" if error.partial else "[No model is free.]", error)


def simulated_model(request: Request) -> Reply:
    if "On the van" in request.text:
        return Reply("Your parcel is on the van and should arrive by noon.")
    return Reply(tool_calls=[("track_parcel", {"order": 1042})])


if __name__ == "__main__":
    with simulator_or_live({"gemini-pro-latest": Quota(rpd=1)}, reply=simulated_model):
        stream_answer("Where is order 1042?")
