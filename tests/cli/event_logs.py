import json
from datetime import UTC, datetime, timedelta

from click.testing import CliRunner

from gemini_quota import Event, Kind
from gemini_quota._cli import main
from gemini_quota._report.event_lines import encode
from tests.classify.payloads import MINUTE

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)


def event(seconds=0, type="answer", **fields):
    fields = {"pool": "prod", "model": "flash", "input_tokens": 100, **fields}
    return Event(type=type, time=NOON + timedelta(seconds=seconds), **fields)


def refusal(seconds=0, quota_id=MINUTE, limit=None, kind=Kind.RATE_LIMIT, **fields):
    return event(seconds, "refusal", kind=kind, quota_id=quota_id, limit=limit, **fields)


def run(lines, *options):
    data = b"".join(encode(line) if isinstance(line, Event) else line for line in lines)
    return CliRunner().invoke(main, ["report", "-", *map(str, options)], input=data)


def as_data(lines, *options):
    return json.loads(run(lines, "--json", *options).stdout)


def models(lines):
    return as_data(lines)["models"]
