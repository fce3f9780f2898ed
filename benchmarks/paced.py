"""One process of the store benchmark: the bare guard under a declared limit."""

import asyncio
import logging
import time

from benchmarks.callers import WARM_UP_MODEL, prompt
from benchmarks.contenders import bare_guard
from benchmarks.workload import FLASH
from gemini_quota import Limits, QuotaGuard

_GRACE = 1
"""Calls that are still waiting this many seconds after the last one count as not sent."""


class Paced(logging.Handler):
    def __init__(self, limit: int) -> None:
        super().__init__(logging.WARNING)
        self._sent: list[float] = []
        self._warnings: list[str] = []
        self._guard = QuotaGuard(limits={FLASH: Limits(rpm=limit)})
        self._client = bare_guard.build(
            [FLASH], self._guard, on_send=lambda: self._sent.append(time.time())
        )
        logging.disable(logging.NOTSET)
        logging.getLogger("gemini_quota").addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if "_stores" in record.pathname:
            self._warnings.append(record.getMessage())

    async def warm_up(self) -> None:
        await bare_guard.build([WARM_UP_MODEL], self._guard).acall(prompt(0))

    async def call_at(self, times: list[float]) -> dict[str, list[float] | list[str]]:
        """No call waits for an earlier one to end, so a slow store cannot thin the traffic."""
        text, delays, tasks = prompt(0), [], []

        async def call(due: float) -> None:
            try:
                await self._client.acall(text)
            finally:
                delays.append(time.time() - due)

        for due in times:
            await asyncio.sleep(due - time.time())
            tasks.append(asyncio.create_task(call(due)))
        await asyncio.wait(tasks, timeout=_GRACE)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return {"sent": self._sent, "delays": delays, "warnings": self._warnings}
