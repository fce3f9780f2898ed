"""`python -m benchmarks.apart`: chat and a batch in separate processes, in real time."""

import asyncio
import time
from contextlib import AsyncExitStack

import click

from benchmarks.contenders import BY_KEY, OURS, Contender
from benchmarks.process import started
from benchmarks.result import Score
from benchmarks.sharing import STORES
from benchmarks.workloads import chat_and_batch
from gemini_quota.testing import FakeGemini


async def _run(store: str, contender: Contender, minutes: float, sliding: bool, seed: int) -> None:
    workload = chat_and_batch(minutes, sliding=sliding)
    async with AsyncExitStack() as stack:
        gemini = stack.enter_context(FakeGemini(seed=seed))
        environment = {
            "GOOGLE_GEMINI_BASE_URL": gemini.url,
            "GOOGLE_API_KEY": gemini.api_key,
            "GEMINI_QUOTA_STORE": await stack.enter_async_context(STORES[store]()),
        }
        workers = []
        for _ in workload.traffic:
            workers.append(await stack.enter_async_context(started(contender.venv, **environment)))
            await workers[-1].do("build", contender=contender, models=workload.models)
        gemini.quotas, gemini.conditions = workload.quotas, workload.conditions
        job = {"contender": contender, "minutes": minutes, "start": time.time() + 1}
        scores = await asyncio.gather(
            *(worker.do("play_apart", stream=n, **job) for n, worker in enumerate(workers))
        )
    parts = [f"{len(gemini.refused)} refused", *(str(Score(**score)) for score in scores)]
    print(f"{store:7} {' | '.join(parts)}", flush=True)


@click.command(context_settings={"show_default": True})
@click.option("--minutes", type=click.FloatRange(0.1, 25), default=10, help="The batch's ideal.")
@click.option("--store", "stores", multiple=True, type=click.Choice(STORES), default=list(STORES))
@click.option("-c", "--contender", type=click.Choice([c.key for c in OURS]), default="langchain")
@click.option("--sliding", is_flag=True, help="Count the last 60 seconds, not the clock's minute.")
@click.option("-s", "--seed", default=1)
def main(minutes: float, stores: tuple[str, ...], contender: str, sliding: bool, seed: int) -> None:
    """Run the batch-rpm workload on each store at the same time, with nothing published."""

    async def run_all() -> None:
        await asyncio.gather(*(_run(s, BY_KEY[contender], minutes, sliding, seed) for s in stores))

    asyncio.run(run_all())


if __name__ == "__main__":
    main()
