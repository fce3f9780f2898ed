import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from google import genai

from gemini_quota._cli.simulate import simulate
from gemini_quota.testing._standalone import Standalone
from tests.simulator.calls import FLASH, PRO, ask, refusal

# A test run in the background inherits an ignored SIGINT.
MAIN = """
import signal
from gemini_quota._cli.simulate import simulate
signal.signal(signal.SIGINT, signal.default_int_handler)
simulate()
"""


@contextmanager
def running(*options):
    command = [sys.executable, "-c", MAIN, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


def test_exports_lead_to_the_server_and_lines_hold_no_secrets(monkeypatch):
    with running("--rpm", "1") as lines:
        for line in iter(lines.readline, "unset GEMINI_API_KEY\n"):
            if not line.startswith("#"):
                monkeypatch.setenv(*line.removeprefix("export ").strip().split("="))
        client = genai.Client()
        ask(client, "word")
        refusal(client)
        assert [next(lines).split(maxsplit=1)[1] for _ in range(2)] == [
            f"200  {PRO}  generateContent  1 tokens in, 2,411 out\n",
            f"429  {PRO}  generateContent  rate_limit\n",
        ]


def test_json_reports_a_models_own_quota_and_the_spend_limit():
    with running("--json", "--quota", f"{PRO}:rpd=0", "--spend", "1") as lines:
        url = json.loads(next(lines))["url"]
        client = genai.Client(api_key="key", http_options={"base_url": url})
        refusal(client)
        ask(client, model=FLASH)
        refusal(client, model=FLASH)
        kinds = [json.loads(next(lines))["kind"] for _ in range(3)]
        assert kinds == ["zero_quota", None, "spend_rate"]


def test_conditions_apply_to_every_model():
    with running("--json", "--conditions", "bare_429=1, failures_count=True") as lines:
        url = json.loads(next(lines))["url"]
        refusal(genai.Client(api_key="key", http_options={"base_url": url}))
        assert json.loads(next(lines))["kind"] == "unknown_429"


@pytest.mark.parametrize("conditions", ["overload=0.3", "overloaded", "overloaded=30%"])
def test_malformed_conditions_show_the_form(conditions):
    result = CliRunner().invoke(simulate, ["--conditions", conditions])
    assert result.exit_code == 2
    assert "overloaded=0.3,concurrency=30" in result.output


def test_requests_are_reported_and_not_kept():
    reported = []
    with Standalone(reported.append, port=0) as gemini:
        ask(genai.Client())
    assert (len(reported), gemini.requests) == (1, [])


@pytest.mark.parametrize("quota", [PRO, f"{PRO}:rps=1", f"{PRO}:rpm=many", ":rpm=1"])
def test_malformed_quota_shows_the_form(quota):
    result = CliRunner().invoke(simulate, ["--quota", quota])
    assert result.exit_code == 2
    assert "gemini-pro-latest:rpm=5,rpd=20" in result.output


def test_busy_port_is_an_error_without_a_traceback(gemini):
    result = CliRunner().invoke(simulate, ["--port", str(urlsplit(gemini.url).port)])
    assert result.exit_code == 1
    assert "Cannot listen on port" in result.output


def test_requests_to_the_batch_api_are_reported_and_not_kept():
    reported = []
    with Standalone(reported.append, port=0) as gemini, genai.Client() as client:
        client.batches.list()
    assert ([request.method for request in reported], gemini.requests) == (["batches"], [])
