"""Guard an agent of Google's ADK, by giving its model a guarded client.

When the quota runs out between two steps, the next model takes over, and no tool runs twice.
This recipe needs `pip install google-adk`.
"""

import asyncio
import sys

from _simulator import simulator_or_live
from google import genai

from gemini_quota.genai import quota_aware
from gemini_quota.testing import Quota, Reply, Request

try:
    from google.adk.agents import Agent
    from google.adk.models import Gemini
    from google.adk.runners import InMemoryRunner
except ModuleNotFoundError:
    sys.exit("This recipe needs Google's ADK. Run: pip install google-adk")


def track_parcel(order: int) -> str:
    """Say where an order's parcel is."""
    print(f"track_parcel({order}) ran")
    return "On the van, due by noon."


async def answer(question: str) -> None:
    client = quota_aware(genai.Client(), fallbacks=["gemini-flash-latest"])
    model = Gemini(model="gemini-pro-latest", client=client)
    agent = Agent(name="support", model=model, tools=[track_parcel])
    async with client.aio, InMemoryRunner(agent) as runner:
        events = await runner.run_debug(question, quiet=True)
    print(events[-1].content.parts[-1].text)


def simulated_model(request: Request) -> Reply:
    if "On the van" in request.text:
        return Reply("Your parcel is on the van and should arrive by noon.")
    return Reply(tool_calls=[("track_parcel", {"order": 1042})])


if __name__ == "__main__":
    with simulator_or_live({"gemini-pro-latest": Quota(rpd=1)}, reply=simulated_model):
        asyncio.run(answer("Where is order 1042?"))
