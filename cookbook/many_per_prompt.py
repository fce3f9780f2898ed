"""Put twenty small items in one prompt, when requests run out long before tokens do.

A model sometimes skips an item of a list, so answers are matched by id and never by position, and
what is missing is asked for again.
"""

import json
from typing import Literal

from _samples import reviews, sentiment
from _simulator import simulator_or_live
from pydantic import BaseModel

from gemini_quota import QuotaGuard, Shrink
from gemini_quota.testing import Quota, Request
from langchain_gemini_quota import QuotaAwareChatModel

PER_PROMPT = 20
ROUNDS = 3


class Label(BaseModel):
    id: int
    sentiment: Literal["positive", "negative", "neutral"]


class Labels(BaseModel):
    labels: list[Label]


def label_all(texts: list[str], guard: QuotaGuard) -> dict[int, str]:
    """Labels by position in `texts`. One that the model skips in every round is absent."""
    llm = QuotaAwareChatModel(model="gemini-flash-latest", guard=guard)
    labeller = llm.with_structured_output(Labels)

    found: dict[int, str] = {}
    for _ in range(ROUNDS):
        missing = [n for n in range(len(texts)) if n not in found]
        for start in range(0, len(missing), PER_PROMPT):
            group = {n: texts[n] for n in missing[start : start + PER_PROMPT]}
            answer = labeller.invoke(f"Label each review, by its id.\n{json.dumps(group)}")
            labels = {label.id: label.sentiment for label in answer.labels if label.id in group}
            print(f"Sent {len(group)}, got {len(labels)} back.")
            found |= labels
    return found


def simulated_model(request: Request) -> str:
    """It overlooks review 33, unless that comes alone."""
    group = json.loads(request.text.partition("\n")[2])
    if len(group) > 1:
        group.pop("33", None)
    labels = [Label(id=n, sentiment=sentiment(text)) for n, text in group.items()]
    return Labels(labels=labels).model_dump_json()


if __name__ == "__main__":
    with simulator_or_live({"*": Quota(rpd=20)}, reply=simulated_model) as run:
        texts = reviews(100)
        # JSON that loses its middle no longer parses.
        guard = QuotaGuard(shrink=Shrink(documents=False), clock=run.clock)
        print(f"Labelled {len(label_all(texts, guard))} of {len(texts)} reviews.")
