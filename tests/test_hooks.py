import copy
import json
import multiprocessing
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import UTC, datetime

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from gemini_quota import Budget, Event, Kind, MemoryStore, QuotaError, QuotaGuard
from gemini_quota._report.event_lines import decode, encode
from gemini_quota.hooks import JsonLines, OpenTelemetry
from gemini_quota.testing import Failure
from tests.frameworks import LangChain
from tests.names import FLASH, PRO

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)
ANSWER = Event(
    type="answer", time=NOON, pool="prod", model="flash", input_tokens=70, output_tokens=5, wait=1.5
)
REFUSAL = replace(ANSWER, type="refusal", kind=Kind.DAILY_QUOTA, limit=20, detail="Spent.\n日")
SHRUNK = {"thinking": {"before": None, "after": "low"}, "truncated": True}
CUT = replace(ANSWER, call="9f", label="ticket-17", shrunk=SHRUNK, cost=0.25, cached_tokens=60)


def test_an_event_is_one_line_that_reads_back_the_same(tmp_path):
    path = tmp_path / "events.jsonl"
    JsonLines(path)(ANSWER)
    JsonLines(path)(REFUSAL)
    _, line = path.read_text(encoding="utf-8").splitlines()
    assert json.loads(line)["format"] == 1
    assert asdict(decode(line)) == {**asdict(REFUSAL), "format": 1}


def test_threads_and_processes_never_mix_their_lines(tmp_path):
    hook = JsonLines(tmp_path / "events.jsonl")
    events = [replace(ANSWER, requests=n, detail="x" * 9_000) for n in range(1_200)]
    with (
        ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as processes,
        ThreadPoolExecutor(8) as threads,
    ):
        elsewhere = processes.map(hook, events[:900], chunksize=50)
        next(elsewhere)
        list(threads.map(hook, events[900:]))
        list(elsewhere)
    written = [decode(line).requests for line in hook.path.read_text().splitlines()]
    assert sorted(written) == list(range(1_200))


def test_writing_goes_on_after_a_rotation_and_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hook = JsonLines("events.jsonl")
    (tmp_path / "events.jsonl").rename("events.1")
    monkeypatch.chdir(tmp_path.parent)
    hook(ANSWER)
    assert decode((tmp_path / "events.jsonl").read_text()).model == "flash"


def test_an_event_after_half_a_line_starts_a_line_of_its_own(tmp_path):
    hook = JsonLines(tmp_path / "events.jsonl")
    for _ in range(2):
        with hook.path.open("ab") as file:
            file.write(encode(REFUSAL)[:40])
        hook(ANSWER)
    lines = hook.path.read_bytes().splitlines(keepends=True)
    assert lines == [encode(REFUSAL)[:40] + b"\n", encode(ANSWER)] * 2


def test_the_log_is_private_also_after_a_rotation(tmp_path):
    hook = JsonLines(tmp_path / "events.jsonl")
    rotated = hook.path.rename(tmp_path / "events.1")
    hook(ANSWER)
    assert {path.stat().st_mode & 0o777 for path in (rotated, hook.path)} == {0o600}


def test_the_log_may_be_a_pipe():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as source, os.fdopen(writer, "wb"):
        JsonLines(f"/dev/fd/{writer}")(ANSWER)
        assert source.readline() == encode(ANSWER)


@pytest.mark.parametrize("name", ["absent/events.jsonl", "."])
def test_a_bad_path_fails_at_construction(tmp_path, name):
    with pytest.raises(OSError, match=tmp_path.name):
        JsonLines(tmp_path / name)


def test_metrics_count_events_tokens_waits_and_cost_across_pools_and_labels():
    reader = InMemoryMetricReader()
    hook = OpenTelemetry(MeterProvider([reader]))
    for event in (ANSWER, replace(CUT, pool="tenant"), REFUSAL, replace(CUT, type="failure")):
        hook(event)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        (metric.name, *point.attributes.values()): point
        for metric in scope.metrics
        for point in metric.data.data_points
    }
    wait = points.pop(("gemini_quota.wait", "flash"))
    assert (wait.count, wait.sum) == (2, 3)
    assert {key: point.value for key, point in points.items()} == {
        ("gemini_quota.events", "flash", "answer"): 2,
        ("gemini_quota.events", "flash", "refusal", "daily_quota"): 1,
        ("gemini_quota.tokens", "flash", "input"): 140,
        ("gemini_quota.tokens", "flash", "output"): 10,
        ("gemini_quota.events", "flash", "failure"): 1,
        ("gemini_quota.cost", "flash", "answer"): 0.25,
        ("gemini_quota.cost", "flash", "failure"): 0.25,
    }


def test_metrics_show_whose_budget_is_spent_what_is_left_and_what_is_closed(gemini, clock):
    reader = InMemoryMetricReader()
    guard = QuotaGuard(
        budget=Budget(day=5, month=50),
        tenant_budget={"acme": Budget(day=0)}.get,
        on_event=OpenTelemetry(MeterProvider([reader])),
        store=MemoryStore(),
        pool="prod",
        clock=clock,
    )
    gemini.script(Failure("daily_quota"))
    (app := LangChain(guard, [PRO, FLASH])).ask()
    with guard.options(tenant="acme"), pytest.raises(QuotaError):
        app.ask()
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        (metric.name.removeprefix("gemini_quota."), *point.attributes.values()): point
        for metric in scope.metrics
        for point in metric.data.data_points
    }
    assert points["events", PRO, "failure", "budget", "tenant-budget-day"].value == 1
    assert points["budget.left", "prod", "day"].value == pytest.approx(5 - gemini.bill)
    assert points["budget.left", "prod", "month"].value == pytest.approx(50 - gemini.bill)
    assert [points["model.closed", "prod", model].value for model in (PRO, FLASH)] == [1, 0]


def test_the_current_span_gets_the_event_without_its_empty_fields():
    with TracerProvider().get_tracer("app").start_as_current_span("ask") as span:
        OpenTelemetry()(REFUSAL)
    (event,) = span.events
    assert event.name == "gemini_quota.refusal"
    expected = {"gemini_quota.kind": "daily_quota", "gemini_quota.pool": "prod"}
    assert expected.items() <= dict(event.attributes).items()
    assert "gemini_quota.quota_id" not in event.attributes


def test_a_calls_trail_reaches_the_span_and_the_file_whole():
    with TracerProvider().get_tracer("app").start_as_current_span("ask") as span:
        OpenTelemetry()(CUT)
    attributes = span.events[0].attributes
    assert json.loads(attributes["gemini_quota.shrunk"]) == SHRUNK
    for name in ("call", "label", "cost", "cached_tokens"):
        assert attributes[f"gemini_quota.{name}"] == getattr(CUT, name)
    assert asdict(decode(encode(CUT).decode())) == {**asdict(CUT), "format": 1}


def test_the_opentelemetry_hook_can_travel_with_a_model():
    hook = OpenTelemetry(MeterProvider())
    assert copy.deepcopy(hook) is hook
    assert isinstance(pickle.loads(pickle.dumps(OpenTelemetry())), OpenTelemetry)


def test_a_missing_opentelemetry_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[otel\]"'):
        OpenTelemetry()
