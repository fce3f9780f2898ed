"""The demo and each recipe, with no key."""

import re
import shutil
from collections import namedtuple
from importlib.util import find_spec

import pytest

from tests.names import FLASH, LITE, PRO

DemoRow = namedtuple("DemoRow", "answers refused cut p95")
DemoRows = namedtuple("DemoRows", "minute day brownout spend history chat batch")


@pytest.fixture(autouse=True)
def leaves_no_files(workdir):
    yield
    assert list(workdir.iterdir()) == []


def test_demo_sets_the_stock_models_beside_ours(run):
    output = run("demo")

    assert "This is a simulation" in output
    assert "every time below is\nvirtual" in output
    assert max(map(len, output.splitlines())) <= 100
    pattern = r"^  (\w+, \S+) +(\d+) of \d+ +(\d+) +(\d+) +(\d+) s"
    rows = {}
    for name, *figures in re.findall(pattern, output, re.M):
        rows.setdefault(name, []).append(DemoRow(*map(int, figures)))

    for framework in ("LangChain", "LlamaIndex"):
        ours, stock = (DemoRows(*rows[f"{framework}, {who}"]) for who in ("gemini-quota", "stock"))
        assert ours.minute.answers == 12 > stock.minute.answers
        assert (ours.day.answers, ours.day.refused) == (12, 1)
        assert ours.brownout.answers == 30
        assert ours.spend.answers > stock.spend.answers
        assert ours.history.answers > stock.history.answers
        assert ours.batch.answers == 50 > stock.batch.answers
        # Only the first minute's four are at risk.
        assert ours.chat.answers >= 16
        assert max(ours.day.p95, ours.brownout.p95, ours.chat.p95) <= 30
        assert [row for row in (*ours, *stock) if row.cut] == [ours.spend, ours.history]


def test_wrapped_chain_waits_then_falls_back_whatever_the_users_settings(run, workdir):
    store = f"sqlite:///{workdir}/own.db"
    output = run("wrap_chain", GEMINI_QUOTA_STORE=store, GOOGLE_GENAI_USE_VERTEXAI="true")

    answers = re.findall(r"\((\S+), waited (\d+) s\)", output)
    assert [model for model, _ in answers] == [PRO, PRO, PRO, FLASH, FLASH]
    assert int(answers[2][1]) >= 60
    assert "This is a simulation" in output
    assert "5 answered, 2 refused" in output


def test_built_query_engine_waits_then_falls_back(run):
    output = run("wrap_query_engine")

    answers = re.findall(r"\((\S+), waited (\d+) s\): Every 3\d days", output)
    assert [model for model, _ in answers] == [PRO, PRO, PRO, FLASH, FLASH]
    assert int(answers[2][1]) >= 60


def test_graph_finishes_every_branch_and_streams_its_waits(run):
    output = run("langgraph_fan_out")

    assert output.count("\nsummary: ") == 8
    assert output.count("\nwaiting: the model cannot take the request yet") == 3


def test_chat_keeps_its_room_beside_a_batch(run):
    output = run("chat_beside_batch")

    waits = [int(seconds) for seconds in re.findall(r"waited (\d+) s", output)]
    assert len(waits) == 10
    assert max(waits) <= 10
    assert "Batch: 50 summaries" in output
    # Chat has a deadline, so an unusually slow request may get a second one beside it.
    assert re.search("6[01] answered, 0 refused", output)


def test_budget_stops_calls_unsent_and_outlives_the_process(run, tmp_path):
    first, second = (run("daily_budget", "--dir", tmp_path / "kept") for _ in range(2))

    dollars = dict(re.findall(r"^(\w+): about \$(\S+)", first, re.M))
    assert list(dollars) == ["shop", "depot"]
    # Short of the budget, or over it, by one call at most.
    assert sum(map(float, dollars.values())) == pytest.approx(0.05, abs=0.015)
    assert "your own budget for the day is used up" in first
    assert "answered, 0 refused" in first
    assert "Simulator: 0 answered, 0 refused" in second


def test_flex_costs_half_and_its_refusals_go_to_the_standard_tier(run):
    flex, standard = re.findall(r"^(\w+): (\d+) answers, about \$(\S+)", run("flex_tier"), re.M)

    assert (flex[:2], standard[:2]) == (("flex", "15"), ("standard", "5"))
    assert float(flex[2]) == pytest.approx(float(standard[2]) / 2, abs=0.0001)


def assert_agent_finishes_on_flash_and_runs_its_tool_once(output):
    assert output.count("track_parcel(1042) ran") == 1
    assert f"using {FLASH} instead.\nYour parcel is on the van and should arrive by noon." in output


def test_langchain_agent_finishes_on_flash_and_runs_its_tool_once(run):
    assert_agent_finishes_on_flash_and_runs_its_tool_once(run("streaming_agent"))


@pytest.mark.skipif(not find_spec("google.adk"), reason="needs google-adk")
def test_adk_agent_finishes_on_flash_and_runs_its_tool_once(run):
    assert_agent_finishes_on_flash_and_runs_its_tool_once(run("adk_agent", quiet=False))


def assert_rag_keeps_the_best_pages(output):
    answers = re.findall(r"Every (\d+) days. \(from (\d+) pages", output)
    days, pages = zip(*answers, strict=True)
    assert days == ("37", "72", "69", "88")
    assert int(pages[-1]) < int(pages[0]) == int(pages[1]) == 30
    assert "input tokens from" not in output
    assert "the rate limit (100 requests a minute)" in output


