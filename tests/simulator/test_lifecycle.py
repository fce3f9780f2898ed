import http.client
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from google import genai

from gemini_quota.testing import Conditions, Failure, FakeGemini, Quota, Reply, Spend
from tests.simulator.calls import PRO, ask, stream


def test_import_loads_no_sdk_or_framework():
    code = "import sys, gemini_quota.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [name for name in loaded if name.startswith(("google.", "langchain", "llama_index"))]


def test_nested_simulators_hide_a_real_key_and_restore_it(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "real")
    before = dict(os.environ)
    with FakeGemini() as outer:
        assert "GEMINI_API_KEY" not in os.environ
        with FakeGemini() as inner:
            ask(genai.Client())
        ask(genai.Client())
    assert dict(os.environ) == before
    assert inner.api_key != outer.api_key
    assert [r.key for r in inner.requests + outer.requests] == [inner.api_key, outer.api_key]


def test_connection_is_kept_alive_until_the_simulator_stops():
    def look_up():
        connection.request("GET", f"/v1beta/models/{PRO}?key=k")
        connection.getresponse().read()
        return connection.sock

    with FakeGemini() as gemini:
        connection = http.client.HTTPConnection(urlsplit(gemini.url).netloc)
        assert look_up() is look_up() is not None
    with pytest.raises(ConnectionError):
        look_up()
    connection.close()


def test_stopping_ends_a_held_stream_quietly(capfd):
    with FakeGemini() as gemini:
        gemini.script(Reply(hold=threading.Event()))
        client = genai.Client()
        chunks = stream(client)
        next(chunks)
    with pytest.raises(Exception, match="incomplete chunked read"):
        next(chunks)
    assert "Traceback" not in capfd.readouterr().err


def test_reply_function_that_blocks_holds_up_no_other_request(gemini, client):
    both = threading.Barrier(2, timeout=30)
    gemini.reply = lambda request: str(both.wait())
    with ThreadPoolExecutor() as pool:
        assert set(pool.map(lambda _: ask(client).text, range(2))) == {"0", "1"}


def test_busy_port_is_named(gemini):
    port = urlsplit(gemini.url).port
    with pytest.raises(OSError, match=f"Cannot listen on port {port}"), FakeGemini(port=port):
        pass


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Quota(rpm=-1), "rpm must be"),
        (lambda: Quota(stated_rpm=5), "needs rpm"),
        (lambda: Spend(window=0), "window must be"),
        (lambda: Conditions(overloaded=30), "a share from 0 to 1"),
        (lambda: Conditions(hang=0.6, stall=0.6), "at most 1"),
        (lambda: Conditions(tokens_per_second=0), "tokens_per_second must be"),
        (lambda: FakeGemini(conditions=Conditions()), "conditions looks like"),
        (lambda: FakeGemini(conditions={PRO: 0.3}), r"Conditions\(overloaded=0.3\)"),
        (lambda: Failure(), "either a kind"),
        (lambda: Failure("ratelimit"), "Use: rate_limit"),
        (lambda: Failure(status=429, retry_after=1), "needs a kind"),
        (lambda: Reply({"a": 1}), "dump it first"),
        (lambda: Reply(tool_calls=["add"]), "is a pair"),
        (lambda: Reply(then="overloaded"), "takes a Failure"),
        (lambda: FakeGemini(quotas={PRO: 5}), r"Quota\(rpm=15\)"),
        (lambda: FakeGemini(quotas=Quota(rpm=5)), "quotas looks like"),
        (lambda: FakeGemini(reply="text"), "is a function"),
        (lambda: FakeGemini(latency=-1), "latency must be"),
        (lambda: Failure("budget"), "not a kind of error that Gemini gives"),
        (lambda: Reply(cut_after=-1), "cut_after must be"),
        (lambda: Reply(vectors=[[1.0]]), "vectors is a function"),
        (lambda: Conditions(request_travel=0.1), "request_travel is a pair"),
        (lambda: FakeGemini(port=70_000), "port is a number"),
        (lambda: setattr(FakeGemini(), "spend", 5), "spend looks like"),
        (lambda: FakeGemini().script(["a", "b"]), "An answer is"),
        (lambda: FakeGemini().outage(PRO, kind="down"), "not a kind"),
        (lambda: FakeGemini().url, "not running"),
    ],
)
def test_mistake_is_named_where_it_is_made(mistake, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        mistake()


def test_a_setting_merges_like_a_dict():
    gemini, wider = FakeGemini(quotas={PRO: Quota(rpm=1)}), {PRO: Quota(rpm=2), "*": Quota(rpm=3)}
    assert wider | gemini.quotas == {PRO: Quota(rpm=1), "*": Quota(rpm=3)}
    gemini.quotas = gemini.quotas | wider
    assert gemini.quotas == wider


def test_simulated_spending_stays_out_of_the_users_state_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMINI_QUOTA_HOME", str(tmp_path))
    with FakeGemini():
        first = os.environ["GEMINI_QUOTA_HOME"]
    assert os.environ["GEMINI_QUOTA_HOME"] == str(tmp_path) != first
    with FakeGemini():
        assert os.environ["GEMINI_QUOTA_HOME"] == first
