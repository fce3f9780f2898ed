"""Stretch a few requests a day: twenty items to a prompt, and the strong model only for doubts.

A model sometimes skips an item of a list, so answers are matched by id and never by position, and
what is missing is asked for again. A model's word on its own doubt is a rough signal: check it on a
sample of your data, or put a test of your own in its place.
"""

import json
from typing import Literal

from _samples import reviews, sentiment
from _simulator import simulator_or_live
from pydantic import BaseModel, Field

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota, Request
from langchain_gemini_quota import QuotaAwareChatModel

CHEAP, STRONG = "gemini-flash-lite-latest", "gemini-pro-latest"
PER_PROMPT = 20
ROUNDS = 3


class Label(BaseModel):
    id: int
    sentiment: Literal["positive", "negative", "neutral"]
    doubtful: bool = Field(description="True if the review is ironic, mixed or unclear")


class Labels(BaseModel):
    labels: list[Label]


def label_all(texts: dict[int, str], guard: QuotaGuard) -> dict[int, Label]:
    labels = label_with(CHEAP, texts, guard)
    doubtful = {n: texts[n] for n, label in labels.items() if label.doubtful}
    return labels | label_with(STRONG, doubtful, guard)


def label_with(model: str, texts: dict[int, str], guard: QuotaGuard) -> dict[int, Label]:
    """A text that the model skips in every round is absent."""
    labeller = QuotaAwareChatModel(model=model, guard=guard).with_structured_output(Labels)

    found: dict[int, Label] = {}
    for _ in range(ROUNDS):
        missing = [n for n in texts if n not in found]
        for start in range(0, len(missing), PER_PROMPT):
            group = {n: texts[n] for n in missing[start : start + PER_PROMPT]}
            answer = labeller.invoke(f"Label each review, by its id.\n{json.dumps(group)}")
            labels = {label.id: label for label in answer.labels if label.id in group}
            print(f"Sent {len(group)} to {model}, got {len(labels)} back.")
            found |= labels
    return found


def simulated_model(request: Request) -> str:
    """It overlooks review 33, unless that comes alone."""
    group = json.loads(request.text.partition("\n")[2])
    if len(group) > 1:
        group.pop("33", None)
    guesses = {n: sentiment(text) for n, text in group.items()}
    labels = [Label(id=n, sentiment=s, doubtful=s == "neutral") for n, s in guesses.items()]
    return Labels(labels=labels).model_dump_json()


if __name__ == "__main__":
    with simulator_or_live({"*": Quota(rpd=20)}, reply=simulated_model) as run:
        texts = dict(enumerate(reviews(100)))
        labels = label_all(texts, QuotaGuard.batch(clock=run.clock))
        print(f"Labelled {len(labels)} of {len(texts)} reviews.")
