"""What is asked of each contender, and against which limits and failures."""

from typing import Any

from benchmarks.callers import SHORT
from benchmarks.workload import (
    CHAIN,
    FLASH,
    LITE,
    PRO,
    Outage,
    Traffic,
    Workload,
    at_once,
    at_random,
    every,
)
from gemini_quota.testing import Conditions, Quota, Spend


def _calls(a_minute: float, minutes: float) -> Traffic:
    return Traffic("chat", at_random(a_minute, minutes=minutes, tokens=300))


def _job(prompts: int, callers: int, tokens: int) -> Traffic:
    return Traffic("job", at_once(prompts, tokens=tokens), callers)


_CHAT = _calls(120, minutes=10)
_JOB = _job(1_500, callers=100, tokens=300)

PRODUCTION = (
    Workload(
        key="flaky-pro",
        name="Chat, 30% 503s on Pro",
        description="Chat on Pro, then Flash. 30% of Pro's requests get a 503.",
        traffic=(_CHAT,),
        models=(PRO, FLASH),
        conditions={PRO: Conditions(overloaded=0.3), FLASH: Conditions()},
        retry_soon=True,
    ),
    Workload(
        key="flaky-only",
        name="Chat, 40% 503s, one model",
        description="Chat on one model. 40% of requests get a 503.",
        traffic=(_CHAT,),
        conditions={FLASH: Conditions(overloaded=0.4)},
        retry_soon=True,
    ),
    Workload(
        key="pro-down",
        name="Chat, Pro down for 5 minutes",
        description="Chat on Pro, then Flash. Pro answers 503 from minute 2 to minute 7.",
        traffic=(_CHAT,),
        models=(PRO, FLASH),
        outage=Outage(PRO, start=120, seconds=300),
    ),
    Workload(
        key="random-429",
        name="Job, 25% bare 429s",
        description="The job. 25% of requests, at random, get a 429 that names no quota.",
        traffic=(_JOB,),
        conditions={FLASH: Conditions(bare_429=0.25)},
        retry_soon=True,
    ),
    Workload(
        key="capacity",
        name="Job, 30 served at once",
        description="The job. 30 requests are served at once, and the rest get a bare 429.",
        traffic=(_JOB,),
        conditions={FLASH: Conditions(concurrency=30)},
        retry_soon=True,
    ),
    Workload(
        key="just-over",
        name="105 a minute, limit 100",
        description="105 calls a minute for 15 minutes, under a limit of 100. Answers take 30 s.",
        traffic=(_calls(105, minutes=15),),
        quotas={FLASH: Quota(rpm=100)},
        conditions={FLASH: Conditions(spread=0, thinking_tokens=4_160)},
        ideal_answer=30,
    ),
    Workload(
        key="far-over",
        name="120 a minute, limit 60",
        description="120 calls a minute for 15 minutes, under a limit of 60.",
        traffic=(_calls(120, minutes=15),),
        quotas={FLASH: Quota(rpm=60)},
    ),
    Workload(
        key="mixed-sizes",
        name="Chat beside huge prompts",
        description="Chat, and a prompt of 100,000 tokens every 20 s, under 250,000 a minute.",
        traffic=(_CHAT, Traffic("huge", every(20, calls=30, tokens=100_000))),
        quotas={FLASH: Quota(tpm=250_000)},
    ),
    Workload(
        key="long-thoughts",
        name="Chat, 2% think 100 s longer",
        description="Chat on one model. 2% of answers think for 100 s longer.",
        traffic=(_CHAT,),
        conditions={FLASH: Conditions(slow=0.02)},
        retry_soon=True,
    ),
)

CONTENTION = (
    *(
        Workload(
            key=f"rival-{window}",
            name=f"A greedy neighbour, {window} minute",
            description=f"20 calls a minute for 15 minutes, under a limit of 60 in a {window} "
            "minute. Another client sends 120 requests a minute throughout, and never backs off.",
            traffic=(_calls(20, minutes=15),),
            quotas={FLASH: Quota(rpm=60, sliding=window == "sliding")},
            rival=at_random(120, minutes=30, tokens=300),
        )
        for window in ("fixed", "sliding")
    ),
    Workload(
        key="burst",
        name="A burst on three models",
        description="50 calls at once, on a chain of three models with 10 a minute each.",
        traffic=(_job(50, callers=50, tokens=300),),
        models=CHAIN,
        quotas={"*": Quota(rpm=10)},
    ),
)


def _quick(
    key: str, name: str, limits: str, prompts: int, callers: int, tokens: int = SHORT, **rest: Any
) -> Workload:
    """A job whose answers take 50 ms, so that only the limit holds it up."""
    size = f" of {tokens:,} tokens" if tokens != SHORT else ""
    return Workload(
        key=key,
        name=name,
        description=f"{prompts} prompts{size} from {callers} callers; {limits}.",
        traffic=(_job(prompts, callers, tokens),),
        conditions={},
        latency=0.05,
        **rest,
    )


# Without conditions a model thinks for 2,400 tokens, and output costs six times as much as input.
_COST_OF_THINKING = 6 * 2_400

FIXED_MINUTE = _quick(
    "fixed-minute",
    "Fixed minute",
    "20 requests a minute",
    prompts=60,
    callers=20,
    quotas={FLASH: Quota(rpm=20)},
)
SLIDING_MINUTE = _quick(
    "sliding-minute",
    "Sliding minute",
    "a sliding window whose error says 18 requests but which admits 20",
    prompts=60,
    callers=20,
    quotas={FLASH: Quota(rpm=20, stated_rpm=18, sliding=True)},
)
LIMITS = (
    FIXED_MINUTE,
    SLIDING_MINUTE,
    _quick(
        "tokens",
        "Tokens a minute",
        "250,000 tokens a minute",
        prompts=30,
        callers=10,
        tokens=24_000,
        quotas={FLASH: Quota(tpm=250_000)},
    ),
    _quick(
        "free-tier",
        "Free tier",
        "Pro's limit is 0, Flash has 15 a minute and 30 a day, Flash-Lite 15 a minute",
        prompts=45,
        callers=10,
        models=CHAIN,
        quotas={PRO: Quota(rpd=0), FLASH: Quota(rpm=15, rpd=30), LITE: Quota(rpm=15)},
    ),
    _quick(
        "daily",
        "Daily quotas",
        "Pro has 10 a day, Flash 20 a day, Flash-Lite no limit",
        prompts=100,
        callers=8,
        models=CHAIN,
        quotas={PRO: Quota(rpd=10), FLASH: Quota(rpd=20)},
    ),
    _quick(
        "outage",
        "Outage",
        "Pro answers 503",
        prompts=100,
        callers=8,
        models=CHAIN,
        outage=Outage(PRO),
    ),
    _quick(
        "spend",
        "Spend limit",
        "a 60 s spend window that fits 10 of them unshrunk",
        prompts=40,
        callers=2,
        tokens=40_000,
        spend=Spend(tokens=10 * (40_000 + _COST_OF_THINKING), window=60),
    ),
)

GROUPS = {"production": PRODUCTION, "contention": CONTENTION, "limits": LIMITS}
WORKLOADS = {workload.key: workload for group in GROUPS.values() for workload in group}
