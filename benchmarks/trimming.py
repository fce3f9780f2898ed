"""What trimming costs: how often the passage that holds the answer still reaches the model.

Run `python -m benchmarks.trimming`. It prints the figures of docs/shrinking.md.
"""

import logging
import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import mean

import llama_index.core
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaAwarePostprocessor
from rank_bm25 import BM25Okapi

from gemini_quota import QuotaGuard
from gemini_quota._shrink import tokens as _tokens
from gemini_quota._shrink.abridge import MARKER
from gemini_quota.testing import FakeGemini, Request, Spend, VirtualClock
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareCompressor

SEED = 0
QUESTIONS = 300
TOP_K = 40
STEPS = (1, 2)
MODEL = "gemini-flash-latest"

# rank_bm25 gives real weight to a word that is in every passage, unless it is left out.
STOP_WORDS = {"what", "was", "the", "of", "in"}

# Each word of a name is shared with other firms, and each topic goes by three phrases.
FIRMS = [
    f"{first} {second}"
    for first in ("Alder", "Birch", "Cedar", "Delta", "Ember", "Fjord", "Grove", "Haven")
    for second in ("Freight", "Foods", "Marine", "Metals", "Power", "Textiles")
]
YEARS = range(2018, 2024)
TOPICS = (
    ("annual revenue", "annual sales", "turnover"),
    ("staff count", "number of staff", "workforce"),
    ("energy use", "energy consumption", "electricity demand"),
    ("research budget", "research spending", "development outlay"),
    ("total debt", "outstanding debt", "borrowings"),
    ("export volume", "export shipments", "overseas deliveries"),
)
ASIDES = (
    "Analysts compared this with the {topic} of {firm}.",
    "A review begun in {year} had looked at {topic} instead.",
    "{firm} held talks with the same suppliers in {year}.",
)
ACTORS = ("The board", "An auditor", "The regional office", "A committee", "The union", "A lender")
ACTS = ("reviewed", "postponed", "approved", "questioned", "revised", "summarised", "rejected")
MATTERS = ("lease", "safety plan", "tender", "pension scheme", "audit trail", "insurance claim")
PLACES = ("northern depot", "head office", "river plant", "old warehouse", "training centre")


@dataclass(frozen=True)
class Case:
    question: str
    answer: str
    """The one passage that answers it."""
    retrieved: list[tuple[str, float]]
    same_wording: bool
    """The question names its topic as the answer's sentence does, which BM25 depends on."""

    @property
    def rank(self) -> int | None:
        texts = [text for text, _ in self.retrieved]
        return texts.index(self.answer) + 1 if self.answer in texts else None


def passage(rng: random.Random, firm: str, year: int, topic: Sequence[str]) -> str:
    """One fact, among asides on other firms, years and topics, and routine business."""
    sentences = [f"In {year} the {rng.choice(topic)} of {firm} was {rng.randrange(100, 9_999)}."]
    for _ in range(rng.randint(1, 4)):
        phrase = rng.choice(rng.choice(TOPICS))
        aside = rng.choice(ASIDES)
        sentences.append(aside.format(firm=rng.choice(FIRMS), year=rng.choice(YEARS), topic=phrase))
    for _ in range(rng.randint(14, 30)):
        actor, act, matter, place = map(rng.choice, (ACTORS, ACTS, MATTERS, PLACES))
        sentences.append(
            f"{actor} {act} the {matter} for the {place}, file F{rng.randrange(10**4)}."
        )
    rng.shuffle(sentences)
    return " ".join(sentences)


def all_words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def content_words(text: str) -> list[str]:
    return [word for word in all_words(text) if word not in STOP_WORDS]


def words_and_pairs(text: str) -> list[str]:
    words = content_words(text)
    return words + [" ".join(pair) for pair in pairwise(words)]


RETRIEVERS = {
    "BM25": all_words,
    "BM25 without stop words": content_words,
    "BM25 without stop words, with word pairs": words_and_pairs,
}


def workload(words: Callable[[str], list[str]]) -> list[Case]:
    rng = random.Random(SEED)
    corpus = {fact: passage(rng, *fact) for fact in product(FIRMS, YEARS, TOPICS)}
    texts = list(corpus.values())
    index = BM25Okapi([words(text) for text in texts])
    cases = []
    for firm, year, topic in rng.sample(list(corpus), QUESTIONS):
        subject, answer = f"the {rng.choice(topic)} of {firm}", corpus[firm, year, topic]
        question = f"What was {subject} in {year}?"
        scored = zip(texts, map(float, index.get_scores(words(question))), strict=True)
        best = sorted(scored, key=lambda hit: -hit[1])[:TOP_K]
        cases.append(Case(question, answer, best, f"{subject} was" in answer))
    return cases


