"""The calls whose answers `release-0.2.db` holds. Version 0.2.0 wrote it by running this file."""

import sys

from google import genai

from gemini_quota import MemoryStore, QuotaGuard
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Failure, FakeGemini, Reply
from tests.frameworks import LangChain, LlamaIndex
from tests.names import EMBEDDING, FLASH, PRO

LONG = Reply("One, ", finish_reason="CONTINUATION"), "two."
SCRIPT = "Plain.", *LONG, *LONG, "LangChain.", "LlamaIndex.", Failure("daily_quota"), *LONG


def answers(guard):
    models = quota_aware(genai.Client(), fallbacks=[FLASH], guard=guard).models
    vectors = models.embed_content(
        model=EMBEDDING, contents=[["a"], ["b"]], config={"output_dimensionality": 4}
    )
    return len(vectors.embeddings), [
        models.generate_content(model=PRO, contents="Plain").text,
        models.generate_content(
            model=PRO, contents="Long", config={"system_instruction": "Count."}
        ).text,
        "".join(each.text for each in models.generate_content_stream(model=PRO, contents="Long")),
        LangChain(guard, [PRO, FLASH], temperature=0).invoke("Who?"),
        LlamaIndex(guard, [PRO, FLASH], temperature=0).stream("Who?"),
        models.generate_content(model=PRO, contents="From the fallback").text,
    ]


if __name__ == "__main__":
    guard = QuotaGuard(store=MemoryStore())
    with FakeGemini() as gemini, guard.job(resume=sys.argv[1]):
        gemini.script(*SCRIPT[:-2], model=PRO)
        gemini.script(*SCRIPT[-2:], model=FLASH)
        answers(guard)
