"""Never pay twice for a question: keep the answers in SQLite, across runs.

A cached answer uses no quota, so it is served even when the day is spent. An answer to a shrunk
request is not cached. A fallback's answer is kept under that model's own key, and served only while
the call would go to that model anyway; `QuotaGuard.batch()` serves it at any time.

LangChain's own SQLite cache is in langchain-community, which is no longer maintained, so this fills
in `BaseCache` instead.
"""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from _simulator import simulator_or_live
from langchain_core.caches import BaseCache
from langchain_core.messages import messages_from_dict, messages_to_dict
from langchain_core.outputs import ChatGeneration

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel

FLASH, LITE = "gemini-flash-latest", "gemini-flash-lite-latest"


class SqliteCache(BaseCache):
    """For chat models. Threads and processes may share the file."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._run("CREATE TABLE IF NOT EXISTS answers (prompt, llm, json, UNIQUE (prompt, llm))")

    def lookup(self, prompt: str, llm_string: str) -> list[ChatGeneration] | None:
        row = self._run("SELECT json FROM answers WHERE prompt = ? AND llm = ?", prompt, llm_string)
        if row is None:
            return None
        return [ChatGeneration(message=each) for each in messages_from_dict(json.loads(row[0]))]

    def update(self, prompt: str, llm_string: str, return_val: Sequence[ChatGeneration]) -> None:
        messages = messages_to_dict([generation.message for generation in return_val])
        self._run("REPLACE INTO answers VALUES (?, ?, ?)", prompt, llm_string, json.dumps(messages))

    def clear(self, **kwargs: Any) -> None:
        self._run("DELETE FROM answers")

    def _run(self, sql: str, *values: str) -> tuple[str] | None:
        with closing(sqlite3.connect(self._path)) as connection, connection:
            return connection.execute(sql, values).fetchone()


def ask(questions: list[str], guard: QuotaGuard) -> None:
    llm = QuotaAwareChatModel(models=[FLASH, LITE], guard=guard, cache=SqliteCache("answers.db"))

    for question in questions:
        report = llm.invoke(question).response_metadata["gemini_quota"]
        print(f"{question} {'asked' if report['attempts'] else 'cached from'} {report['model']}")


if __name__ == "__main__":
    with simulator_or_live({FLASH: Quota(rpd=1)}) as run:
        questions = ["What is a tide, in brief?", "What is fog, in brief?"]
        guard = QuotaGuard(clock=run.clock)
        ask(questions * 2, guard)
        if not run.live:
            print("\nA day later, Flash is back:")
            run.let_pass(24 * 3600)
            ask(questions, guard)
