"""Retry the `openai` client on Gemini's compatible endpoint, where no guard can wrap it.

Turn the client's own retries off. They would repeat a spent daily quota, and they give up on a
minute's limit after a few seconds, because Gemini states its delay in the body.

The same decorator suits image and video generation and uploads. This recipe needs `openai`.
"""

import os
import time

import openai
import tenacity
from _simulator import simulator_or_live

from gemini_quota import classify
from gemini_quota.retry import retry_if_transient, wait_server_delay
from gemini_quota.testing import Quota

MODEL = "gemini-flash-latest"


def gemini_client() -> openai.OpenAI:
    host = os.environ.get("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com")
    return openai.OpenAI(
        base_url=f"{host.rstrip('/')}/v1beta/openai/",
        api_key=os.environ.get("GOOGLE_API_KEY") or os.environ["GEMINI_API_KEY"],
        max_retries=0,
    )


@tenacity.retry(
    retry=retry_if_transient(),
    wait=wait_server_delay(),
    stop=tenacity.stop_after_attempt(6),
    before_sleep=lambda state: print(f"Waiting {state.upcoming_sleep:.0f} s."),
    reraise=True,
)
def ask(client: openai.OpenAI, question: str) -> str | None:
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content


if __name__ == "__main__":
    with simulator_or_live({MODEL: Quota(rpm=2, rpd=3)}) as run, gemini_client() as client:
        ask_on_clock = ask.retry_with(sleep=time.sleep if run.live else run.let_pass)
        try:
            for number in range(1, 5):
                print(ask_on_clock(client, f"What is {number} squared?"))
        except openai.APIStatusError as error:
            print(f"Gave up: {classify(error).kind}")
