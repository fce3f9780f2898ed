"""Save the strong model's small quota for the cases that a cheap model is unsure of.

A model's word on its own doubt is a rough signal. Check it on a sample of your data, or put a test
of your own in its place.
"""

from typing import Literal

from _samples import reviews, sentiment
from _simulator import simulator_or_live
from pydantic import BaseModel, Field

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Quota, Request
from langchain_gemini_quota import QuotaAwareChatModel

CHEAP, STRONG = "gemini-flash-lite-latest", "gemini-pro-latest"


class Verdict(BaseModel):
    sentiment: Literal["positive", "negative", "neutral"]
    doubtful: bool = Field(description="True if the review is ironic, mixed or unclear")


def label(texts: list[str], guard: QuotaGuard) -> None:
    cheap = QuotaAwareChatModel(model=CHEAP, guard=guard).with_structured_output(Verdict)
    strong = QuotaAwareChatModel(model=STRONG, guard=guard).with_structured_output(Verdict)

    for text in texts:
        prompt = f"Label this review.\n\n{text}"
        verdict, source = cheap.invoke(prompt), "cheap model"
        if verdict.doubtful:
            try:
                verdict, source = strong.invoke(prompt), "strong model"
            except QuotaError as error:
                source = f"cheap model, unchecked: {error.diagnosis.kind}"
        print(f"{text:<48} {verdict.sentiment:<8} ({source})")


def simulated_model(request: Request) -> str:
    guess = sentiment(request.text)
    doubtful = request.model == CHEAP and guess == "neutral"
    return Verdict(sentiment=guess, doubtful=doubtful).model_dump_json()


if __name__ == "__main__":
    with simulator_or_live({STRONG: Quota(rpd=2)}, reply=simulated_model) as run:
        label(reviews(15), QuotaGuard(clock=run.clock))
