"""Whatever the guard repeats, the user's tools run once and each file is uploaded once."""

import pytest
from google.genai.types import GenerateContentConfig
from llama_index.core.llms import ChatMessage, DocumentBlock
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import call, collect, forms, stock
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
async def test_an_upload_that_is_refused_is_tried_again(gemini, guard, caplog, method):
    gemini.batch.fail("upload", Failure("overloaded"), Failure("rate_limit", retry_after=20))
    await collect(getattr(QuotaAwareLLM(PRO, guard=guard, file_mode="fileapi"), method)([LETTER]))
    assert (len(gemini.answered), caplog.text.count("An upload failed")) == (1, 2)


def test_the_deadline_covers_an_upload(gemini):
    gemini.batch.fail("upload", Failure("rate_limit", retry_after=20))
    llm = QuotaAwareLLM(PRO, guard=QuotaGuard(deadline=0.2), file_mode="fileapi")
    with pytest.raises(QuotaError, match="uploaded") as raised:
        llm.chat([LETTER])
    assert raised.value.diagnosis.kind == "deadline"
