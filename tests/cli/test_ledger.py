import json

import pytest
from click.testing import CliRunner

from gemini_quota import Budget, Price, QuotaError, QuotaGuard
from gemini_quota._cli import main
from gemini_quota.testing import Failure, FakeGemini, Quota
from langchain_gemini_quota import QuotaAwareChatModel
from tests.names import FLASH, PRO


def run(*arguments, **options):
    return CliRunner().invoke(main, arguments, **options)


@pytest.fixture
def store(tmp_path):
    """Two pools, in each of which Pro's day is spent and Flash has met a minute limit."""
    url = f"sqlite:///{tmp_path}/quota.db"
    with FakeGemini() as gemini:
        for pool in ("batch\x1b[2J", "prod"):
            gemini.script(Failure("daily_quota", retry_after=7_230), Failure("rate_limit"))
            guard = QuotaGuard(store=url, pool=pool, max_wait=0)
            QuotaAwareChatModel(guard=guard).invoke("Hello")
    return url


def test_status_says_what_is_closed_and_until_when(store):
    output = " ".join(run("status", "--store", store).output.split())
    assert "Pool prod" in output
    assert "closed (daily_quota) until" in output
    assert ", in 2 h" in output
    assert "1,000 requests a minute" in output
    assert "\x1b" not in output


def test_status_as_json_reads_the_store_from_the_environment(store):
    result = run("status", "--json", "--pool", "prod", env={"GEMINI_QUOTA_STORE": store})
    models = {model["model"]: model for model in json.loads(result.output)["models"]}
    assert (models[PRO]["state"], models[PRO]["kind"]) == ("closed", "daily_quota")
    assert models[PRO]["reopens_at"].endswith("+00:00")
    assert models[FLASH]["rpm"] == 1_000


def test_reset_clears_one_pool_or_all(store):
    assert json.loads(run("reset", "--store", store, "--pool", "prod", "--json").output) == {
        "pools": ["prod"]
    }
    assert "Pool batch" in run("status", "--store", store).output
    assert run("reset", "--store", store).output.startswith("Reset 1 pool. The money spent is kept")
    assert "no model" in run("status", "--store", store).output


def test_status_estimates_the_cost_and_reset_keeps_it(tmp_path):
    url = f"sqlite:///{tmp_path}/quota.db"
    with FakeGemini() as gemini:
        gemini.quotas["in-house-model"] = Quota()
        guard = QuotaGuard(store=url, pool="prod", prices={FLASH: Price(input=0, output=1e6)})
        for model in (FLASH, "in-house-model"):
            QuotaAwareChatModel(models=[model], guard=guard).invoke("Hello")
        flash, unpriced = guard.status()
        cost = f"${flash.cost_today:,.2f}"
        assert flash.cost_today >= 1

        text = " ".join(run("status", "--store", url).output.split())
        assert f"{FLASH} open; today 1 request, {cost}" in text
        assert f"{unpriced.model} open; today 1 request, no price" in text
        assert f"Estimated cost {cost} in ten minutes, {cost} today, {cost} this month" in text
        models = json.loads(run("status", "--store", url, "--json").output)["models"]
        assert [model["cost_today"] for model in models] == [flash.cost_today, None]

        run("reset", "--store", url)
        QuotaAwareChatModel(models=[unpriced.model], guard=guard).invoke("Hello")
    assert f"{cost} this month" in " ".join(run("status", "--store", url).output.split())


@pytest.mark.parametrize("command", ["status", "reset"])
def test_a_store_that_cannot_be_used_is_an_error_that_names_the_cause(command, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    for arguments, message in [
        (("--store", "memory://"), "one process"),
        (("--store", "quota.db"), "sqlite:///"),
        (("--store", f"sqlite:///{tmp_path}/typo.db"), "There is no file"),
        (("--store", f"sqlite:///{tmp_path}/notes.txt"), "not a database"),
    ]:
        result = run(command, *arguments)
        assert result.exit_code != 0
        assert message in result.output
    assert not (tmp_path / "typo.db").exists()


def text_of(*arguments):
    return " ".join(run(*arguments).output.split())


def test_status_finds_the_default_ledger_and_says_which_budget_has_stopped_calls(
    monkeypatch, tmp_path
):
    with FakeGemini() as gemini, monkeypatch.context() as patch:
        patch.setenv("GEMINI_QUOTA_HOME", str(tmp_path))
        patch.delenv("GEMINI_QUOTA_STORE")
        assert "no model" in text_of("status")
        guard = QuotaGuard(budget=Budget(month=50), tenant_budget=Budget(day=0.03))
        llm = QuotaAwareChatModel(models=[FLASH], guard=guard)
        with guard.options(tenant="acme"), pytest.raises(QuotaError):
            for _ in range(20):
                llm.invoke("Hello")
        acmes_bill = gemini.bill
        with guard.options(tenant="globex"):
            llm.invoke("Hello")

        assert f"${50 - gemini.bill:.2f} left of $50.00 for the month" in text_of("status")
        acme, globex = (text_of("status", "--tenant", name) for name in ("acme", "globex"))
        assert f"Tenant's cost ${acmes_bill:.4f} today" in acme
        assert "It has stopped calls." in acme and "stopped" not in globex
        (model,) = json.loads(run("status", "--json", "--tenant", "acme").output)["models"]
    budgets = [(each["scope"], each["stopped"]) for each in model["budgets"]]
    assert budgets == [("pool", False), ("tenant", True)]
    assert model["tenant_cost_today"] == pytest.approx(acmes_bill, abs=1e-6)


def test_a_default_ledger_that_cannot_be_opened_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    home = {"GEMINI_QUOTA_STORE": None, "GEMINI_QUOTA_HOME": str(tmp_path / "file")}
    result = run("status", env=home)
    assert result.exit_code == 1 and "ledger.db" in result.output


def test_charge_books_dollars_or_a_credit_in_one_account(store):
    def spent(*whose):
        status = run("status", "--store", store, "--pool", "prod", "--json", *whose)
        model = json.loads(status.output)["models"][0]
        return model["tenant_cost_month" if whose else "pool_cost_month"]

    before, where = spent(), ("--store", store, "--pool", "prod")
    assert run("charge", "1.5", *where).output == "Charged $1.50 to pool prod.\n"
    assert (
        "Credited $5.00 to the tenant acme"
        in run("charge", "-5", "--tenant", "acme", *where).output
    )
    assert (spent(), spent("--tenant", "acme")) == (pytest.approx(before + 1.5), -5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["1"], "Name the pool"),
        (["nan", "--pool", "prod"], "finite number"),
        (["1", "--pool", "prud"], "no pool prud"),
        (["1", "--pool", "prod", "--tennant", "acme"], "--tennant"),
    ],
)
def test_charge_refuses_what_it_cannot_place(store, arguments, words):
    result = run("charge", "--store", store, *arguments)
    assert result.exit_code and words in result.output
