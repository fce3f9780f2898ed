"""The stock models beside gemini-quota, through three kinds of 429, on a simulated Gemini."""

import asyncio
import logging
import textwrap
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime

from _samples import manual
from _simulator import stay_offline
from langchain_core.language_models import LanguageModelLike
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_google_genai import ChatGoogleGenerativeAI
from llama_index.core import SummaryIndex
from llama_index.core.llms import LLM
from llama_index.core.schema import TextNode
from llama_index.llms.gemini_quota import QuotaAwareLLM
from llama_index.llms.google_genai import GoogleGenAI

from gemini_quota import Event, Kind, QuotaError, QuotaGuard, classify
from gemini_quota.testing import FakeGemini, Quota, Spend, VirtualClock
from langchain_gemini_quota import QuotaAwareChatModel

PRO, FLASH = "gemini-pro-latest", "gemini-flash-latest"
QUESTIONS = [f"How often do I service pump P{n}?" for n in range(1, 13)]
LIMITS = {Kind.RATE_LIMIT, Kind.DAILY_QUOTA, Kind.SPEND_RATE}

INTRODUCTION = f"""\
gemini-quota demo. This is a simulation: no key, no network, and limits that are made up.

A LangChain chain and a LlamaIndex query engine each get {len(QUESTIONS)} questions at once, and
each row has a simulated Gemini of its own. The stock models keep their default settings and
sleep in real time, so this takes about 40 s. gemini-quota has max_wait=660 and is told no
limits. A virtual clock skips its waits: against Gemini you would sit through them too."""

CONCLUSION = """\
Stock LangChain retries any 429 for about 30 s, which reaches the next minute in some runs and not
in others. Stock LlamaIndex does not retry a 429. The one line that differs:

    llm = QuotaAwareChatModel(models=[...], guard=QuotaGuard(max_wait=660))   # LangChain
    llm = QuotaAwareLLM(models=[...], guard=QuotaGuard(max_wait=660))         # LlamaIndex

Recipes for your own app: cookbook/README.md"""

Ask = Callable[[str], Awaitable[object]]


@dataclass(frozen=True)
class Scenario:
    title: str
    models: list[str]
    quotas: dict[str, Quota] = field(default_factory=dict)
    spend: Spend | None = None
    pages: int = 2

    def simulator(self, stack: ExitStack, clock: VirtualClock | None = None) -> FakeGemini:
        """A model talks to the simulator that was started last before the model was built."""
        return stack.enter_context(FakeGemini(self.quotas, spend=self.spend, clock=clock))


SCENARIOS = [
    Scenario("A minute limit: Flash takes 5 requests a minute", [FLASH], {FLASH: Quota(rpm=5)}),
    Scenario(
        "A daily quota: Pro takes 4 requests a day, and Flash has room",
        [PRO, FLASH],
        {PRO: Quota(rpd=4)},
    ),
    Scenario(
        "A spend limit: ten minutes' allowance covers about half of these long prompts",
        [PRO],
        spend=Spend(tokens=150_000),
        pages=60,
    ),
]


def chain(llm: LanguageModelLike, pages: list[str]) -> Ask:
    prompt = ChatPromptTemplate(
        [("system", "Use this manual.\n\n{manual}"), ("user", "{question}")]
    )
    return (prompt.partial(manual="\n\n".join(pages)) | llm | StrOutputParser()).ainvoke


def query_engine(llm: LLM, pages: list[str]) -> Ask:
    return SummaryIndex([TextNode(text=page) for page in pages]).as_query_engine(llm=llm).aquery


@dataclass
class Row:
    name: str
    gemini: FakeGemini
    ask: Ask
    clock: VirtualClock | None = None
    events: list[Event] = field(default_factory=list)
    answers: int = 0
    seconds: float = 0.0

    async def run(self) -> None:
        started = time.monotonic()
        self.answers = sum(await asyncio.gather(*map(self._is_answered, QUESTIONS)))
        self.seconds = time.monotonic() - started

    async def _is_answered(self, question: str) -> bool:
        try:
            await self.ask(question)
        except Exception as error:
            # Anything else is a fault in the demo, and must not count against a contender.
            if not isinstance(error, QuotaError) and classify(error).kind not in LIMITS:
                raise
            return False
        return True