def test_langchain_rag_indexes_under_a_limit_and_drops_the_worst_pages(run):
    assert_rag_keeps_the_best_pages(run("rag_langchain"))


def test_llamaindex_rag_indexes_under_a_limit_and_drops_the_worst_pages(run):
    assert_rag_keeps_the_best_pages(run("rag_llamaindex"))


def test_free_tier_uses_up_flash_then_lite_and_never_pro(run):
    output = run("free_tier")

    assert re.findall(r"squared\? (\S+):", output) == [FLASH] * 5 + [LITE] * 3
    assert PRO not in output
    assert "Try again on" in output


def test_web_client_hears_of_a_wait_and_is_never_kept_past_the_deadline(run):
    output = run("web_endpoint")

    _, over_budget, waited, moved, refused = output.split("squared? ")[1:]
    assert re.match(r"429 Retry-After: \d+\n.*budget is used up", over_budget)
    assert re.match(r'200 \n.*data: {"waiting": \d}\n.*data: {"text"', waited)
    assert "".join(re.findall(r'"text": "(.*)"', waited)) == "Four."
    # A guard with no deadline would have sat out these 50 s.
    assert "".join(re.findall(r'"text": "(.*)"', moved)) == "Nine."
    assert '"waiting"' not in moved
    assert 1 <= int(re.match(r"429 Retry-After: (\d+)", refused)[1]) <= 55


def test_batch_waits_for_the_daily_reset_and_loses_nothing(run):
    output = run("resumable_batch", quiet=False)

    assert "the daily quota (250 requests) is used up" in output
    assert "300 labelled in labels.jsonl, 0 left" in output
    assert "Simulator: 300 answered" in output


def test_ingestion_outlasts_a_days_quota_and_buys_only_new_pages(run):
    output = run("resumable_ingestion")

    assert "the daily quota (20 requests) is used up" in output
    passes = re.findall(r"(\d+) pages ingested, (\d+) answers bought", output)
    assert passes == [("30", "30"), ("32", "2")]


def test_each_shrink_setting_gives_up_something_else(run):
    output = run("tune_shrink")

    default, history, hard, waiting = output.split("8 answered")[1:]
    sent = [int(re.search(r"input_tokens: \d+ -> (\d+)", t)[1]) for t in (history, hard)]
    assert sent[0] > sent[1]
    assert output.count("P8? Every 38 days.") == 4
    assert "thinking: default -> low" in default
    assert "input_tokens" not in default
    assert "thinking:" not in hard
    assert "->" not in waiting


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_late_worker_learns_of_the_spent_model_from_redis(run):
    output = run("redis_workers")

    assert f"Redis says: {PRO} is closed" in output
    assert f"late worker: 0 refused, 4 by {FLASH}" in output
    assert "12 answered" in output


def test_fallback_goes_through_three_pools_then_the_other_vendor(run):
    sources = re.findall(r"^\d\. ([\w ]+):", run("fall_back_elsewhere"), re.M)

    assert sources[::2] == sources[1::2]
    assert len(set(sources)) == 4
    assert (sources[0], sources[-1]) == ("pool main", "other vendor")


def test_cache_outlives_the_process_and_keeps_a_fallbacks_answer_apart(run, tmp_path):
    first, second = (run("answer_cache", "--dir", tmp_path / "kept") for _ in range(2))

    assert re.findall(r"brief\? (.+)", first) == [
        *(f"asked {FLASH}", f"asked {LITE}"),
        *(f"cached from {FLASH}", f"cached from {LITE}"),
        *(f"cached from {FLASH}", f"asked {FLASH}"),
    ]
    assert second.count(f"cached from {FLASH}") == 6
    assert "Simulator: 0 answered" in second


def test_hundred_items_take_six_cheap_requests_and_one_strong(run):
    output = run("many_per_prompt")

    sent = re.findall(r"Sent (\d+) to (\S+),", output)
    assert sent == [("20", LITE)] * 5 + [("1", LITE), ("20", PRO)]
    assert "Labelled 100 of 100" in output
    assert "7 answered, 0 refused" in output


def test_example_tests_pass(run):
    assert run("test_your_app").count("passed: test_") == 3


def test_openai_client_waits_once_and_gives_up_on_the_day(run):
    output = run("openai_client")

    assert output.count("Waiting ") == 1
    assert "Gave up: daily_quota" in output
    assert "3 answered, 2 refused" in output


def test_csv_file_as_a_spreadsheet_saves_it_is_labelled_once(run, tmp_path):
    table = 'Reviews\r\nid;Text\r\n1;"It broke; twice."\r\n;\r\n2;=1+1 works\r\n3\r\n'
    (tmp_path / "reviews.csv").write_bytes(table.encode("utf-8-sig"))

    assert "2 answered" in run("csv_to_csv", "--dir", tmp_path, quiet=False)
    assert (tmp_path / "labelled.csv").read_text("utf-8-sig").splitlines() == [
        "id,Text,label,error",
        "1,It broke; twice.,negative,",
        "2,'=1+1 works,positive,",
        "3,,,The row has no text.",
    ]
    assert "0 answered" in run("csv_to_csv", "--dir", tmp_path, quiet=False)
