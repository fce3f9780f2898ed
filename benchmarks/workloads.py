"""What is asked of each contender, and against which limits and failures."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

# Its names load on first use, and the peers' environments could not load the guard.
import gemini_quota
from benchmarks.callers import SHORT
from benchmarks.workload import (
    CHAIN,
    FLASH,
    LITE,
    PRO,
    Arrivals,
    Outage,
    Traffic,
    Workload,
    at_once,
    at_random,
    every,
    from_trace,
    starting,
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
        key="capacity-jitter",
        name="Job, 30 at once, far away",
        description="The same, but a request takes 30 to 120 ms to arrive, a refusal 100 ms to "
        "return, and an answer 70 ms, during which its place is already free.",
        traffic=(_JOB,),
        conditions={
            FLASH: Conditions(
                concurrency=30, request_travel=(0.03, 0.12), refusal_travel=0.1, answer_travel=0.07
            )
        },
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

_TRACE = Path(__file__).parents[2] / "shared/data/azure-llm-conversations-2023.csv"


def _batch(prompts: int, callers: int, tokens: int) -> Traffic:
    arrivals = at_once(prompts, tokens=tokens)
    return Traffic("batch", arrivals, callers, guard=lambda: gemini_quota.QuotaGuard.batch())


def _steady_chat(seconds: float, *, until: float) -> Traffic:
    return Traffic("chat", every(seconds, calls=math.ceil(until / seconds), tokens=300))


def chat_and_batch(minutes: float = 10, *, sliding: bool = False) -> Workload:
    """The batch takes `minutes` if it gets all that chat leaves. Chat goes on for 15% longer."""
    prompts = round(120 * minutes)
    chat = _steady_chat(2, until=69 * minutes)
    return Workload(
        key="batch-rpm",
        name="Chat and a batch, 150 a minute",
        description=f"Chat every 2 s and a batch of {prompts:,} from 200 "
        "callers, under a limit of 150 a minute.",
        traffic=(chat, _batch(prompts, callers=200, tokens=300)),
        quotas={FLASH: Quota(rpm=150, sliding=sliding)},
    )


_DEADLINE_CHAT = replace(_CHAT, guard=lambda: gemini_quota.QuotaGuard(deadline=45), percentile=99)
_BATCH_TPM = Workload(
    key="batch-tpm",
    name="Real chat and a batch, 250,000 tokens a minute",
    description="Every fourth call of 20 minutes of Azure's trace, and 600 "
    "prompts of 4,000 tokens from 200 callers, under 250,000 tokens a minute.",
    traffic=(
        Traffic("chat", from_trace(_TRACE, minutes=20, step=4)),
        _batch(600, callers=200, tokens=4_000),
    ),
    quotas={FLASH: Quota(tpm=250_000)},
)
_SHARED_MINUTES = (chat_and_batch(), _BATCH_TPM) if _TRACE.exists() else (chat_and_batch(),)

SCHEDULING = (
    Workload(
        key="hang",
        name="Chat, 3% hang",
        description="Chat with `deadline=45`. 3% of requests are never answered.",
        traffic=(_DEADLINE_CHAT,),
        conditions={FLASH: Conditions(hang=0.03)},
        retry_soon=True,
        timeout=60,
    ),
    Workload(
        key="hang-stream",
        name="Streams, 2% hang and 2% stall",
        description="Streamed chat with `deadline=45`. 2% never begin, and 2% stall midway.",
        traffic=(replace(_DEADLINE_CHAT, streamed=True),),
        conditions={FLASH: Conditions(hang=0.02, stall=0.02)},
        retry_soon=True,
        timeout=60,
    ),
    *_SHARED_MINUTES,
    Workload(
        key="batch-day",
        name="Chat and a batch, 1,000 a day",
        description="160 chat calls over six hours, and a batch of 1,200 from 50 callers with "
        "`Limits(rpd=1000, margin=0.8)`, under 1,000 a day. The day ends after 72,000 s.",
        traffic=(
            _steady_chat(135, until=6 * 3_600),
            replace(
                _batch(1_200, callers=50, tokens=300),
                guard=lambda: gemini_quota.QuotaGuard.batch(
                    limits={FLASH: gemini_quota.Limits(rpd=1_000, margin=0.8)}
                ),
            ),
        ),
        quotas={FLASH: Quota(rpd=1_000)},
    ),
)

SLIDING = tuple(
    replace(
        workload,
        key=f"{workload.key}-sliding",
        name=f"{workload.name}, sliding",
        quotas={FLASH: replace(workload.quotas[FLASH], sliding=True)},
    )
    for workload in _SHARED_MINUTES
)


def _spending(
    key: str, name: str, description: str, *traffic: Traffic, dollars: float = 10
) -> Workload:
    return Workload(
        key=key,
        name=name,
        description=f"{description} Pro, under ${dollars} in a rolling ten minutes. The batch "
        "has 16 callers and prompts of 30,000 tokens.",
        traffic=traffic,
        models=(PRO,),
        spend=Spend(dollars=dollars),
    )


def _ten_dollars() -> Any:
    return gemini_quota.Budget(ten_minutes=10)


_COSTLY_BATCH = _batch(400, callers=16, tokens=30_000)

MONEY = (
    _spending("spend-batch", "A batch, $10 in ten minutes", "400 prompts.", _COSTLY_BATCH),
    _spending(
        "spend-budget",
        "Chat and a batch, $10 declared",
        "Chat every 10 s and 400 prompts, both with `Budget(ten_minutes=10)`.",
        replace(
            _steady_chat(10, until=2_150),
            guard=lambda: gemini_quota.QuotaGuard(budget=_ten_dollars()),
        ),
        replace(_COSTLY_BATCH, guard=lambda: gemini_quota.QuotaGuard.batch(budget=_ten_dollars())),
    ),
    _spending(
        "spend-learned",
        "Chat and a batch, $10 not declared",
        "Chat every 10 s for 40 minutes, and 400 prompts.",
        _steady_chat(10, until=2_400),
        _COSTLY_BATCH,
    ),
    _spending(
        "spend-learned-50",
        "Chat and a batch, $50 not declared",
        "Chat every 10 s for 40 minutes, and 1,500 prompts.",
        _steady_chat(10, until=2_400),
        _batch(1_500, callers=16, tokens=30_000),
        dollars=50,
    ),
    Workload(
        key="spend-overrun",
        name="Chat alone outruns $10",
        description="24 calls a minute for 40 minutes, with prompts of 30,000 tokens, on Pro and "
        "then Flash. The limit of $10 in a rolling ten minutes is not declared. On Pro alone, the "
        "calls would cost $17 in that time.",
        traffic=(Traffic("chat", at_random(24, minutes=40, tokens=30_000), settled_after=720),),
        models=(PRO, FLASH),
        spend=Spend(dollars=10),
    ),
)


def _flood(key: str, name: str, description: str, flood: Arrivals, quota: Quota) -> Workload:
    return Workload(
        key=key,
        name=name,
        description="Twenty quiet tenants make one call a second between them for ten minutes. "
        f"From 120 s to 540 s, a busy one {description}.",
        traffic=(
            Traffic("quiet", at_random(60, minutes=10, tokens=300), tenants=20),
            Traffic("busy", starting(120, flood), tenants=1),
        ),
        quotas={FLASH: quota},
        busy=(120, 540),
        # Enough for stock LangChain to finish, with six tries for each call.
        most_refusals=17_000,
    )


TENANTS = (
    _flood(
        "tenants-rpm",
        "A busy tenant, 150 a minute",
        "makes five a second, under a limit of 150 a minute",
        at_random(300, minutes=7, tokens=300),
        Quota(rpm=150),
    ),
    _flood(
        "tenants-tpm",
        "A busy tenant, 250,000 tokens a minute",
        "sends 20,000 tokens every 2 s, under a limit of 250,000 a minute",
        every(2, calls=210, tokens=20_000),
        Quota(tpm=250_000),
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
        "a 60 s spend window that fits 10 of them with full thinking",
        prompts=40,
        callers=2,
        tokens=40_000,
        spend=Spend(tokens=10 * (40_000 + _COST_OF_THINKING), window=60),
    ),
)

GROUPS = {
    "production": PRODUCTION,
    "contention": CONTENTION,
    "scheduling": SCHEDULING,
    "sliding": SLIDING,
    "money": MONEY,
    "tenants": TENANTS,
    "limits": LIMITS,
}
WORKLOADS = {workload.key: workload for group in GROUPS.values() for workload in group}
