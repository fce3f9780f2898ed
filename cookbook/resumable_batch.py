"""Label documents in a job that outlasts every limit, and survives a kill.

`QuotaGuard.batch()` waits as long as it takes, the daily reset included. The job keeps each answer
in answers.db as it arrives, so a later run pays only for what is missing or has failed.

To see it resume, run it with `--dir job`, stop it, and run it again. It reads documents.jsonl. If
there is none, it makes one up: 300 documents for the simulator, or 20 for `--live`.
"""

import json
from pathlib import Path

from _samples import reviews, sentiment
from _simulator import simulator_or_live
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel

DOCUMENTS, LABELS = Path("documents.jsonl"), Path("labels.jsonl")
PROMPT = ChatPromptTemplate.from_template("Positive, negative or neutral? One word.\n\n{text}")


def label_documents(guard: QuotaGuard) -> None:
    """Write a label, or an error, for each {"id", "text"}."""
    # There is one model, so that all labels are comparable.
    llm = QuotaAwareChatModel(model="gemini-flash-lite-latest", guard=guard)
    chain = PROMPT | llm | StrOutputParser()
    documents = [json.loads(line) for line in DOCUMENTS.read_bytes().splitlines()]

    with guard.job(resume="answers.db", max_cost=5, calls=len(documents), progress=True) as job:
        results = chain.batch(documents, {"max_concurrency": 8}, return_exceptions=True)

    with LABELS.open("w") as labels:
        for document, result in zip(documents, results, strict=True):
            field = "error" if isinstance(result, Exception) else "label"
            print(json.dumps({"id": document["id"], field: str(result)}), file=labels)
    left = len(documents) - job.done
    print(f"{job.done:,} labelled in {LABELS}, {left:,} left, for ${job.cost:.4f} in all.")


if __name__ == "__main__":
    with simulator_or_live(
        {"*": Quota(rpd=250)}, reply=lambda request: sentiment(request.text)
    ) as run:
        if not DOCUMENTS.exists():
            samples = enumerate(reviews(20 if run.live else 300))
            DOCUMENTS.write_text(
                "".join(json.dumps({"id": n, "text": t}) + "\n" for n, t in samples)
            )
        label_documents(QuotaGuard.batch(clock=run.clock))
