"""Keep chat quick while a batch uses the rest of the same project's quota.

The batch's guard learns the limit from its first refusal, spreads its work over the minute, and
leaves the room that chat has lately needed. Until then the batch can fill a minute, so if you know
the limit, declare it as here. In separate processes, give both guards one `store=`.
"""

import asyncio
import time

from _samples import reviews
from _simulator import run_async
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import Limits, QuotaGuard
from gemini_quota.testing import Conditions, Quota

FLASH = "gemini-flash-latest"
LIMITS = {FLASH: Limits(rpm=20)}


async def summarise_all(texts: list[str]) -> None:
    llm = QuotaAwareLLM(model=FLASH, guard=QuotaGuard.batch(limits=LIMITS))

    started = time.monotonic()
    # The guard queues them, so they need no semaphore.
    summaries = await asyncio.gather(*(llm.acomplete(f"Summarise: {text}") for text in texts))
    print(f"Batch: {len(summaries)} summaries in {time.monotonic() - started:.0f} s")


async def chat(questions: list[str]) -> None:
    llm = QuotaAwareLLM(model=FLASH, guard=QuotaGuard(deadline=30, limits=LIMITS))

    for question in questions:
        await asyncio.sleep(10)
        report = (await llm.acomplete(question)).additional_kwargs["gemini_quota"]
        print(f"Chat: {question} waited {report['waited']:.0f} s for quota")


async def main() -> None:
    questions = [f"What is {n} squared?" for n in range(1, 11)]
    await asyncio.gather(summarise_all(reviews(50)), chat(questions))


if __name__ == "__main__":
    run_async(main, {FLASH: Quota(rpm=20, sliding=True)}, conditions={"*": Conditions()})
