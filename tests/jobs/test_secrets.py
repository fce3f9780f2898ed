import copy
import pickle

import pytest

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._guard import policy_of
from gemini_quota.testing import Failure
from tests.frameworks import HAS_LLAMAINDEX, LlamaIndex
from tests.names import FLASH

STORE = "GEMINI_QUOTA_STORE"
URL = "redis://:hunter2@127.0.0.1:1/0"


@pytest.mark.parametrize(
    "url",
    [
        URL,
        "valkeys://me:hunter2@127.0.0.1:1?ssl_password=hunter2",
        "redis://127.0.0.1:1?db=3&password=hunter2",
        "unix:///nowhere/redis.sock?password=hunter2",
    ],
)
def test_a_worker_takes_the_redis_password_from_its_environment(url, monkeypatch):
    guard = QuotaGuard(max_wait=7, pool="prod", store=url)
    data = pickle.dumps(guard)
    assert "hunter2" not in f"{data} {guard}"
    assert copy.copy(guard) is copy.deepcopy(guard) is guard
    monkeypatch.setenv(STORE, url)
    assert repr(revived := pickle.loads(data)) == repr(guard)
    assert policy_of(revived).store is policy_of(guard).store


@pytest.mark.parametrize(
    "workers",
    ["", "redis://127.0.0.1:1/0", "redis://:other@127.0.0.1:2/0", "redis://:other@127.0.0.1:1/5"],
)
def test_a_worker_without_that_stores_password_is_told_so(workers, monkeypatch):
    monkeypatch.setenv(STORE, URL)
    data = pickle.dumps(QuotaGuard())
    monkeypatch.setenv(STORE, workers)
    with pytest.raises(ValueError, match=f"Set {STORE} .* redis://127.0.0.1:1/0, with its pass"):
        pickle.loads(data)


def test_a_store_without_a_password_needs_no_environment():
    guard = QuotaGuard(store="redis://127.0.0.1:1/0")
    assert repr(pickle.loads(pickle.dumps(guard))) == repr(guard)


@pytest.mark.skipif(not HAS_LLAMAINDEX, reason="The other integrations' models cannot be pickled.")
def test_a_pickled_model_holds_no_redis_password(gemini):
    assert b"hunter2" not in pickle.dumps(LlamaIndex(QuotaGuard(store=URL), [FLASH]).llm)


@pytest.mark.parametrize("status", [429, 503, 404])
def test_a_pickled_error_holds_no_prompt_that_the_server_echoed(framework, gemini, clock, status):
    name = {429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE", 404: "NOT_FOUND"}[status]
    message = f"models/{FLASH} is not found for: my diagnosis is private"
    body = {"error": {"code": status, "status": name, "message": message}}
    gemini.script(*[Failure(status=status, body=body)] * 9)
    with pytest.raises(QuotaError) as raised:
        framework(QuotaGuard(clock=clock, max_wait=0), [FLASH]).ask("my diagnosis is private")
    error = raised.value
    assert "private" in error.diagnosis.message
    assert b"private" not in pickle.dumps(error)
    for twin in pickle.loads(pickle.dumps(error)), copy.copy(error), copy.deepcopy(error):
        assert (type(twin), str(twin), twin.attempts) == (type(error), str(error), error.attempts)
        assert (twin.diagnosis.kind, twin.diagnosis.message) == (error.diagnosis.kind, "")
        assert twin.__cause__ is None
