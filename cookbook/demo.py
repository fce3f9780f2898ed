"""The stock models beside gemini-quota, through six kinds of trouble, on a simulated Gemini."""

import asyncio
import logging
import math
import random
import textwrap
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from _samples import manual
from _simulator import stay_offline
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_google_genai import ChatGoogleGenerativeAI
from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaAwarePostprocessor
from llama_index.llms.google_genai import GoogleGenAI

from gemini_quota import Event, Kind, QuotaError, QuotaGuard, Shrink, classify
from gemini_quota.testing import Conditions, FakeGemini, Quota, Request, Spend, VirtualLoop
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareCompressor

PRO, FLASH = "gemini-pro-latest", "gemini-flash-latest"
TROUBLES = {Kind.RATE_LIMIT, Kind.DAILY_QUOTA, Kind.SPEND_RATE, Kind.OVERLOADED, Kind.NETWORK}
GUARDS = {
    "chat": partial(QuotaGuard, deadline=30),
    "batch": QuotaGuard.batch,
    "RAG": QuotaGuard,
    "long chat": partial(QuotaGuard, shrink=Shrink(history=True)),
}

INTRODUCTION = """\
gemini-quota demo. This is a simulation: no key, no network, and limits that are made up.

A LangChain app and a LlamaIndex app meet each trouble, on a fresh simulator each time.
The stock models are unmodified, and LangChain's gets with_fallbacks where there is a second model.
gemini-quota is told no limits. All run on an event loop that skips waiting, so every time below is
virtual: against Gemini you would sit through it.

"refused" counts requests that got an error, "cut" the prompts that were answered without some
of their pages, and "p95" is the time within which 95% of the answers came. "served by" counts the
requests that a model took, even one that was then given up at its deadline."""

CONCLUSION = """\
The guards, each given as guard= to QuotaAwareChatModel (LangChain) or QuotaAwareLLM (LlamaIndex):

    chat        QuotaGuard(deadline=30)
    batch       QuotaGuard.batch()
    long chat   QuotaGuard(shrink=Shrink(history=True))
    RAG         QuotaGuard(), also given to QuotaAwareCompressor or QuotaAwarePostprocessor

These are single small runs. Benchmarks against tuned peers: docs/performance.md
Recipes for your own app: cookbook/README.md"""

Ask = Callable[[str], Awaitable[object]]


@dataclass(frozen=True)
class Traffic:
    use: str
    """A key of `GUARDS`."""
    calls: int
    every: float = 0
    pages: int = 1
    """How many pages of a manual each prompt holds."""

    @property
    def question(self) -> str:
        """It names the use, so that the simulator's log can be told apart."""
        return f"How often do I service P1? ({self.use})"

    def __str__(self) -> str:
        pace = f", one every {self.every} s" if self.every else " at once"
        return f"{self.use}: {self.calls} calls{pace}"


@dataclass(frozen=True)
class Scenario:
    title: str
    models: list[str]
    traffic: list[Traffic]
    quotas: dict[str, Quota] = field(default_factory=dict)
    conditions: dict[str, Conditions] = field(default_factory=dict)
    spend: Spend | None = None
    caveat: str = ""


SCENARIOS = [
    Scenario(
        "A minute limit: Flash takes 5 requests a minute",
        [FLASH],
        [Traffic("batch", 12)],
        quotas={FLASH: Quota(rpm=5, sliding=True)},
    ),
    Scenario(
        "A daily quota: Pro takes 4 requests a day, and Flash has room",
        [PRO, FLASH],
        [Traffic("chat", 12, every=10)],
        quotas={PRO: Quota(rpd=4)},
    ),
    Scenario(
        "A brownout: Pro answers 60% of requests with a 503, and Flash is well",
        [PRO, FLASH],
        [Traffic("chat", 30, every=5)],
        conditions={PRO: Conditions(overloaded=0.6)},
    ),
    Scenario(
        "A spend limit, by default: less thinking, and the lowest-ranked pages are dropped",
        [PRO],
        [Traffic("RAG", 30, every=60, pages=30)],
        spend=Spend(tokens=80_000),
        caveat="A full window can outlast the default max_wait. 660 s rides it out.",
    ),
    Scenario(
        "The same limit, with history trimming: the model's old answers give way to markers",
        [PRO],
        [Traffic("long chat", 30, every=60, pages=30)],
        spend=Spend(tokens=80_000),
    ),
    Scenario(
        "Chat beside a batch: they share Flash's 20 requests a minute",
        [FLASH],
        [Traffic("chat", 20, every=15), Traffic("batch", 50)],
        quotas={FLASH: Quota(rpm=20, sliding=True)},
        caveat="The batch can shut chat out for the first minute, until the limit is learned.\n"
        "  Declaring the limit prevents that: see cookbook/chat_beside_batch.py.",
    ),
]


def conversation(pages: list[str], question: str) -> list[tuple[str, str]]:
    """A chat in which the model has read out each page."""
    said = [turn for page in pages for turn in (("user", "Read on."), ("assistant", page))]
    return [*said, ("user", question)]


