"""What the tests of the batch tier share."""

import asyncio
from concurrent.futures import Future

FLASH = "gemini-flash-latest"
BATCH = f"{FLASH}@batch"

ROWS = [f"row {number}" for number in range(12)]
ANSWERS = [row.upper() for row in ROWS]


def texts(messages):
    return [message.text for message in messages]


def tiers(messages):
    return {message.response_metadata["gemini_quota"]["tier"] for message in messages}


def sizes(gemini):
    return [len(job.keys) for job in gemini.batch.jobs]


def paid_for(gemini):
    return sorted(request.text for request in gemini.answered)


async def when_submitted(clock, gemini, work, jobs=1):
    """Start `work`, and return its task once it is asleep with this many jobs submitted."""
    task = asyncio.ensure_future(work)
    with clock.running():
        while len(gemini.batch.jobs) < jobs and not task.done():
            await clock.asleep(5, Future())
    return task