def sleeping_rows(scenario: Scenario, stack: ExitStack) -> Iterator[Row]:
    """Stock LangChain, which sleeps in real time between its retries."""
    pages = manual(scenario.pages)
    gemini = scenario.simulator(stack)
    llm = ChatGoogleGenerativeAI(model=scenario.models[0])
    yield Row("LangChain, stock", gemini, chain(llm, pages))

    if len(scenario.models) > 1:
        gemini = scenario.simulator(stack)
        first, *rest = [ChatGoogleGenerativeAI(model=model) for model in scenario.models]
        yield Row("LangChain, with_fallbacks", gemini, chain(first.with_fallbacks(rest), pages))


def quick_rows(scenario: Scenario, stack: ExitStack, start: datetime) -> Iterator[Row]:
    pages = manual(scenario.pages)

    def guarded(name: str, app: Callable[..., Ask], wrapper: Callable[..., object]) -> Row:
        clock, events = VirtualClock(start), []
        gemini = scenario.simulator(stack, clock)
        guard = QuotaGuard(max_wait=660, on_event=events.append, clock=clock)
        llm = wrapper(models=scenario.models, guard=guard)
        return Row(name, gemini, app(llm, pages), clock, events)

    yield guarded("LangChain, gemini-quota", chain, QuotaAwareChatModel)
    gemini = scenario.simulator(stack)
    llm = GoogleGenAI(model=scenario.models[0])
    yield Row("LlamaIndex, stock", gemini, query_engine(llm, pages))
    yield guarded("LlamaIndex, gemini-quota", query_engine, QuotaAwareLLM)


def account(scenario: Scenario, rows: list[Row]) -> Iterator[str]:
    columns = "  {:<26}{:>9}{:>9}{:>11}{:>14}   {}".format
    yield f"\n{scenario.title}\n"
    yield columns("", "answers", "refused", "real time", "skipped wait", "answered by")
    for row in rows:
        by_model = Counter(request.model for request in row.gemini.answered)
        yield columns(
            row.name,
            f"{row.answers} of {len(QUESTIONS)}",
            len(row.gemini.refused),
            f"{row.seconds:.1f} s",
            f"{row.clock.elapsed:.0f} s" if row.clock else "-",
            ", ".join(f"{short(model)} {count}" for model, count in by_model.items()),
        )
    for row in rows:
        if row.clock:
            yield f"\n  {row.name} decided:"
            yield from decisions(row.events)


def decisions(events: list[Event]) -> Iterator[str]:
    """The first of each type, in the guard's own words."""
    for decision in ("wait", "fallback", "shrink"):
        if event := next((event for event in events if event.type == decision), None):
            lines = textwrap.wrap(event.detail, 84, break_on_hyphens=False)
            yield f"    {decision:<10}" + f"\n{'':<14}".join(lines)


def short(model: str) -> str:
    return model.removeprefix("gemini-").removesuffix("-latest").title()


async def main() -> None:
    print(INTRODUCTION, flush=True)
    with ExitStack() as stack:
        tables = [list(sleeping_rows(scenario, stack)) for scenario in SCENARIOS]
        # The virtual clocks start at the same second of the minute as stock LangChain does.
        start = datetime.now(UTC)
        sleepers = asyncio.gather(*(row.run() for rows in tables for row in rows))
        # The others wait for that burst to pass, then take turns, so that none slows another.
        await asyncio.sleep(3)
        for scenario, rows in zip(SCENARIOS, tables, strict=True):
            for row in quick_rows(scenario, stack, start):
                await row.run()
                rows.append(row)
        await sleepers
    for scenario, rows in zip(SCENARIOS, tables, strict=True):
        print(*account(scenario, rows), sep="\n")
    print(f"\n{CONCLUSION}")


if __name__ == "__main__":
    stay_offline()
    # The account says what the warnings would.
    logging.disable(logging.WARNING)
    asyncio.run(main())
