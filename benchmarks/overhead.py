"""What a call costs when nothing is refused."""

from collections import defaultdict
from contextlib import AsyncExitStack
from itertools import product
from statistics import median

from redis.asyncio import Redis

from benchmarks.callers import SHORT
from benchmarks.contenders import LITELLM_QUEUE, OURS_LANGCHAIN, PAIRS, PEERS, Contender
from benchmarks.page import table
from benchmarks.process import MEMORY, output, worker
from benchmarks.redis_server import redis_server
from benchmarks.workload import FLASH
from gemini_quota.testing import FakeGemini

_SIZES = {SHORT: "short", 100_000: "100k tokens"}
_PEERS = [peer for peer in PEERS if peer is not LITELLM_QUEUE]
_ROUNDS = 15
_CALLS_A_ROUND = 20
_STORES = {MEMORY: "in memory", None: "in SQLite, the default"}

Times = dict[tuple[Contender, str | None, int, bool], float]
"""The median seconds of a call, by contender, store, prompt size and whether the call is sync."""


async def measure() -> str:
    times = await _time_calls()
    others = table(["", "Measured"], [await _round_trips(), *await _imports()])
    return "\n\n".join([_against_stock(times), _against_peers(times), others])


async def _time_calls() -> Times:
    samples = defaultdict(list)
    async with AsyncExitStack() as stack:
        gemini = stack.enter_context(FakeGemini())
        setups = [*product(PAIRS.values(), _STORES), *product(zip(_PEERS), [MEMORY])]
        workers = {
            (group, store): await stack.enter_async_context(worker(group, [FLASH], gemini, store))
            for group, store in setups
        }
        for _, tokens, (group, store) in product(range(_ROUNDS), _SIZES, setups):
            process = workers[group, store]
            await process.do("write_prompts", numbers=list(range(_CALLS_A_ROUND)), tokens=tokens)
            for sync in (True, False) if group in PAIRS.values() else (False,):
                seconds = await process.do("time_calls", sync=sync)
                for contender, own in zip(group, seconds, strict=True):
                    samples[contender, store, tokens, sync] += own
            # A log of long prompts would fill the memory.
            gemini.requests.clear()
    return {case: median(seconds) for case, seconds in samples.items()}


def _against_stock(times: Times) -> str:
    rows = []
    for (framework, pair), sync, tokens in product(PAIRS.items(), (True, False), _SIZES):
        row = [f"{framework}, {'sync' if sync else 'async'}, {_SIZES[tokens]}"]
        for store in _STORES:
            stock, ours = (times[contender, store, tokens, sync] for contender in pair)
            row.append(f"{_ms(ours)} against {_ms(stock)}: {ours / stock - 1:+.1%}")
        rows.append(row)
    return table(["gemini-quota against stock", *(f"Ledger {s}" for s in _STORES.values())], rows)


def _against_peers(times: Times) -> str:
    rows = [
        [contender.label, *(_ms(times[contender, MEMORY, tokens, False]) for tokens in _SIZES)]
        for contender in (*(ours for _, ours in PAIRS.values()), *_PEERS)
    ]
    return table(["Async call, ledger in memory", *map(str.capitalize, _SIZES.values())], rows)


async def _round_trips(calls: int = 300) -> list[str]:
    async with AsyncExitStack() as stack:
        gemini = stack.enter_context(FakeGemini())
        url, _ = await stack.enter_async_context(redis_server())
        redis = await stack.enter_async_context(Redis.from_url(url))
        process = await stack.enter_async_context(worker([OURS_LANGCHAIN], [FLASH], gemini, url))
        await process.do("write_prompts", numbers=list(range(calls)))
        await redis.config_resetstat()
        await process.do("work_through", callers=1)
        # The server replies once in each round trip, and one reply was to the reset.
        trips = ((await redis.info("stats"))["total_writes_processed"] - 1) / calls
    return ["Redis round trips a call, nothing paced", f"{trips:.2f}"]


async def _imports() -> list[list[str]]:
    """The package loads each name on first use, so the guard's import is shown too."""
    statements = "import gemini_quota", "from gemini_quota import QuotaGuard"
    return [[f"`{statement}`", _ms(await _import_time(statement))] for statement in statements]


async def _import_time(statement: str) -> float:
    code = f"from time import perf_counter as t; start = t(); {statement}; print(t() - start)"
    return median([float(await output(OURS_LANGCHAIN.venv, code)) for _ in range(9)])


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f} ms"
