"""The Batch and file routes, through the SDK's own `batches` and `files`."""

import io
import json

import pytest
from google import genai
from google.genai import errors

from gemini_quota.testing import Failure, Quota

FLASH = "gemini-flash-latest"

pytestmark = pytest.mark.filterwarnings("ignore:.*is experimental")


@pytest.fixture
def client(gemini):
    gemini.reply = lambda request: request.text.upper()
    return genai.Client(http_options={"api_version": "v1beta"})


def create(client, *texts, **config):
    rows = [{"contents": text, "metadata": {"key": text}} for text in texts]
    return client.batches.create(model=FLASH, src=rows, config=config)


def upload(client, *texts):
    rows = ({"key": text, "request": {"contents": [{"parts": [{"text": text}]}]}} for text in texts)
    content = io.BytesIO("\n".join(map(json.dumps, rows)).encode())
    return client.files.upload(file=content, config={"mime_type": "jsonl"})


def finished(client, clock, job):
    clock.advance(600)
    return client.batches.get(name=job.name)


def test_an_inline_job_takes_minutes_and_answers_out_of_order(client, clock):
    job = create(client, "a", "b", display_name="mine")
    assert (job.display_name, job.state, job.dest) == ("mine", "JOB_STATE_RUNNING", None)

    rows = finished(client, clock, job).dest.inlined_responses
    assert [(row.metadata["key"], row.response.text) for row in rows] == [("b", "B"), ("a", "A")]


def test_rows_cost_half_and_use_no_standard_limit(client, gemini):
    gemini.quotas[FLASH] = Quota(rpm=1)
    create(client, "a", "a", "a")
    client.models.generate_content(model=FLASH, contents="a")

    *rows, standard = gemini.answered
    assert [row.served_tier for row in rows] == ["batch"] * 3
    assert gemini.bill == pytest.approx(2.5 * standard.cost)


def test_a_file_job_gives_a_file_that_can_be_downloaded_but_not_looked_up(client, gemini, clock):
    gemini.script(Failure("overloaded"))
    file = upload(client, "a", "b")
    job = finished(client, clock, client.batches.create(model=FLASH, src=file.name))

    b, a = map(json.loads, client.files.download(file=job.dest.file_name).splitlines())
    assert (a["key"], a["error"]["code"]) == ("a", 14)
    assert (b["key"], b["response"]["usageMetadata"]["serviceTier"]) == ("b", "standard")
    with pytest.raises(errors.ClientError, match="40 characters"):
        client.files.get(name=job.dest.file_name)
    assert gemini.batch.files == [each.name for each in client.files.list()] == [file.name]
    client.files.delete(name=file.name)
    assert not gemini.batch.files


def test_inline_embeddings_come_back_without_keys(client, clock):
    source = {"inlined_requests": {"contents": ["a", "b"], "config": {"output_dimensionality": 4}}}
    job = client.batches.create_embeddings(model="gemini-embedding-001", src=source)

    rows = finished(client, clock, job).dest.inlined_embed_content_responses
    assert [len(row.response.embedding.values) for row in rows] == [4, 4]


def test_a_creation_whose_reply_is_lost_still_makes_a_job(client, gemini):
    gemini.batch.fail("created", Failure("overloaded"))
    with pytest.raises(errors.ServerError):
        create(client, "a", display_name="lost")
    create(client, "a", display_name="again")

    listed = client.batches.list(config={"page_size": 1})
    assert [job.display_name for job in listed] == ["again", "lost"]
    assert len(gemini.answered) == 2


def test_a_full_queue_is_a_bare_429_until_a_job_ends(client, gemini, clock):
    gemini.batch.enqueued_tokens = 150
    job = create(client, "word " * 80)
    with pytest.raises(errors.ClientError, match="Resource has been exhausted"):
        create(client, "word " * 80)

    finished(client, clock, job)
    assert create(client, "word " * 80).name


def test_cancelling_stops_a_job_and_deleting_does_not(client, gemini, clock):
    cancelled, deleted = create(client, "a"), create(client, "b")
    client.batches.cancel(name=cancelled.name)
    client.batches.delete(name=deleted.name)

    assert finished(client, clock, cancelled).state == "JOB_STATE_CANCELLED"
    assert [job.name for job in client.batches.list()] == [cancelled.name]
    assert [row.text for row in gemini.answered] == ["b"]


def test_a_cancelled_job_can_report_success_with_an_error_in_every_row(client, gemini, clock):
    job = create(client, "a", "b")
    gemini.batch.jobs[0].cancel(reports_success=True)

    job = finished(client, clock, job)
    assert job.state == "JOB_STATE_SUCCEEDED"
    assert [row.error.code for row in job.dest.inlined_responses] == [1, 1]


def test_a_job_expires_after_two_days_without_results_or_a_bill(client, gemini, clock):
    gemini.batch.seconds = 72 * 3600
    job = create(client, "a")
    clock.advance(48 * 3600)

    job = client.batches.get(name=job.name)
    assert (job.state, job.dest, gemini.bill) == ("JOB_STATE_EXPIRED", None, 0)


def test_only_a_paid_key_on_v1beta_creates_jobs_and_sees_only_its_own(client, gemini):
    job = create(client, "a")
    other = genai.Client(api_key="other", http_options={"api_version": "v1beta"})
    with pytest.raises(errors.ClientError, match="404"):
        other.batches.get(name=job.name)
    with pytest.raises(errors.ClientError, match="404"):
        create(genai.Client(http_options={"api_version": "v1"}), "a")
    gemini.batch.paid = False
    with pytest.raises(errors.ClientError, match="FAILED_PRECONDITION"):
        create(client, "a")
