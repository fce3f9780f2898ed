"""A user's program of two steps, for tests that stop it. It prints its answers."""

import argparse
import asyncio
import json

from google import genai

from gemini_quota import Budget, QuotaGuard
from gemini_quota.genai import quota_aware
from gemini_quota.testing import VirtualClock

parser = argparse.ArgumentParser()
parser.add_argument("--resume")
parser.add_argument("--crash", action="store_true")
options = parser.parse_args()

guard = QuotaGuard(clock=VirtualClock(), budget=Budget(day=1))
client = quota_aware(genai.Client(), guard=guard)


async def ask(prompt):
    model = "gemini-flash-latest@batch"
    return (await client.aio.models.generate_content(model=model, contents=prompt)).text


async def two_steps():
    samples = await asyncio.gather(*map(ask, ["same"] * 3))
    return await asyncio.gather(*map(ask, samples))


with guard.job(resume=options.resume):
    answers = asyncio.run(two_steps())
if options.crash:
    raise RuntimeError("A bug in the program")
print(json.dumps(answers))
