"""What people are told: events, the log, and the status."""

import asyncio
import dataclasses
import inspect
import logging
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from gemini_quota import Kind, QuotaError
from gemini_quota.testing import Failure, Quota, Reply
from tests.names import FLASH, PRO, long_prompt


def warnings_in(caplog):
    return [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]


def test_each_thing_that_happens_is_one_event(app, gemini):
    events = []
    gemini.script(Failure("daily_quota"), Failure("spend_rate"))
    app(on_event=events.append).ask(long_prompt())
    assert [(event.type, event.model, event.kind) for event in events] == [
        ("refusal", PRO, Kind.DAILY_QUOTA),
        ("fallback", PRO, Kind.DAILY_QUOTA),
        ("refusal", FLASH, Kind.SPEND_RATE),
        ("wait", FLASH, Kind.SPEND_RATE),
        ("shrink", FLASH, Kind.SPEND_RATE),
        ("recovery", FLASH, Kind.SPEND_RATE),
        ("answer", FLASH, None),
    ]
    refusal, answer = events[0], events[-1]
    assert (refusal.status, refusal.code) == (429, "RESOURCE_EXHAUSTED")
    assert "PerDay" in refusal.quota_id
    assert refusal.input_tokens == pytest.approx(gemini.requests[0].input_tokens, rel=0.05)
    assert answer.input_tokens == gemini.answered[0].input_tokens
    assert answer.wait == pytest.approx(events[3].wait, abs=0.01)
    assert answer.time.timestamp() == pytest.approx(gemini.answered[0].time)
    with pytest.raises(dataclasses.FrozenInstanceError):
        answer.model = PRO


def test_no_key_or_prompt_reaches_an_event_a_log_an_error_or_the_store(
    app, gemini, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG, logger="gemini_quota")
    message = f"Quota exceeded, requests per day, for 'api_key:{gemini.api_key}': SECRET PROMPT"
    gemini.script(Failure(status=429, body={"error": {"code": 429, "message": message}}))
    events = []
    with pytest.raises(QuotaError) as raised:
        app([PRO], on_event=events.append, store=f"sqlite:///{tmp_path}/q.db").ask("SECRET PROMPT")
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"daily_quota" in stored
    everything = f"{events} {caplog.text} {raised.value} {stored}"
    assert "SECRET" not in everything
    assert gemini.api_key not in everything


def test_an_episode_is_one_warning_however_many_callers_it_touches(app, gemini, caplog):
    gemini.quotas.update({PRO: Quota(rpd=1), FLASH: Quota(rpm=12)})
    app().ask_all(map(str, range(20)), 8)
    fallback, wait = sorted(warnings_in(caplog), key=lambda line: "waiting" in line)
    assert f"{PRO}: the daily quota (1 request) is used up" in fallback
    assert f"using {FLASH} instead" in fallback
    assert f"{FLASH}: the rate limit (12 requests a minute) is reached; waiting" in wait


def test_a_new_episode_is_a_new_warning(app, gemini, caplog):
    gemini.script(*[Failure("rate_limit", retry_after=1), None] * 2)
    app().ask_all("ab", 1)
    assert len(warnings_in(caplog)) == 2


def test_a_cut_is_a_warning(app, gemini, caplog):
    gemini.script(Failure("spend_rate"))
    app().ask(long_prompt())
    assert "lowered thinking" in warnings_in(caplog)[-1]


def test_a_failing_hook_fails_neither_the_call_nor_the_next_hook(app, caplog):
    events = []
    app(on_event=[lambda _: 1 / 0, events.append]).ask_all("ab", 1)
    assert [event.type for event in events] == ["answer", "answer"]
    assert len(warnings_in(caplog)) == 1


async def test_track_collects_the_events_of_its_own_block_only(app, guard):
    llm = app()

    async def tracked(calls):
        with guard.track() as events:
            for _ in range(calls):
                await llm.aask()
        return len(events)

    with guard.track() as outer:
        assert await asyncio.gather(tracked(1), tracked(3)) == [1, 3]
    await llm.aask()
    assert len(outer) == 4


