"""Pay half for work that can wait: ask the Flex tier first, and the standard tier if it refuses.

Flex can queue a request for up to 15 minutes, so it is for batches and not for chat. The guard
allows for that, unless you set a timeout of your own. Flex counts against the standard limits, so
it saves money and adds no quota. Leave out the second entry to never pay the full price.
"""

import asyncio
from collections import defaultdict

from _samples import reviews
from _simulator import run_async
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaGuard
from gemini_quota.testing import Conditions

FLASH = "gemini-flash-latest"


async def summarise_all(texts: list[str]) -> None:
    llm = QuotaAwareLLM(models=[f"{FLASH}@flex", FLASH], guard=QuotaGuard.batch())
    responses = await asyncio.gather(*(llm.acomplete(f"Summarise: {text}") for text in texts))

    costs = defaultdict(list)
    for response in responses:
        report = response.additional_kwargs["gemini_quota"]
        costs[report["tier"]].append(report["cost"])
    for tier, dollars in sorted(costs.items()):
        print(f"{tier}: {len(dollars)} answers, about ${sum(dollars) / len(dollars):.4f} each")


if __name__ == "__main__":
    busy_flex = Conditions(startup=400, concurrency=15, spread=0)
    run_async(
        lambda: summarise_all(reviews(20)),
        conditions={f"{FLASH}@flex": busy_flex, FLASH: Conditions(spread=0)},
    )