class LangChain:
    """The context in the system message, and the question in the user's."""

    def __init__(self, guard: QuotaGuard) -> None:
        llm = QuotaAwareChatModel(model=MODEL, guard=guard)
        self.send = llm.invoke
        self._guard = guard
        system = "Answer from the context. If it does not say, say so.\n\n{context}"
        self._chain = ChatPromptTemplate([("system", system), ("human", "{question}")]) | llm

    def ask(self, case: Case, *, by_rank: bool = False, match_query: bool = False) -> None:
        documents = [Document(text) for text, _ in case.retrieved]
        if by_rank:
            compressor = QuotaAwareCompressor(guard=self._guard, match_query=match_query)
            documents = compressor.compress_documents(documents, case.question)
        context = "\n\n".join(document.page_content for document in documents)
        self._chain.invoke({"context": context, "question": case.question})


class Retrieved(BaseRetriever):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self._hits = case.retrieved

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return [NodeWithScore(node=TextNode(text=text), score=score) for text, score in self._hits]


class LlamaIndex:
    """The default query engine: the context and then the question, in the user's message."""

    def __init__(self, guard: QuotaGuard) -> None:
        self._llm = QuotaAwareLLM(MODEL, guard=guard)
        self.send = self._llm.complete
        self._guard = guard

    def ask(self, case: Case, *, by_rank: bool = False, match_query: bool = False) -> None:
        postprocessor = QuotaAwarePostprocessor(guard=self._guard, match_query=match_query)
        helpers = [postprocessor] if by_rank else []
        engine = RetrieverQueryEngine.from_args(
            Retrieved(case), self._llm, node_postprocessors=helpers
        )
        engine.query(case.question)


App = LangChain | LlamaIndex


def prompts(
    framework: type[App],
    cases: Sequence[Case],
    steps: int,
    ask: Callable[[App, Case], object],
    *,
    shrink: bool = True,
) -> list[Request]:
    """What reaches the server for each case, once a spend limit has been hit `steps` times."""
    clock = VirtualClock()
    with FakeGemini(clock=clock, spend=Spend(tokens=1, window=30)) as gemini:
        guard = QuotaGuard(clock=clock, shrink=shrink)
        app = framework(guard)
        while max((model.pressure for model in guard.status()), default=0) < steps:
            app.send("Hello")
        # With the limit lifted nobody waits, so the clock stands still and the pressure holds.
        gemini.spend = None
        before = len(gemini.requests)
        for case in cases:
            ask(app, case)
        return gemini.requests[before:]


def rows(framework: type[App], cases: Sequence[Case]) -> Iterator[tuple[object, ...]]:
    plainly = framework.ask
    by_rank = partial(framework.ask, by_rank=True)
    by_rank_and_query = partial(by_rank, match_query=True)

    whole = prompts(framework, cases, 0, plainly)
    yield framework.__name__, 0, "Whole", *scores(cases, whole)
    whole_text = {case.question: request.text for case, request in zip(cases, whole, strict=True)}
    for steps in STEPS:

        def tail_off(app: App, case: Case, steps: int = steps) -> None:
            text = whole_text[case.question]
            app.send(text[: len(text) >> steps])

        for method, sent in (
            ("By rank, match_query", prompts(framework, cases, steps, by_rank_and_query)),
            ("By rank", prompts(framework, cases, steps, by_rank)),
            ("Default cut", prompts(framework, cases, steps, plainly)),
            ("Tail off", prompts(framework, cases, steps, tail_off, shrink=False)),
        ):
            yield framework.__name__, steps, method, *scores(cases, sent)


def scores(cases: Sequence[Case], sent: Sequence[Request]) -> tuple[str, ...]:
    pairs = list(zip(cases, sent, strict=True))
    return (
        f"{mean(request.input_tokens for request in sent):,.0f}",
        f"{mean(case.answer in request.text for case, request in pairs):.1%}",
        f"{mean(case.question in request.text for case, request in pairs):.0%}",
        f"{mean(MARKER in request.text for request in sent):.0%}",
    )


def table(header: Sequence[str], body: Sequence[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *body)]
    return "\n".join(["", lines[0], "|---" * len(header) + "|", *lines[1:]])


def ranks(cases: Sequence[Case]) -> str:
    bands = {"1": (1, 1), "2-5": (2, 5), "6-10": (6, 10), "11-20": (11, 20), "21-40": (21, TOP_K)}
    body = []
    for name, same in (("Same wording", True), ("Other wording", False)):
        group = [case.rank or 0 for case in cases if case.same_wording is same]
        counts = [sum(low <= rank <= high for rank in group) for low, high in bands.values()]
        body.append([name, *counts, group.count(0)])
    return table(["Rank of the answer", *bands, "Not retrieved"], body)


def main() -> None:
    logging.getLogger("gemini_quota").setLevel(logging.ERROR)
    # Loaded now and from disk, so that every cut of every run is counted alike.
    vocabulary = Path(llama_index.core.__file__).parent / "_static/tiktoken_cache"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(vocabulary)
    _tokens._load()

    header = ["Framework", "Step", "Method", "Tokens", "Answer kept", "Question kept", "Middle cut"]
    for retriever, words in RETRIEVERS.items():
        cases = workload(words)
        retrieved = [case for case in cases if case.rank]
        body = [row for framework in (LangChain, LlamaIndex) for row in rows(framework, retrieved)]
        print(retriever, ranks(cases), table(header, body), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
