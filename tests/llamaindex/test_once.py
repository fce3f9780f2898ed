"""Whatever the guard repeats, the user's tools run once and each file is uploaded once."""

import pytest
from google.genai.errors import ClientError
from google.genai.types import GenerateContentConfig
from llama_index.core.llms import ChatMessage, DocumentBlock
from llama_index.core.prompts import ChatPromptTemplate
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import PROMPT, City, call, collect, forms, stock, user, vertex
from tests.names import FLASH, PRO

LETTER = ChatMessage(blocks=[DocumentBlock(data=b"Dear all,", document_mimetype="text/plain")])


@pytest.mark.parametrize("method", forms("chat"))
@pytest.mark.parametrize("trouble", [None, "overloaded", "daily_quota"])
async def test_each_automatic_tool_call_runs_once(gemini, guard, tmp_path, method, trouble):
    sent = []

    def send_mail(to: str) -> str:
        """Send a mail."""
        sent.append(to)
        return "Sent."

    a, b, c = (Reply(tool_calls=[("send_mail", {"to": to})]) for to in "abc")
    gemini.script(a, b, *([Failure(trouble)] if trouble else []), c, "Done.")
    config = GenerateContentConfig(tools=[send_mail])
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, generation_config=config)
    with guard.job(resume=tmp_path / "job.db"):
        *_, last = await collect(call(llm, method))
    report = last.additional_kwargs["gemini_quota"]
    assert (sent, last.message.content) == (["a", "b", "c"], "Done.")
    assert (report["attempts"], report["cost"]) == (
        len(gemini.requests),
        pytest.approx(gemini.bill),
    )


@pytest.fixture
def uploads(gemini, monkeypatch):
    """The key with which each upload was begun."""
    files, keys = gemini.batch._files, []
    begin = files.begin_upload
    monkeypatch.setattr(files, "begin_upload", lambda each: keys.append(each.key) or begin(each))
    yield keys
    assert not files.uploaded


@pytest.mark.parametrize("method", forms("chat"))
async def test_a_file_is_uploaded_once_through_retries_and_a_fallback(
    gemini, guard, uploads, tmp_path, method
):
    gemini.script(Failure("overloaded"), Failure("daily_quota"))
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, file_mode="fileapi")
    with guard.job(resume=tmp_path / "job.db"):
        await collect(getattr(llm, method)([LETTER]))
    assert (len(uploads), gemini.answered[-1].model) == (1, FLASH)


@pytest.mark.parametrize("method", forms("chat"))
async def test_a_fallback_in_another_project_gets_one_upload_of_its_own(
    gemini, guard, uploads, method
):
    gemini.script(Failure("daily_quota"), Failure("overloaded"))
    models = [stock(PRO, api_key=key, file_mode="fileapi") for key in ("one", "two")]
    await collect(getattr(QuotaAwareLLM(models=models, guard=guard), method)([LETTER]))
    assert (uploads, gemini.answered[-1].key) == (["one", "two"], "two")


@pytest.mark.parametrize("method", forms("chat"))
async def test_an_upload_that_is_refused_is_tried_again(gemini, guard, method):
    gemini.batch.fail("upload", Failure("overloaded"), Failure("rate_limit", retry_after=5))
    llm = QuotaAwareLLM(PRO, guard=guard, file_mode="fileapi")
    *_, last = await collect(getattr(llm, method)([LETTER]))
    assert (len(gemini.answered), last.additional_kwargs["gemini_quota"]["attempts"]) == (1, 3)


def test_the_deadline_covers_an_upload(gemini):
    gemini.batch.fail("upload", Failure("rate_limit", retry_after=20))
    llm = QuotaAwareLLM(PRO, guard=QuotaGuard(deadline=5), file_mode="fileapi")
    with pytest.raises(QuotaError, match="deadline"):
        llm.chat([LETTER])


def test_a_project_that_refuses_an_upload_is_passed_over_and_gets_no_more(gemini, guard, uploads):
    gemini.batch.fail("upload", Failure("billing"))
    models = [stock(PRO, api_key=key, file_mode="fileapi") for key in ("one", "two")]
    llm = QuotaAwareLLM(models=models, guard=guard)
    for _ in range(2):
        llm.chat([LETTER])
    assert uploads == [each.key for each in gemini.answered] == ["two", "two"]


def test_each_model_gets_the_users_file_in_its_own_mode(gemini, guard, uploads):
    gemini.script(Failure("daily_quota"))
    models = [stock(PRO, file_mode="fileapi"), stock(FLASH, file_mode="inline")]
    logo = DocumentBlock(data=b"A logo.", document_mimetype="text/plain")
    system = ChatMessage(role="system", blocks=[logo])
    QuotaAwareLLM(models=models, guard=guard).chat([system, LETTER])
    [part] = gemini.answered[-1].body["contents"][0]["parts"]
    assert part == {"inlineData": {"data": "RGVhciBhbGws", "mimeType": "text/plain"}}


def test_an_upload_has_the_requests_timeout(gemini, guard):
    QuotaAwareLLM(PRO, guard=guard, file_mode="fileapi").chat([LETTER])
    assert gemini.requests[0].headers["x-server-timeout"] == "300"


def test_a_fallback_that_takes_no_uploads_is_skipped(gemini, guard):
    gemini.script(Failure("daily_quota"))
    models = [stock(PRO, file_mode="fileapi"), stock(PRO, file_mode="fileapi", **vertex())]
    QuotaAwareLLM(models=[*models, stock(FLASH)], guard=guard).chat([LETTER])
    assert gemini.answered[-1].model == FLASH


def test_a_job_replays_a_call_with_a_file_and_uploads_nothing(gemini, guard, uploads, tmp_path):
    llm = QuotaAwareLLM(PRO, guard=guard, file_mode="fileapi")
    other = ChatMessage(blocks=[DocumentBlock(data=b"Dear Jo,", document_mimetype="text/plain")])
    for message in LETTER, LETTER, other:
        with guard.job(resume=tmp_path / "job.db"):
            llm.chat([message])
    assert len(uploads) == len(gemini.answered) == 2


def test_files_are_deleted_when_a_prediction_fails(gemini, guard, uploads):
    gemini.script(Failure("bad_request"))
    llm = QuotaAwareLLM(PRO, guard=guard, file_mode="fileapi")
    with pytest.raises(ClientError):
        llm.structured_predict(City, ChatPromptTemplate([LETTER]))
    assert len(uploads) == 1


def test_a_fallback_keeps_its_own_system_text_and_a_predictions_json_mode(gemini, guard):
    first = GenerateContentConfig(system_instruction="A", response_mime_type="application/json")
    second = GenerateContentConfig(system_instruction="B")
    models = [stock(PRO, generation_config=first), stock(FLASH, generation_config=second)]
    llm = QuotaAwareLLM(models=models, guard=guard)
    gemini.script(Failure("daily_quota"))
    llm.chat([ChatMessage(role="system", content=""), user("Hello")])
    llm.structured_predict(City, PROMPT, name="Oslo")
    chat, prediction = (each.body for each in gemini.answered)
    assert chat["systemInstruction"]["parts"] == [{"text": "B"}]
    assert prediction["generationConfig"]["responseMimeType"] == "application/json"
