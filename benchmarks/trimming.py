"""What a cut costs: how often the answer to a question of XQuAD is still sent.

`python -m benchmarks.trimming` writes the figures into docs/shrinking.md.
"""

import logging
import os
import random
from collections.abc import Callable, Iterator, Sequence
from statistics import mean

from langchain_core.prompts import ChatPromptTemplate
from llama_index.core import get_response_synthesizer
from llama_index.llms.gemini_quota import QuotaAwareLLM

from benchmarks import xquad
from benchmarks.page import publish, table
from benchmarks.process import ENVIRONMENT, ROOT
from benchmarks.xquad import Case
from gemini_quota import QuotaGuard
from gemini_quota._shrink import tokens
from gemini_quota.testing import FakeGemini, Spend, VirtualClock
from langchain_gemini_quota import QuotaAwareChatModel

PAGE = ROOT / "docs/shrinking.md"
MODEL = "gemini-flash-latest"
SIZES = {"half": 1, "quarter": 2}
SEED = 0
SAMPLE = 100

Ask = Callable[[Case], object]


def langchain(guard: QuotaGuard) -> Ask:
    """The question first, with no label."""
    template = "{question}\n\n{document}\n\nAnswer from the text above."
    llm = QuotaAwareChatModel(model=MODEL, guard=guard)
    chain = ChatPromptTemplate([("human", template)]) | llm
    return lambda case: chain.invoke({"question": case.question, "document": case.document})


def llamaindex(guard: QuotaGuard) -> Ask:
    """The default synthesizer, which puts the question last."""
    synthesizer = get_response_synthesizer(QuotaAwareLLM(MODEL, guard=guard))
    return lambda case: synthesizer.get_response(case.question, case.passages)


def received(app: Callable[[QuotaGuard], Ask], cases: Sequence[Case], steps: int) -> Iterator[str]:
    """What reaches the server for each case, once a spend limit has been hit `steps` times."""
    clock = VirtualClock()
    with FakeGemini(clock=clock, spend=Spend(tokens=1, window=30)) as gemini:
        guard = QuotaGuard(shrink=xquad.SHRINK, clock=clock)
        ask = app(guard)
        while max((model.pressure for model in guard.status()), default=0) < steps:
            ask(Case("Hello?", ["Hello."], ""))
        # With the limit lifted nobody waits, so the clock stands still and the pressure holds.
        gemini.spend = None
        for case in cases:
            ask(case)
            yield gemini.requests[-1].text


def cell(cases: Sequence[Case], sent: Iterator[str]) -> str:
    pairs = list(zip(cases, sent, strict=True))
    kept = mean(case.evidence in text for case, text in pairs)
    length = mean(len(text) / len(case.document) for case, text in pairs)
    return f"{kept:.1%} ({length:.0%})"


def rows(language: str) -> Iterator[list[str]]:
    cases = xquad.cases(language, SEED)
    sample = random.Random(SEED).sample(cases, SAMPLE)
    for name, app in ("LangChain", langchain), ("LlamaIndex", llamaindex):
        cells = [cell(sample, received(app, sample, n)) for n in SIZES.values()]
        yield [language, f"{name}, {SAMPLE}", *cells]
    planned = (xquad.planned(case, SIZES["quarter"]) for case in cases)
    yield [language, f"The plan alone, {len(cases):,}", "", cell(cases, planned)]


def main() -> None:
    if not all(path.exists() for path in xquad.LANGUAGES.values()):
        print(f"Skipped: put xquad.en.json and xquad.zh.json in {xquad.DATA}.")
        return
    logging.getLogger("gemini_quota").setLevel(logging.ERROR)
    # Loaded now and from disk, so that every cut of every run is counted alike.
    os.environ["TIKTOKEN_CACHE_DIR"] = ENVIRONMENT["TIKTOKEN_CACHE_DIR"]
    tokens._load()

    heads = ["Language", "Questions", *(f"At a {size}" for size in SIZES)]
    results = table(heads, [row for language in xquad.LANGUAGES for row in rows(language)])
    publish("xquad", results, PAGE)


if __name__ == "__main__":
    main()
