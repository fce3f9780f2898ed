"""A program that sends itself Ctrl-C during each kind of batch, and prints those that it ended."""

import os
import signal
import threading

from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableBranch, RunnableParallel
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota import MemoryStore, QuotaGuard
from gemini_quota.testing import Failure, FakeGemini, Reply
from langchain_gemini_quota import QuotaAwareChatModel, quota_aware
from tests.langchain.parts import City, add, stock
from tests.names import PRO

SHAPES = {
    "model": lambda guard: QuotaAwareChatModel(model=PRO, guard=guard),
    "tools": lambda guard: quota_aware(stock(), guard=guard).bind_tools([add]),
    "structured": lambda guard: quota_aware(stock(), guard=guard).with_structured_output(City),
    "text model": lambda guard: quota_aware(GoogleGenerativeAI(model=PRO), guard=guard),
    "sequence": lambda guard: quota_aware(stock() | StrOutputParser(), guard=guard),
    "parallel": lambda guard: quota_aware(RunnableParallel(a=stock(), b=stock()), guard=guard),
    "branch": lambda guard: quota_aware(RunnableBranch((bool, stock()), str), guard=guard),
    "fallbacks": lambda guard: quota_aware(stock().with_fallbacks([stock()]), guard=guard),
}
STUCK = {"waiting": Failure("rate_limit", retry_after=55), "silent": Reply(silence=600)}
CASES = [
    (shape, method, "waiting") for shape in SHAPES for method in ("batch", "batch_as_completed")
]
CASES += [("model", "batch", "silent"), ("model", "batch_as_completed", "later")]


def interrupt(gemini, shape, method, stuck):
    runnable = SHAPES[shape](QuotaGuard(store=MemoryStore(), max_wait=3_600))
    once = threading.Lock()

    def reply(request):
        if once.acquire(blocking=False):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        return STUCK.get(stuck, STUCK["waiting"])

    gemini.reply = reply
    gemini.script(*["A first result"] * (stuck == "later"))
    try:
        list(getattr(runnable, method)(["Hello"] * 20, {"max_concurrency": 2}))
    except KeyboardInterrupt:
        print(shape, method, stuck, flush=True)


if __name__ == "__main__":
    # A test run in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for case in CASES:
        with FakeGemini() as gemini:
            interrupt(gemini, *case)
