"""The ledger of a guard that names no store."""

import os
import stat

import pytest

from benchmarks.contenders import bare_guard
from gemini_quota import Budget, Limits, QuotaError, QuotaGuard, _stores
from gemini_quota.testing import FakeGemini, Quota
from tests.names import FLASH, PRO


@pytest.fixture
def gemini(monkeypatch, tmp_path):
    with FakeGemini() as gemini, monkeypatch.context() as environment:
        environment.delenv("GEMINI_QUOTA_STORE")
        environment.delenv("GEMINI_QUOTA_HOME")
        environment.setenv("XDG_STATE_HOME", str(tmp_path))
        yield gemini


def restarted(gemini, models=(PRO,), **options):
    """A client in a new process, as far as the ledger can tell."""
    _stores._default_file.cache_clear()
    return bare_guard.build(list(models), QuotaGuard(**options), gemini)


@pytest.mark.parametrize("cap", [{"budget": Budget(day=0.09)}, {"limits": {PRO: Limits(rpd=3)}}])
def test_caps_hold_across_restarts_and_count_every_guard(gemini, tmp_path, cap):
    for options in cap, {}, cap:
        restarted(gemini, **options).call("Hello")
    with pytest.raises(QuotaError, match="your own"):
        restarted(gemini, **cap).call("Hello")
    files = list((tmp_path / "gemini-quota").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


@pytest.mark.parametrize("quota", [Quota(rpd=0), Quota(rpd=1), Quota(tpm=1_000)])
def test_a_restart_cures_what_was_learned_before_the_quota_was_raised(gemini, quota):
    gemini.quotas, client, prompt = {PRO: quota}, restarted(gemini, [PRO, FLASH]), "word" * 2_000
    client.call(prompt)
    client.call(prompt)
    gemini.quotas = {}
    assert client.call(prompt)["modelVersion"] == FLASH
    assert restarted(gemini, [PRO, FLASH]).call(prompt)["modelVersion"] == PRO


@pytest.mark.parametrize("damaged", [False, True])
def test_a_file_that_is_deleted_or_damaged_is_restored(gemini, tmp_path, damaged):
    client = restarted(gemini, budget=Budget(day=5))
    client.call("Hello")
    for file in (tmp_path / "gemini-quota").iterdir():
        file.unlink()
    if damaged:
        (tmp_path / "gemini-quota/ledger.db").write_text("Not a database. " * 100)
        client.call("Hello")
        _stores.default_store().reconnect()
    client.call("Hello")
    restarted(gemini)
    assert QuotaGuard().status()[0].pool_cost_today == pytest.approx(gemini.bill)


def test_where_it_cannot_be_written_only_a_budget_is_an_error(gemini, tmp_path, caplog):
    (tmp_path / "gemini-quota").write_text("A file is in the folder's place.")
    for option in "budget", "tenant_budget":
        with pytest.raises(OSError, match="store="):
            restarted(gemini, **{option: Budget(day=1)})
    assert restarted(gemini).call("Hello")["modelVersion"] == PRO
    assert "memory only" in caplog.text


def test_a_guard_built_earlier_keeps_the_simulators_spending_out_of_the_file(gemini, tmp_path):
    guard = QuotaGuard()
    with FakeGemini() as inner:
        bare_guard.build([PRO], guard, inner).call("Hello")
    assert not os.listdir(tmp_path)  # noqa: PTH208