def langchain(models: list[str], traffic: Traffic, guard: QuotaGuard | None) -> Ask:
    pages = manual(traffic.pages)
    prompt = ChatPromptTemplate.from_template("Use these pages.\n\n{context}\n\n{question}")
    if guard:
        llm = QuotaAwareChatModel(models=models, guard=guard)
    else:
        first, *rest = [ChatGoogleGenerativeAI(model=model) for model in models]
        llm = first.with_fallbacks(rest) if rest else first
    if traffic.use == "long chat":
        return lambda question: llm.ainvoke(conversation(pages, question))

    async def ask(question: str) -> object:
        found = [Document(page) for page in pages]
        if guard:
            found = QuotaAwareCompressor(guard=guard).compress_documents(found, question)
        context = "\n\n".join(document.page_content for document in found)
        return await llm.ainvoke(prompt.format_messages(context=context, question=question))

    return ask


class InPageOrder(BaseRetriever):
    """Stands in for a search that ranks the first page highest."""

    def __init__(self, pages: list[str]) -> None:
        super().__init__()
        self.pages = pages

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        ranks = enumerate(self.pages, start=1)
        return [NodeWithScore(node=TextNode(text=page), score=1 / rank) for rank, page in ranks]


def llamaindex(models: list[str], traffic: Traffic, guard: QuotaGuard | None) -> Ask:
    pages = manual(traffic.pages)
    llm = QuotaAwareLLM(models=models, guard=guard) if guard else GoogleGenAI(model=models[0])
    if traffic.use == "long chat":
        return lambda question: llm.achat(
            [ChatMessage(text, role=role) for role, text in conversation(pages, question)]
        )
    helpers = [QuotaAwarePostprocessor(guard=guard)] if guard else []
    retriever = InPageOrder(pages)
    return RetrieverQueryEngine.from_args(retriever, llm, node_postprocessors=helpers).aquery


@dataclass(frozen=True)
class Contender:
    name: str
    app: Callable[[list[str], Traffic, QuotaGuard | None], Ask]
    guarded: bool = False


CONTENDERS = [
    Contender("LangChain, stock", langchain),
    Contender("LangChain, gemini-quota", langchain, guarded=True),
    Contender("LlamaIndex, stock", llamaindex),
    Contender("LlamaIndex, gemini-quota", llamaindex, guarded=True),
]
COLUMNS = "  {:<27}{:>9}{:>9}{:>5}{:>8}   {}".format


async def seconds_to_answer(ask: Ask, question: str, delay: float) -> float | None:
    await asyncio.sleep(delay)
    started = time.monotonic()
    try:
        await ask(question)
    except Exception as error:
        # Anything else is a fault in the demo, and must not count against a contender.
        if not isinstance(error, QuotaError) and classify(error).kind not in TROUBLES:
            raise
        return None
    return time.monotonic() - started


async def trial(scenario: Scenario, contender: Contender, events: list[Event]) -> list[str]:
    """A row for each kind of traffic."""

    async def play(traffic: Traffic) -> list[float]:
        guard = GUARDS[traffic.use](on_event=events.append) if contender.guarded else None
        ask = contender.app(scenario.models, traffic, guard)
        delays = (n * traffic.every for n in range(traffic.calls))
        times = await asyncio.gather(*(seconds_to_answer(ask, traffic.question, d) for d in delays))
        return sorted(seconds for seconds in times if seconds is not None)

    conditions = {"*": Conditions()} | scenario.conditions
    with FakeGemini(scenario.quotas, spend=scenario.spend, conditions=conditions) as gemini:
        results = await asyncio.gather(*map(play, scenario.traffic))
    return [
        row(contender.name, traffic, times, gemini.requests)
        for traffic, times in zip(scenario.traffic, results, strict=True)
    ]


def row(name: str, traffic: Traffic, times: list[float], log: list[Request]) -> str:
    requests = [request for request in log if traffic.question in request.text]
    answered = [request for request in requests if not request.refused]
    pages = manual(traffic.pages)
    by_model = Counter(request.model.split("-")[1].title() for request in answered)
    return COLUMNS(
        name,
        f"{len(times)} of {traffic.calls}",
        len(requests) - len(answered),
        sum(not all(page in request.text for page in pages) for request in answered),
        f"{times[math.ceil(0.95 * len(times)) - 1]:.0f} s" if times else "-",
        ", ".join(f"{model} {count}" for model, count in by_model.items()),
    )


def decisions(events: list[Event]) -> Iterator[str]:
    """The first of each type, in the guard's own words."""
    for decision in ("wait", "fallback", "shrink", "failure"):
        if event := next((event for event in events if event.type == decision), None):
            lines = textwrap.wrap(event.detail, 84, break_on_hyphens=False)
            yield f"    {decision:<10}" + f"\n{'':<14}".join(lines)


async def main() -> None:
    print(INTRODUCTION, flush=True)
    for scenario in SCENARIOS:
        events: list[Event] = []
        rows = [await trial(scenario, contender, events) for contender in CONTENDERS]
        print(f"\n{scenario.title}")
        for traffic, table in zip(scenario.traffic, zip(*rows, strict=True), strict=True):
            heading = COLUMNS("", "answers", "refused", "cut", "p95", "served by")
            print(f"\n  {traffic}", heading, *table, sep="\n")
        print("\n  gemini-quota said:", *decisions(events), sep="\n", flush=True)
        if scenario.caveat:
            print(f"\n  {scenario.caveat}")
    print(f"\n{CONCLUSION}")


if __name__ == "__main__":
    stay_offline()
    # The account says what the warnings would.
    logging.disable(logging.WARNING)
    # Retries have jitter.
    random.seed(0)
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
