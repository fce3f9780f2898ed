"""`--live`, with the user's key and base URL pointing at a simulator that the test can inspect."""

import json
import signal
import threading

import pytest

from gemini_quota.testing import Failure, FakeGemini, Quota, Reply
from tests.names import EMBEDDING, FLASH, PRO, long_prompt


@pytest.fixture
def gemini(clean_environment):
    """On real time, as the recipe is."""
    with FakeGemini() as gemini:
        yield gemini


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_documents(workdir, texts):
    lines = [json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts)]
    (workdir / "documents.jsonl").write_text("".join(lines))


def test_without_a_key_it_says_what_to_set(start):
    process = start("wrap_chain", "--live")
    output, errors = process.communicate()

    assert (process.returncode, output) == (1, "")
    assert errors.startswith("--live needs a key. Set GOOGLE_API_KEY")


def test_without_a_redis_url_it_says_what_to_set(start, gemini):
    process = start("redis_workers", "--live", REDIS_URL="")

    assert "Set REDIS_URL" in process.communicate()[1]
    assert (process.returncode, gemini.requests) == (1, [])


@pytest.mark.parametrize(
    ("name", "first_model"),
    [
        # One of each harness, and the recipes that do something else when live.
        ("wrap_chain", PRO),
        ("flex_tier", FLASH),
        ("fall_back_elsewhere", FLASH),
        ("test_your_app", FLASH),
    ],
)
def test_recipe_uses_the_users_key(run, gemini, name, first_model):
    output = run(name, "--live", BACKUP_API_KEY="", VERTEX_PROJECT="", OTHER_MODEL="")

    assert gemini.answered[0].model == first_model
    assert {request.key for request in gemini.requests} == {gemini.api_key}
    assert "simulation" not in output


def test_agent_says_when_its_stream_breaks_off(run, gemini):
    gemini.script(Reply("Your parcel is", then=Failure("overloaded")))

    output = run("streaming_agent", "--live")

    assert output.startswith("Your parcel is")
    assert "\n[The answer broke off.]" in output


@pytest.mark.parametrize("name", ["rag_langchain", "rag_llamaindex"])
def test_indexing_stopped_during_a_spent_day_embeds_no_page_twice(start, run, gemini, name):
    gemini.quotas[EMBEDDING] = Quota(rpd=100)
    process = start(name, "--live")
    assert any("the daily quota" in line for line in process.stdout)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]
    assert gemini.answered

    gemini.quotas.clear()
    assert "Indexed 120 pages" in run(name, "--live")

    embedded = [text for r in gemini.answered if r.model == EMBEDDING for text in r.texts]
    pages = [text for text in embedded if "Pump P" in text]
    assert len(pages) == len(set(pages)) == 120


def test_killed_batch_resumes_without_repeating_finished_work(start, run, gemini, workdir):
    write_documents(workdir, [f"Document {n}." for n in range(120)])
    midway, killed = threading.Event(), threading.Event()

    def stall_midway(request):
        if len(gemini.requests) > 60:
            midway.set()
            return Reply(hold=killed)
        return None

    gemini.reply = stall_midway
    process = start("resumable_batch", "--live")
    while not midway.wait(0.05):
        assert process.poll() is None, process.stderr.read()
    process.kill()
    process.wait()
    killed.set()
    gemini.reply = None

    output = run("resumable_batch", "--live", quiet=False)

    assert "120 labelled in labels.jsonl, 0 left" in output
    assert [line["id"] for line in read_lines(workdir / "labels.jsonl")] == list(range(120))
    assert len(gemini.requests) <= 120 + 8  # Only the requests in flight are sent again.


def test_batch_sends_documents_whole_under_pressure_and_records_failures(run, gemini, workdir):
    long = long_prompt()
    write_documents(workdir, [long, "Unacceptable."])
    refusals = [Failure("spend_rate")]

    def reply(request):
        if "Unacceptable." in request.text:
            return Failure("bad_request")
        return refusals.pop() if refusals else "neutral"

    gemini.reply = reply
    output = run("resumable_batch", "--live", quiet=False)

    assert "spending faster than its tier allows" in output
    assert [long in request.text for request in gemini.answered] == [True]
    label, failure = read_lines(workdir / "labels.jsonl")
    assert label == {"id": 0, "label": "neutral"}
    assert failure["id"] == 1
    assert "400" in failure["error"]
