"""The sender that turns a request into rows of a batch job, and waits for their answers."""

import functools

import msgspec

from gemini_quota._batch import faults
from gemini_quota._batch.faults import Fault
from gemini_quota._batch.gatherer import Gatherer
from gemini_quota._batch.receipts import keep
from gemini_quota._batch.record import Record, current_record
from gemini_quota._batch.rows import Caller
from gemini_quota._call.effects import Compute, Sleep, Steps
from gemini_quota._call.ticket import Ticket
from gemini_quota._ledger.remedy import HOUR
from gemini_quota._runtime.clock import Bell, Clock
from gemini_quota._runtime.fork import on_fork
from gemini_quota._runtime.interrupt import interruptible
from gemini_quota._sdk.request import Json, Reply, Request

_LONGEST_SLEEP = 72 * HOUR
"""Longer than a job lives, so that a caller wakes only when it is rung."""

_gatherers: dict[tuple[str, Clock, Record], Gatherer] = {}
on_fork(child=_gatherers.clear)


def send(request: Request, ticket: Ticket, loop: object) -> Steps[Reply]:
    """Return what the request would have got over HTTP. A stream gets it all in one chunk.

    `loop` is the event loop that the caller waits on, or `None` for a thread.
    """
    model, embeds = request.path.partition(":")[0], request.api == "embeddings"
    address = f"{request.project.credential} {model} {embeds}"
    key = address, ticket.clock, current_record()
    if not (gatherer := _gatherers.get(key)):
        gatherer = _gatherers.setdefault(key, Gatherer(model, *key[1:], embeds=embeds))
    yield from _wait(gatherer, caller := Caller(ticket, request, address, loop))
    answers = [msgspec.json.decode(row.outcome) for row in caller.rows]  # type: ignore[arg-type]
    caller.rows.clear()  # They refer to the caller, and would wait for the garbage collector.
    if embeds:
        vectors = [answer.get("embedding", {}) for answer in answers]
        body: Json = {"embeddings": vectors, "usageMetadata": _usage_of(answers)}
    else:
        body = answers[0]
        # A row says "standard" here, although it is billed at the batch price.
        body.get("usageMetadata", {}).pop("serviceTier", None)
    return Reply(msgspec.json.encode(body).decode(), {})


def _usage_of(embeddings: list[Json]) -> Json:
    """The sum of the rows' usage, or nothing if a row does not state it."""
    usages = [row.get("usageMetadata", {}) for row in embeddings]
    counts = [
        usage.get("promptTokenCount") or row.get("tokenCount", 0)
        for usage, row in zip(usages, embeddings, strict=True)
    ]
    names = "promptTokenDetails", "promptTokensDetails"
    details = [part for usage in usages for name in names for part in usage.get(name, ())]
    return {"promptTokenCount": sum(map(int, counts)), names[0]: details} if all(counts) else {}


def _wait(gatherer: Gatherer, caller: Caller) -> Steps[None]:
    """Sleep, and do the gatherer's work, until the caller's rows are answered or one has failed."""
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
                work = functools.partial(gatherer.work, caller.api)
                # Ctrl-C must end the caller at once, but must not break off the work halfway.
                yield Compute(work if caller.loop else functools.partial(interruptible, work))
            else:
                yield Sleep(
                    min(due - now, ticket.until - now, _LONGEST_SLEEP), caller.bell, ticket.scopes
                )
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
