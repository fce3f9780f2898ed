"""The demo and each recipe, with no key."""

import re
import shutil

import pytest

from tests.names import FLASH, LITE, PRO


@pytest.fixture(autouse=True)
def leaves_no_files(workdir):
    yield
    assert list(workdir.iterdir()) == []


def test_demo_sets_the_stock_models_beside_ours(run):
    output = run("demo")

    assert "This is a simulation" in output
    assert max(map(len, output.splitlines())) <= 100
    sections = re.split(r"^A (?:minute limit|daily quota|spend limit):", output, flags=re.M)[1:]
    for section, decision in zip(sections, ["wait", "fallback", "shrink"], strict=True):
        answers = dict(re.findall(r"^  (\w+, \S+) +(\d+) of 12", section, re.M))
        assert answers["LangChain, gemini-quota"] == answers["LlamaIndex, gemini-quota"] == "12"
        assert int(answers["LangChain, stock"]) < 12
        assert int(answers["LlamaIndex, stock"]) < 12
        assert section.count(f"\n    {decision} ") == 2
    assert re.search(r"with_fallbacks +12 of 12", sections[1])


def test_wrapped_chain_waits_then_falls_back_whatever_the_users_settings(run, workdir):
    store = f"sqlite:///{workdir}/own.db"
    output = run("wrap_chain", GEMINI_QUOTA_STORE=store, GOOGLE_GENAI_USE_VERTEXAI="true")

    answers = re.findall(r"\((\S+), waited (\d+) s\)", output)
    assert [model for model, _ in answers] == [PRO, PRO, PRO, FLASH, FLASH]
    assert int(answers[2][1]) >= 60
    assert "This is a simulation" in output
    assert "5 answered, 2 refused" in output


def test_agent_finishes_on_flash_and_runs_its_tool_once(run):
    output = run("streaming_agent")

    assert output.count("track_parcel(1042) ran") == 1
    assert f"using {FLASH} instead.\nYour parcel is on the van and should arrive by noon." in output


def assert_rag_keeps_the_best_pages(output):
    sources = re.findall(r"from (\d+) pages, best first: Pump (P\d+)", output)
    assert [pump for _, pump in sources] == ["P7", "P42", "P99", "P118"]
    assert int(sources[-1][0]) < int(sources[0][0]) == 30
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


def test_web_workers_share_refusals_and_answer_429_with_retry_after(run):
    output = run("web_endpoint", quiet=False)

    workers, statuses, contents = zip(
        *re.findall(r"worker (\d+): (\d+) in \S+ s, (.+)", output), strict=True
    )
    assert len(set(workers)) == 2
    assert statuses == ("200",) * 6 + ("429",) * 4
    assert contents[:6] == (FLASH,) * 3 + (LITE,) * 3
    assert all(1 <= int(text.removeprefix("Retry-After: ")) <= 70 for text in contents[6:])
    assert "6 answered, 2 refused" in output


@pytest.mark.timeout(900)
def test_batch_keeps_a_spent_days_failures_for_the_next_pass(run):
    output = run("resumable_batch", quiet=False)

    assert "1,950 labelled in labels.jsonl, 50 left in failures.jsonl" in output
    assert "50 labelled in labels.jsonl, 0 left" in output
    assert "Simulator: 2,000 answered" in output


def test_each_shrink_setting_gives_up_something_else(run):
    output = run("tune_shrink")

    default, extraction, hard, waiting = output.split("12 answered")[1:]
    sent = [int(re.search(r"input_tokens: \d+ -> (\d+)", t)[1]) for t in (default, extraction)]
    assert sent[0] < sent[1]
    assert "thinking: default -> low" in default
    assert "input_tokens" in hard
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


def test_cached_answers_outlive_the_process(run, tmp_path):
    first, second = (run("answer_cache", "--dir", tmp_path / "kept") for _ in range(2))

    assert first.count("from the cache") == 4
    assert "2 answered, 0 refused" in first
    assert second.count(f"(from the cache) A simulated answer from {FLASH}") == 6
    assert "0 answered" in second


def test_hundred_items_take_five_requests_and_one_for_the_skipped_item(run):
    output = run("many_per_prompt")

    assert re.findall(r"Sent (\d+)", output) == ["20"] * 5 + ["1"]
    assert "Labelled 100 of 100" in output
    assert "6 answered, 0 refused" in output


def test_only_doubtful_cases_reach_the_strong_model(run):
    output = run("cheap_first")

    assert output.count("(cheap model)") == 12
    assert output.count("(strong model)") == 2
    assert output.count("unchecked: daily_quota") == 1


def test_example_tests_pass(run):
    assert run("test_your_app").count("passed: test_") == 3
