"""What `report` says of calls: how they ended, and what they cost."""

import random

import pytest

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._cli.report_text import MAX_LABELS
from gemini_quota.hooks import JsonLines
from langchain_gemini_quota import QuotaAwareChatModel
from tests.cli.event_logs import as_data, event, run
from tests.names import FLASH, PRO

HALVED = {"input_tokens": {"before": 800, "after": 400}, "truncated": True}
DAY = 86_400

CALLS = [
    event(0, call="whole", label="a", model="pro", cost=1),
    event(1, "fallback", call="both", label="b", model="pro", detail="busy; using flash instead."),
    event(2, "shrink", call="both", label="b", shrunk=HALVED),
    event(3, call="both", label="b", shrunk=HALVED, cost=0.25),
    event(4, "fallback", call="first won", model="pro"),
    event(5, call="first won", model="pro", cost=2),
    event(6, "fallback", call="second won", model="pro"),
    event(7, "fallback", call="second won"),
    event(8, call="second won", cost=0.25),
    event(9, "fallback", call="other pool"),
    event(10, call="other pool", pool="spare", cost=0.5),
    event(11, "shrink", label="a", model="retrieval", detail="kept the best 2 of 4 documents."),
    event(DAY, "fallback", call="lost", label="a", model="pro"),
    event(DAY, "failure", call="lost", label="a", shrunk=HALVED, cost=0.5, detail="it broke."),
]


def outcomes(lines):
    return [(call["call"], *call["outcomes"]) for call in as_data(lines, "--degraded")["degraded"]]


def test_degraded_calls_are_listed_by_label_whatever_the_order_of_lines():
    for lines in (CALLS, CALLS[::-1], random.Random(0).sample(CALLS, len(CALLS))):
        assert outcomes(lines) == [
            (None, "cut"),
            ("lost", "failed"),
            ("both", "cut", "fell_back"),
            ("second won", "fell_back"),
            ("other pool", "fell_back"),
        ]


def test_the_text_counts_them_and_says_what_happened():
    assert "Calls: 1 failed, 2 cut, 3 fell back. Estimated cost: $4.50" in run(CALLS).stdout
    assert (
        "b  both  2026-01-05 12:00:03  flash  cut and fell back; input tokens from 800 to 400, "
        "truncated; pro: busy; using flash instead."
    ) in run(CALLS, "--degraded").stdout.splitlines()


def test_cost_by_model_day_and_label_includes_failed_calls():
    report = as_data(CALLS)
    by_model = {(each["pool"], each["model"]): each["cost"] for each in report["models"]}
    assert (by_model["prod", "pro"], by_model["prod", "flash"]) == (3, 1)
    assert [day["cost"] for day in report["days"].values()] == [4, 0.5]
    labels = [(each["label"], each["calls"], each["cost"]) for each in report["labels"]]
    assert labels == [("a", 2, 1.5), ("b", 1, 0.25)]


def test_neither_an_unknown_nor_a_small_cost_reads_as_nothing():
    unpriced = [event(call="a", label="x"), event(type="failure", call="b", label="x", cost=0)]
    assert "no price" in run(unpriced).stdout and "$" not in run(unpriced).stdout
    report = as_data(unpriced)
    assert {each["cost"] for each in (report, *report["models"], *report["labels"])} == {None}
    assert "cost: $0.0031" in run([event(call="a", cost=0.0031)]).stdout
    assert "cost: <$0.0001" in run([event(call="a", cost=1e-6)]).stdout


def test_the_text_has_the_dearest_labels_and_json_has_all():
    lines = [event(call=f"{n}", label=f"row-{n}.", cost=n) for n in range(MAX_LABELS + 2)]
    text = run(lines).stdout
    assert "row-2." in text and "row-1." not in text and "2 more labels" in text
    assert len(as_data(lines)["labels"]) == len(lines)


@pytest.mark.parametrize("label", ["007", "\x1b[2J\r\n\x00\u202e", r'$\x$ "池"', "'); --"])
def test_a_label_stays_text(label):
    lines = [event(type="failure", call="a", label=label, detail=label)]
    assert as_data(lines)["labels"][0]["label"] == label
    assert as_data(lines, "--degraded")["degraded"][0]["label"] == label
    for options in ([], ["--degraded"]):
        text = run(lines, *options).stdout
        assert text.replace("\n", "").isprintable()
        assert (label if label.isprintable() else r"\x1b[2J\r\n\x00\u202e") in text


def test_a_label_that_is_not_unicode_loses_no_event():
    assert as_data([event(call="a", label="caf\udce9")])["labels"][0]["label"] == r"caf\udce9"


def test_the_plot_shows_each_outcome(tmp_path):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert run(CALLS, "--plot", tmp_path / "plot.svg").exit_code == 0
    picture = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert all(f">{name}<" in picture for name in ("failed", "cut", "fell back"))


def test_real_calls_are_told_apart_and_cost_what_was_billed(gemini, clock, tmp_path):
    log = JsonLines(tmp_path / "events.jsonl")
    guard = QuotaGuard(clock=clock, on_event=log)
    pro, flash, both = (
        QuotaAwareChatModel(models=models, guard=guard) for models in ([PRO], [FLASH], [PRO, FLASH])
    )
    gemini.retire(PRO)
    with guard.track(label="chain"):
        both.invoke("Hello")
    with guard.track(label="langchain"):
        pro.with_fallbacks([flash]).invoke("Hello")
    with guard.track(label="lost"), pytest.raises(QuotaError):
        pro.invoke("Hello")
    report = as_data([log.path.read_bytes()], "--degraded")
    assert [(call["label"], call["model"], *call["outcomes"]) for call in report["degraded"]] == [
        ("chain", FLASH, "fell_back"),
        ("langchain", PRO, "handed_over"),
        ("lost", PRO, "failed"),
    ]
    assert report["failed"] == 1
    assert report["cost"] == pytest.approx(gemini.bill) and gemini.bill > 0


def test_an_answer_that_is_of_no_use_is_listed_as_failed():
    assert outcomes([event(0, call="blocked", code="unusable")]) == [("blocked", "failed")]


def test_cost_is_shown_by_tenant_and_a_tenant_is_found_by_its_name(gemini, clock, tmp_path):
    log = JsonLines(tmp_path / "events.jsonl")
    guard = QuotaGuard(clock=clock, on_event=log)
    llm = QuotaAwareChatModel(models=[FLASH], guard=guard)
    for tenant in ("acme", "globex", "acme"):
        with guard.options(tenant=tenant):
            llm.invoke("Hello")
    llm.invoke("Hello")
    lines = [log.path.read_bytes()]
    acme, globex = as_data(lines)["tenants"]
    assert (acme["calls"], globex["calls"]) == (2, 1)
    assert acme["cost"] == pytest.approx(gemini.bill / 2)
    assert acme["tenant"] in run(lines).stdout and "acme" not in run(lines).stdout

    assert as_data(lines, "--tenant", "acme")["tenants"] == [acme | {"tenant": "acme"}]
    assert as_data(lines, "--tenant", globex["tenant"])["cost"] == globex["cost"]
    assert "no events of the tenant 'initech'" in run(lines, "--tenant", "initech").stderr


def test_budget_warnings_are_counted_and_are_no_calls():
    lines = [event(0, "budget", call="a", tenant="t"), event(1, call="a", tenant="t", cost=1)]
    (tenant,) = as_data(lines)["tenants"]
    assert (tenant["budget_warnings"], tenant["calls"], tenant["cost"]) == (1, 1, 1)
    assert "A budget passed 80% 1 time." in run(lines).stdout
