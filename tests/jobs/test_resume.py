import asyncio
import inspect
import random
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
from google import genai
from langchain_core.messages import HumanMessage, ToolMessage

from gemini_quota import QuotaError
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareEmbeddings
from tests.batch.rows import when_submitted
from tests.frameworks import HAS_LLAMAINDEX, Genai, weather
from tests.jobs import released
from tests.names import EMBEDDING, FLASH, LITE, PRO

PATHS = ["invoke", "batch", "stream", "structured", "tools"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new" / "job.db"


@pytest.fixture
def numbered(gemini):
    """Makes every answer differ from all others."""
    gemini.reply = lambda request: f"Answer {len(gemini.requests)}"


def test_every_way_of_calling_is_replayed(framework, gemini, guard, file):
    app = framework(guard, [FLASH])

    def run():
        results = (getattr(app, a + path)(f"My {a}{path}") for path in PATHS for a in ("", "a"))
        with guard.job(resume=file) as job:
            return [asyncio.run(r) if inspect.iscoroutine(r) else r for r in results], job

    (first, earlier), (second, job) = run(), run()
    assert first == second
    assert len(gemini.requests) == earlier.done == job.done == 10
    assert job.cost == earlier.cost == pytest.approx(gemini.bill)


async def test_a_sync_call_is_replayed_inside_an_event_loop(framework, gemini, guard, file):
    app = framework(guard, [FLASH])
    for _ in range(2):
        with guard.job(resume=file):
            report = app.ask()
            app.stream("Hello")
    assert (len(gemini.requests), report["attempts"], report["cost"]) == (2, 0, 0)


def test_equal_prompts_are_separate_samples_in_any_order(app, gemini, guard, file, numbered):
    prompts = [*"aaabc"]
    with guard.job(resume=file):
        first = sorted((prompt, app.invoke(prompt)) for prompt in prompts)
    random.Random(1).shuffle(prompts)
    with guard.job(resume=file):
        assert sorted((prompt, app.invoke(prompt)) for prompt in prompts) == first
        assert app.invoke("a") == "Answer 6"
    assert len(set(first)) == 5


@pytest.mark.parametrize("path", ["invoke", "stream"])
def test_an_answer_goes_only_to_the_tenant_it_was_bought_for(
    framework, guard, file, numbered, path
):
    app = framework(guard, [FLASH])

    def run(*tenants):
        with guard.job(resume=file):
            return [answer(tenant).removeprefix("Answer ") for tenant in tenants]

    def answer(tenant):
        with guard.options(tenant=tenant):
            return getattr(app, path)("Hello")

    assert run("acme") == ["1"]
    assert run("bolt", None) == ["2", "3"]
    assert run("bolt", "acme", "core", "acme") == ["2", "1", "3", "4"]
    assert b"acme" not in file.read_bytes()


def test_vectors_and_a_runs_metadata_have_a_tenant_too(gemini, guard, file):
    llm, embed = QuotaAwareChatModel(model=FLASH, guard=guard), embedder("langchain", guard)
    for tenant, requests in ("acme", 2), ("bolt", 4), ("acme", 4):
        with guard.job(resume=file):
            llm.invoke("Hello", {"metadata": {"quota_tenant": tenant}})
            with guard.options(tenant=tenant):
                embed(["a", "b"])
        assert len(gemini.requests) == requests


def test_only_a_changed_prompt_model_or_setting_is_asked_afresh(gemini, guard, file):
    def asks(prompt="Hello", models=(FLASH,), **settings):
        before = len(gemini.requests)
        with guard.job(resume=file):
            QuotaAwareChatModel(models=models, guard=guard, **settings).invoke(prompt)
        return len(gemini.requests) > before

    assert [asks(), asks("Hello!"), asks(models=[PRO]), asks(temperature=0.1)] == [True] * 4
    same = asks(timeout=99), asks(models=[FLASH, LITE]), asks(models=[f"{FLASH}@flex"])
    assert same == (False,) * 3


@pytest.mark.parametrize("path", ["invoke", "stream"])
def test_a_fallbacks_answer_is_replayed_while_it_is_in_the_chain(
    framework, gemini, guard, file, path
):
    gemini.script(Failure("daily_quota"), "From Flash", "From Lite")
    for models in [PRO, FLASH], [PRO, LITE, FLASH]:
        with guard.job(resume=file), guard.track() as events:
            assert getattr(framework(guard, models), path)("Hello") == "From Flash"
        assert events[-1].model == FLASH
    with guard.job(resume=file):
        assert getattr(framework(guard, [PRO, LITE]), path)("Hello") == "From Lite"


def test_an_agents_later_turns_are_replayed(gemini, guard, file):
    llm = QuotaAwareChatModel(model=FLASH, guard=guard).bind_tools([weather])
    gemini.script(Reply(tool_calls=[("weather", {"city": "Oslo"})]), "Fine.")
    for _ in range(2):
        with guard.job(resume=file):
            call = llm.invoke(question := [HumanMessage("Weather?")])
            result = ToolMessage("fine", tool_call_id=call.tool_calls[0]["id"])
            assert llm.invoke([*question, call, result]).text == "Fine."
    assert len(gemini.requests) == 2


def test_what_is_not_a_whole_answer_is_not_kept(app, gemini, guard, file):
    gemini.script(Reply("Half of it", then=Failure("overloaded")))
    gemini.reply = lambda _: ""
    with guard.job(resume=file):
        with pytest.raises(QuotaError):
            app.stream("Hello")
        assert not app.invoke("Hello")
    gemini.script("Whole", "Something")
    with guard.job(resume=file):
        assert (app.stream("Hello"), app.invoke("Hello")) == ("Whole", "Something")


def embedder(kind, guard):
    if kind == "langchain":
        return QuotaAwareEmbeddings(model=EMBEDDING, guard=guard).embed_documents
    if kind == "llamaindex":
        from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding

        model = QuotaAwareEmbedding(EMBEDDING, guard=guard)
        return lambda texts: asyncio.run(model.aget_text_embedding_batch(texts))
    client = quota_aware(genai.Client(), guard=guard)

    def embed(texts):
        contents = [{"parts": [{"text": text}]} for text in texts]
        reply = client.models.embed_content(model=EMBEDDING, contents=contents)
        return [embedding.values for embedding in reply.embeddings]

    return embed


@pytest.mark.parametrize("kind", ["langchain", "genai", *["llamaindex"] * HAS_LLAMAINDEX])
def test_vectors_are_replayed_text_by_text(kind, gemini, guard, file):
    embed = embedder(kind, guard)
    with guard.job(resume=file):
        a, b, c = embed(["a", "b", "c"])
    with guard.job(resume=file) as job:
        vectors = embed(["c", "x", "y", "a", "b"])
    assert (vectors[0], *vectors[3:], job.done) == (c, a, b, 5)
    assert [list(request.texts) for request in gemini.requests] == [["a", "b", "c"], ["x", "y"]]


def test_max_cost_counts_all_runs_and_lets_replays_through(app, gemini, guard, file):
    counts = []
    for _ in range(3):
        with guard.job(resume=file, max_cost=0.05) as job, pytest.raises(QuotaError):
            for number in range(60):
                app.ask(f"Row {number}")
        counts.append(job.done)
    assert counts == [len(gemini.requests)] * 3
    assert gemini.bill <= 0.055


def test_a_trial_forecasts_the_cost_of_all_rows(app, gemini, guard, file):
    for _ in range(2):
        with guard.job(resume=file, calls=200) as job:
            app.ask_all(["Hello"] * 4, callers=2)
        assert job.forecast.cost == pytest.approx(50 * gemini.bill)
    assert job.forecast.finishes_at is None


def test_the_file_is_private_and_holds_no_prompt_or_key(app, gemini, guard, file, numbered):
    with guard.job(resume=file):
        app.ask("My secret")
        assert {stat.S_IMODE(each.stat().st_mode) for each in file.parent.iterdir()} == {0o600}
    assert list(file.parent.iterdir()) == [file]
    data = file.read_bytes()
    assert b"Answer 1" in data
    assert b"My secret" not in data
    assert gemini.api_key.encode() not in data


def altered(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda file: file.write_text("id,label\n"), "not a job's file"),
        (lambda file: altered(file, "PRAGMA application_id = 0"), "not a job's file"),
        (lambda file: altered(file, "PRAGMA user_version = 2"), "has format 2"),
        (lambda file: file.write_bytes(file.read_bytes()[:5_000]), "is damaged"),
        (lambda file: file.write_bytes(file.read_bytes().replace(b"wer 1", b"wer 7")), "damaged"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_left(app, guard, file, numbered, spoil, problem):
    with guard.job(resume=file):
        app.ask()
    spoil(file)
    before = file.read_bytes()
    with pytest.raises(ValueError, match=problem), guard.job(resume=file):
        pass
    assert (file.read_bytes(), list(file.parent.iterdir())) == (before, [file])


def test_one_run_at_a_time_uses_a_file(guard, file):
    with guard.job(resume=file), pytest.raises(ValueError, match="in use"), guard.job(resume=file):
        pass


async def test_an_answer_that_arrives_after_the_block_is_kept(gemini, guard, file):
    app = Genai(guard, [FLASH])
    with guard.job(resume=file):
        task = asyncio.create_task(app.ainvoke("Hello"))
    await task
    with guard.job(resume=file):
        await app.ainvoke("Hello")
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("path", ["invoke", "stream"])
def test_a_long_answer_is_replayed_in_all_its_parts(app, gemini, guard, file, path):
    gemini.script(Reply("One, ", finish_reason="CONTINUATION"), "two.")
    for _ in range(2):
        with guard.job(resume=file) as job:
            assert getattr(app, path)("Hello") == "One, two."
        assert (len(gemini.requests), job.done) == (2, 1)


def test_answers_of_the_batch_tier_are_replayed(gemini, guard, file, numbered):
    llm = QuotaAwareChatModel(model=f"{FLASH}@batch", guard=guard)
    runs = []
    for _ in range(2):
        with guard.job(resume=file) as job:
            runs.append(sorted(answer.text for answer in llm.batch([*"aab"])))
        assert (job.done, job.cost) == (3, pytest.approx(gemini.bill))
    assert (runs[0], len(gemini.batch.jobs)) == (runs[1], 1)


async def test_max_cost_counts_the_batch_rows_that_it_collects(gemini, guard, clock, file):
    gemini.batch.seconds = 20
    llm = QuotaAwareChatModel(model=f"{FLASH}@batch", guard=guard, max_output_tokens=100)
    rows, cap = [f"Row {number}" for number in range(30)], 0.0025
    with guard.job(resume=file, max_cost=cap):
        stopped = await when_submitted(clock, gemini, llm.abatch(rows[:10]))
        stopped.cancel()
        await asyncio.wait([stopped])
    with guard.job(resume=file, max_cost=cap):
        await llm.abatch(rows[:10])
        await llm.abatch(rows[10:], return_exceptions=True)
    assert cap / 2 < gemini.bill <= cap + gemini.answered[-1].cost


def test_interactions_are_asked_afresh_with_a_warning(gemini, guard, file, caplog):
    client = quota_aware(genai.Client(), guard=guard)
    for _ in range(2):
        with guard.job(resume=file) as job:
            client.interactions.create(model=FLASH, input="Hello")
    assert (len(gemini.requests), job.cost) == (2, pytest.approx(gemini.bill))
    assert "does not keep or replay" in caplog.text


def test_a_full_disk_loses_no_answer_and_stops_further_calls(app, gemini, guard, file):
    gemini.script("word " * 5_000)
    with guard.job(resume=file) as job:
        job._tally.file._database.execute("PRAGMA max_page_count = 1")
        assert app.invoke("Hello").startswith("word")
        with pytest.raises(OSError, match="cannot be written"):
            app.ask()
    assert len(gemini.requests) == 1


def test_a_file_that_version_0_2_wrote_is_replayed(gemini, guard, tmp_path):
    path = shutil.copy(Path(__file__).with_name("release-0.2.db"), tmp_path)
    long = "One, two."
    with guard.job(resume=path):
        assert released.answers(guard) == (
            2,
            ["Plain.", long, long, "LangChain.", "LlamaIndex.", long],
        )
    assert not gemini.requests