def test_status_shows_closures_limits_and_pressure_and_reset_clears_them(app, gemini, guard):
    gemini.quotas.update({PRO: Quota(rpd=1), FLASH: Quota(rpm=2)})
    llm = app(pool="prod")
    llm.ask_all("abcd", 1)
    gemini.script(Failure("spend_rate"))
    llm.ask()
    flash, pro = guard.status()
    assert (flash.pool, flash.model, flash.state, flash.rpm, flash.tpm) == (
        "prod",
        FLASH,
        "paced",
        2,
        None,
    )
    assert (pro.state, pro.kind, pro.pressure) == ("closed", Kind.DAILY_QUOTA, 1)
    assert pro.reopens_at.replace(second=0, microsecond=0) == datetime(2026, 1, 6, tzinfo=UTC)
    guard.reset("another")
    assert len(guard.status("prod")) == 2
    guard.reset()
    assert guard.status() == []
    gemini.quotas.clear()
    assert llm.ask().items() >= {"model": PRO, "attempts": 1, "waited": 0, "shrunk": None}.items()


def test_a_fallback_to_another_pool_names_it(app, framework, gemini, caplog):
    gemini.script(Failure("billing"))
    events = []
    app([PRO, framework.stock(PRO, api_key="other")], on_event=events.append).ask()
    assert f"using {PRO} of pool {events[-1].pool} instead" in warnings_in(caplog)[0]


class TestTheTrail:
    ENDINGS = (
        ([], "answer"),
        ([Failure("overloaded")], "answer"),
        ([Failure("daily_quota")], "failure"),
        ([Failure("bad_request")], "failure"),
        ([Reply("Once upon a time", then=Failure("billing"))], "failure"),
    )

    @pytest.mark.parametrize("path", ["invoke", "ainvoke", "stream", "astream"])
    @pytest.mark.parametrize(("script", "ending"), ENDINGS)
    async def test_every_call_ends_in_one_event(self, app, gemini, guard, path, script, ending):
        gemini.script(*script)
        with guard.track(label="ticket-17") as events, suppress(Exception):
            answer = getattr(app([PRO]), path)("Hello")
            await answer if inspect.isawaitable(answer) else answer
        assert [e.type for e in events if e.type in ("answer", "failure")] == [ending]
        assert events[-1].type == ending
        assert {(event.call, event.label) for event in events} == {(events[0].call, "ticket-17")}

    async def test_a_cancelled_call_is_a_failure(self, app, gemini, guard):
        gemini.script(Reply(silence=30))
        with guard.track() as events, pytest.raises(TimeoutError):
            await asyncio.wait_for(app().aask(), 1)
        assert [(e.type, e.detail) for e in events] == [("failure", "the call was cancelled.")]

    def test_many_failed_calls_are_as_many_events_and_one_warning(self, app, gemini, guard, caplog):
        gemini.script(Failure("daily_quota"))
        llm = app([PRO])
        with guard.track() as events:
            for _ in range(10):
                with pytest.raises(QuotaError):
                    llm.ask()
        assert len({event.call for event in events if event.type == "failure"}) == 10
        assert len(warnings_in(caplog)) == 1

    def test_the_last_event_says_what_was_cut_and_what_it_cost(self, app, gemini, guard):
        gemini.script(Failure("spend_rate"))
        with guard.track() as events:
            report = app().ask(long_prompt())
        assert (events[-1].shrunk, events[-1].cost) == (report["shrunk"], report["cost"])
        assert report["cost"] == pytest.approx(gemini.bill) == guard.status()[0].cost_today

    async def test_a_stream_that_is_cancelled_midway_is_a_failure(self, app, gemini, guard):
        gemini.script(Reply("Once upon a time", hold=(hold := threading.Event())))
        with guard.track() as events, pytest.raises(TimeoutError):
            await asyncio.wait_for(app().astream("Hello"), 2)
        hold.set()
        assert [event.type for event in events] == ["failure"]
