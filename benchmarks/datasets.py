"""A dataset on the batch tier: its cost beside live chat, and how it scales to 100,000 rows.

Each run is a fresh process: `python -m benchmarks.datasets chat TIER` or `... rows COUNT`.
"""

import asyncio
import json
import logging
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from typing import Any

from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from benchmarks.page import table
from benchmarks.process import ENVIRONMENT, ROOT
from benchmarks.workload import FLASH
from gemini_quota import QuotaGuard
from gemini_quota.testing import Conditions, FakeGemini, Quota, VirtualLoop
from langchain_gemini_quota import QuotaAwareChatModel

PROMPT = ChatPromptTemplate.from_template("Label this review.\n\n{text}")
_CHAT_SECONDS, _CHAT_RATE, _LIMIT, _DATASET = 600, 2, 300, 2_000
_BESIDE = {"Nothing": "none", "The standard tier": "standard", "`@batch`": "batch"}


class Label(BaseModel):
    sentiment: str


async def measure() -> str:
    return f"{beside_chat()}\n\n{scaling()}"


def beside_chat(seed: int = 1) -> str:
    heads = ["The dataset", "Chat's p95", "Chat lost", "Rows lost", "Dataset's cost", "Done after"]
    rows = [[name, *_in_own_process("chat", tier, seed)] for name, tier in _BESIDE.items()]
    return table(heads, rows)


def scaling(counts: tuple[int, ...] = (10_000, 100_000)) -> str:
    rows, first = [], 0.0
    for count in counts:
        with FakeGemini() as gemini:
            inherited = "GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY", "GEMINI_QUOTA_HOME"
            environment = {name: os.environ[name] for name in inherited} | {
                "GEMINI_QUOTA_STORE": ""
            }
            seconds, size = _in_own_process("rows", count, **environment)
        if len(gemini.answered) != count:
            raise RuntimeError(f"{len(gemini.answered)} rows were paid for, and not {count}.")
        first = first or seconds
        figures = f"{seconds:.0f} s", f"{seconds / first:.1f}", f"{size / 1e9:.2f} GB"
        rows.append([f"{count:,}", len(gemini.batch.jobs), *figures])
    return table(["Rows", "Jobs", "Processor time", "Times the first", "Peak memory"], rows)


def _in_own_process(*arguments: object, **environment: str) -> Any:
    command = [sys.executable, "-m", "benchmarks.datasets", *map(str, arguments)]
    paths = {
        "PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("adapters", "integrations"))
    }
    variables = ENVIRONMENT | paths | environment
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=variables))


def _dataset(model: str, count: int, guard: QuotaGuard) -> tuple[Any, list[dict[str, str]]]:
    chain = PROMPT | QuotaAwareChatModel(model=model, guard=guard).with_structured_output(Label)
    return chain, [{"text": f"Review {n}. " + "It does what it says. " * 20} for n in range(count)]


def _label_rows(count: int) -> list[float]:
    """The processor time of the batch alone, and the peak memory of the whole process."""
    chain, rows = _dataset(f"{FLASH}@batch", count, QuotaGuard.batch())
    start = time.process_time()
    chain.batch(rows)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [time.process_time() - start, kilobytes * 1024]


async def _chat_beside(gemini: FakeGemini, tier: str, seed: int) -> list[object]:
    llm, dice, began = QuotaAwareChatModel(model=FLASH), random.Random(seed), time.monotonic()

    async def chat(after: float) -> float:
        await asyncio.sleep(after)
        asked = time.monotonic()
        await llm.ainvoke("Hello. " * 100)
        return time.monotonic() - asked

    async def label() -> tuple[int, float]:
        count = 0 if tier == "none" else _DATASET
        model = f"{FLASH}@batch" if tier == "batch" else FLASH
        chain, rows = _dataset(model, count, QuotaGuard.batch())
        labels = await chain.abatch(rows, return_exceptions=True)
        return sum(not isinstance(each, Label) for each in labels), time.monotonic() - began

    arrivals = [dice.uniform(0, _CHAT_SECONDS) for _ in range(_CHAT_RATE * _CHAT_SECONDS)]
    chats = asyncio.gather(*map(chat, arrivals), return_exceptions=True)
    outcomes, (rows_lost, seconds) = await asyncio.gather(chats, label())
    times = [outcome for outcome in outcomes if isinstance(outcome, float)]
    cost = sum(request.cost for request in gemini.requests if "Review" in request.text)
    figures = [rows_lost, f"${cost:.2f}", f"{seconds:.0f} s"] if tier != "none" else [""] * 3
    return [f"{statistics.quantiles(times, n=20)[-1]:.1f} s", len(outcomes) - len(times), *figures]


def _main(kind: str, subject: str, seed: str = "1") -> object:
    logging.disable(logging.WARNING)
    if kind == "rows":
        return _label_rows(int(subject))
    settings: Any = {"conditions": {"*": Conditions()}, "seed": int(seed)}
    with (
        FakeGemini({FLASH: Quota(rpm=_LIMIT)}, **settings) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        return runner.run(_chat_beside(gemini, subject, int(seed)))


if __name__ == "__main__":
    print(json.dumps(_main(*sys.argv[1:])))
