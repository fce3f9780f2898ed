"""What is asked of each contender, against which limits, and what ours has to reach."""

from dataclasses import dataclass, field

from benchmarks.callers import SHORT
from gemini_quota.testing import Quota, Spend

PRO, FLASH, LITE = CHAIN = ("gemini-pro-latest", "gemini-flash-latest", "gemini-flash-lite-latest")

LATENCY = 0.05
"""Seconds before each answer."""

# The simulator's models think for 2,400 tokens, and output costs six times as much as input.
_COST_OF_THINKING = 6 * 2_400


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    name: str
    limits: str
    prompts: int
    callers: int
    tokens: int = SHORT
    models: tuple[str, ...] = (FLASH,)
    quotas: dict[str, Quota] = field(default_factory=dict)
    spend: Spend | None = None
    down: str | None = None
    possible: float
    """The seconds that a client would need if it knew the limits and sent every prompt whole."""
    most_refused: int
    most_seconds: float | None = None
    """`None` is whatever the quickest peer takes."""
    uses_up: str | None = None
    """A model whose whole day must be used."""

    @property
    def brief(self) -> bool:
        """With no window to wait for, its time depends on the processor."""
        return self.possible < 60


FIXED_MINUTE = Workload(
    name="Fixed minute",
    limits="20 requests a minute",
    prompts=60,
    callers=20,
    quotas={FLASH: Quota(rpm=20)},
    possible=120,
    most_refused=23,
    most_seconds=1.05 * 120,
)
SLIDING_MINUTE = Workload(
    name="Sliding minute",
    limits="a sliding window whose error says 18 requests but which admits 20",
    prompts=60,
    callers=20,
    quotas={FLASH: Quota(rpm=20, stated_rpm=18, sliding=True)},
    possible=120,
    most_refused=23,
    most_seconds=1.05 * 120,
)
TOKENS = Workload(
    name="Tokens a minute",
    limits="250,000 tokens a minute",
    prompts=30,
    callers=10,
    tokens=24_000,
    quotas={FLASH: Quota(tpm=250_000)},
    possible=120,
    most_refused=13,
    most_seconds=1.05 * 120,
)
FREE_TIER = Workload(
    name="Free tier",
    limits="Pro's limit is 0, Flash has 15 a minute and 30 a day, Flash-Lite 15 a minute",
    prompts=45,
    callers=10,
    models=CHAIN,
    quotas={PRO: Quota(rpd=0), FLASH: Quota(rpm=15, rpd=30), LITE: Quota(rpm=15)},
    possible=60,
    most_refused=30,
    most_seconds=1.1 * 60,
    uses_up=FLASH,
)
DAILY = Workload(
    name="Daily quotas",
    limits="Pro has 10 a day, Flash 20 a day, Flash-Lite no limit",
    prompts=100,
    callers=8,
    models=CHAIN,
    quotas={PRO: Quota(rpd=10), FLASH: Quota(rpd=20)},
    possible=0.7,
    most_refused=16,
)
OUTAGE = Workload(
    name="Outage",
    limits="Pro answers 503",
    prompts=100,
    callers=8,
    models=CHAIN,
    down=PRO,
    possible=0.7,
    most_refused=16,
)
SPEND = Workload(
    name="Spend limit",
    limits="a 60 s spend window that fits 10 of them unshrunk",
    prompts=40,
    callers=2,
    tokens=40_000,
    spend=Spend(tokens=10 * (40_000 + _COST_OF_THINKING), window=60),
    possible=180,
    most_refused=20,
    most_seconds=160,
)

WORKLOADS = (FIXED_MINUTE, SLIDING_MINUTE, TOKENS, FREE_TIER, DAILY, OUTAGE, SPEND)
