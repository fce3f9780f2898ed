"""A client whose requests become rows of batch jobs, and the wait for their answers."""

import functools
import json
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import msgspec

from gemini_quota._batch import faults
from gemini_quota._batch.api import BatchApi
from gemini_quota._batch.faults import Fault
from gemini_quota._batch.gatherer import Gatherer
from gemini_quota._batch.receipts import keep
from gemini_quota._batch.record import Record, current_record
from gemini_quota._batch.rows import Caller
from gemini_quota._call.effects import Compute, Sleep
from gemini_quota._call.exchange import Attempt
from gemini_quota._call.ticket import Ticket
from gemini_quota._ledger.remedy import HOUR
from gemini_quota._runtime.clock import Bell, Clock
from gemini_quota._runtime.fork import on_fork
from gemini_quota._runtime.interrupt import woken_by_interrupt
from gemini_quota._runtime.threads import in_thread, off_loop, running_loop, wait_for
from gemini_quota._sdk.client import project_of
from gemini_quota._sdk.transport import Transport, with_transport

_LONGEST_SLEEP = 72 * HOUR
"""Longer than a job lives, so that a caller wakes only when it is rung."""

_gatherers: dict[tuple[str, Clock, Record], Gatherer] = {}
on_fork(child=_gatherers.clear)


def batching(client: Any, attempt: Attempt) -> Any:
    """The client for this attempt: `client` itself, unless the attempt is on the batch tier."""
    if attempt.ticket is None:
        return client
    return with_transport(_Rows(client, attempt.ticket))


class _Rows(Transport):
    """Replaces the four methods through which the SDK sends. A stream gets one chunk."""

    def __init__(self, client: Any, ticket: Ticket) -> None:
        super().__init__(client)
        self._ticket = ticket

    def request(self, verb: str, path: str, body: Any, options: Any = None) -> Any:
        gatherer, caller = self._caller(path, body, options, loop=None)
        with closing(_wait(gatherer, caller)) as steps:
            for step in steps:
                if isinstance(step, Compute):
                    _in_own_thread(step.run)
                else:
                    with woken_by_interrupt(step.bell, self._ticket.scopes):
                        self._ticket.clock.sleep(step.seconds, step.bell)
        return _response(caller, path)

    async def async_request(self, verb: str, path: str, body: Any, options: Any = None) -> Any:
        gatherer, caller = self._caller(path, body, options, loop=running_loop())
        with closing(_wait(gatherer, caller)) as steps:
            for step in steps:
                if isinstance(step, Compute):
                    await off_loop(True, step.run)
                else:
                    await self._ticket.clock.asleep(step.seconds, step.bell)
        return _response(caller, path)

    def request_streamed(self, *request: Any) -> Iterator[Any]:
        yield self.request(*request)

    async def async_request_streamed(self, *request: Any) -> AsyncIterator[Any]:
        async def chunks() -> AsyncIterator[Any]:
            yield await self.async_request(*request)

        return chunks()

    def _caller(self, path: str, body: Any, options: Any, loop: object) -> tuple[Gatherer, Caller]:
        body = self.final_body(path, body, options)
        body.pop("serviceTier", None)
        model, embeds = path.partition(":")[0], _embeds(path)
        bodies = [json.dumps(row).encode() for row in (body["requests"] if embeds else [body])]
        address = f"{project_of(self.client).credential} {model} {embeds}"
        key = address, self._ticket.clock, current_record()
        if not (gatherer := _gatherers.get(key)):
            gatherer = _gatherers.setdefault(key, Gatherer(model, *key[1:], embeds=embeds))
        return gatherer, Caller(self._ticket, BatchApi(self.client), bodies, address, loop)


def _wait(gatherer: Gatherer, caller: Caller) -> Generator[Compute | Sleep, None, None]:
    """Yields what the caller must do until its rows are answered, and raises a row's error."""
    ticket, record, answered = caller.ticket, gatherer.record, False
    record.waiting.add(caller)
    gatherer.lobby.join(caller)
    try:
        while True:
            # A new bell before we look, so that no ring between looking and sleeping is lost.
            caller.bell, now = Bell(), ticket.clock.monotonic()
            if caller.breakdown:
                raise RuntimeError(str(caller.breakdown)) from caller.breakdown
            if not caller.missing:
                break
            if now >= ticket.until:
                raise _error(faults.TOO_LATE, ticket)
            due = gatherer.due if gatherer.lobby.leads(caller) else ticket.until
            if now >= due:
                yield Compute(functools.partial(gatherer.work, caller.api))
            else:
                yield Sleep(min(due - now, ticket.until - now, _LONGEST_SLEEP), caller.bell)
        caller.was_interrupted = False
        for row in caller.rows:
            if isinstance(row.outcome, Fault):
                raise _error(row.outcome, ticket)
        answered = True
        _note_answers(gatherer, caller)
    finally:
        if answered:
            record.abandoned.difference_update(row.digest for row in caller.rows)
        else:
            unserved = (row for row in caller.rows if row.entry or caller.was_interrupted)
            record.abandoned.update(row.digest for row in unserved)
        record.waiting.discard(caller)
        gatherer.lobby.leave(caller, answered=answered)


def _error(fault: Fault, ticket: Ticket) -> Exception:
    ticket.verdict = fault.verdict
    return fault.error()


def _note_answers(gatherer: Gatherer, caller: Caller) -> None:
    ticket = caller.ticket
    for entry in (row.entry for row in caller.rows if row.entry):
        ticket.origin = entry.origin
        if entry.booked is None:
            ticket.settled_share += 1 / len(caller.rows)
        else:
            ticket.booked += entry.booked
        keep([(gatherer, entry._replace(booked=None))])


def _response(caller: Caller, path: str) -> Any:
    """What the request would have got over HTTP."""
    from google.genai.types import HttpResponse

    answers = [msgspec.json.decode(row.outcome) for row in caller.rows]  # type: ignore[arg-type]
    caller.rows.clear()  # They refer to the caller, and would wait for the garbage collector.
    if _embeds(path):
        body = {"embeddings": [answer.get("embedding", {}) for answer in answers]}
    else:
        body = answers[0]
        # A row says "standard" here, although it is billed at the batch price.
        body.get("usageMetadata", {}).pop("serviceTier", None)
    return HttpResponse(headers={}, body=msgspec.json.encode(body).decode())


def _embeds(path: str) -> bool:
    return ":batchEmbedContents" in path


def _in_own_thread(work: Callable[[], object]) -> None:
    """Ctrl-C must end the caller at once, but must not break off the work halfway."""
    future = in_thread(work)
    while not future.done():
        wait_for(future, 1)
    future.result()
