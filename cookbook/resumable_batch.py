"""Label documents in a batch that outlasts every limit, and survives a kill.

`QuotaGuard.batch()` waits as long as it takes, the daily reset included, and never cuts a document,
since a label for half of one would be wrong.

Each result is appended to labels.jsonl as it arrives, and a later run does only what is missing.
Failures go to failures.jsonl with their reason, and the next run tries them again. A kill costs
only the requests in flight.

To see it resume, run it with `--dir job`, kill it, and run it again. It reads documents.jsonl. If
there is none it makes one up: 300 documents for the simulator, 20 for `--live`.
"""

import json
import os
from pathlib import Path

from _samples import reviews, sentiment
from _simulator import simulator_or_live
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from tqdm.contrib.logging import tqdm_logging_redirect

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel

DOCUMENTS, LABELS, FAILURES = Path("documents.jsonl"), Path("labels.jsonl"), Path("failures.jsonl")
PROMPT = ChatPromptTemplate.from_template("Positive, negative or neutral? One word.\n\n{text}")


def label_documents(guard: QuotaGuard) -> None:
    """Label each {"id", "text"} that has no label yet."""
    # One model, so that all labels are comparable.
    llm = QuotaAwareChatModel(model="gemini-flash-lite-latest", guard=guard)
    chain = PROMPT | llm | StrOutputParser()

    done = labelled_ids()
    documents = map(json.loads, DOCUMENTS.read_bytes().splitlines())
    todo = [document for document in documents if document["id"] not in done]
    print(f"{len(done):,} done before, {len(todo):,} to do.", flush=True)

    failed = 0
    results = chain.batch_as_completed(todo, {"max_concurrency": 8}, return_exceptions=True)
    with (
        LABELS.open("a") as labels,
        FAILURES.open("w") as failures,
        tqdm_logging_redirect(initial=len(done), total=len(done) + len(todo)) as progress,
    ):
        for position, result in results:
            document = todo[position]
            if isinstance(result, Exception):
                failed += 1
                print(json.dumps(document | {"error": str(result)}), file=failures, flush=True)
            else:
                print(json.dumps({"id": document["id"], "label": result}), file=labels, flush=True)
            progress.update()
    print(f"{len(todo) - failed:,} labelled in {LABELS}, {failed:,} left in {FAILURES}.")


def labelled_ids() -> set[int | str]:
    """Also removes a last line that a kill left half written."""
    LABELS.touch()
    whole, newline, _ = LABELS.read_bytes().rpartition(b"\n")
    os.truncate(LABELS, len(whole + newline))
    return {json.loads(line)["id"] for line in whole.splitlines()}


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
