"""Calls that must end before Gemini answers: at a deadline, or at Ctrl-C."""

import sys

import pytest
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Conditions, Failure, Reply
from langchain_gemini_quota import QuotaAwareEmbeddings, quota_aware
from tests.langchain import interrupted
from tests.langchain.parts import WAYS, City, ask, report
from tests.names import EMBEDDING, FLASH, PRO, wire
from tests.programs import Program


@pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGINT to send.")
def test_ctrl_c_ends_every_kind_of_batch_and_leaves_no_thread_to_wait_for(tmp_path):
    # One batch that went on would wait for ever, and hold the process open.
    with Program(interrupted.__file__, cwd=tmp_path) as program:
        output, errors = program.communicate()
    assert output.splitlines() == [" ".join(case) for case in interrupted.CASES], errors
    assert program.returncode == 0


@pytest.fixture
def hurried(clock):
    return QuotaGuard(deadline=5, clock=clock)


@pytest.mark.parametrize("how", WAYS)
async def test_silent_request_raises_at_the_deadline(gemini, chat, hurried, api, how):
    gemini.conditions["*"] = Conditions(hang=1)
    with pytest.raises(QuotaError, match="within its deadline"):
        await ask(chat(PRO, guard=hurried, **api), how)


async def test_deadline_holds_on_the_other_paths(gemini, chat, hurried):
    gemini.conditions["*"] = Conditions(hang=1)
    guard = hurried
    text_model = quota_aware(GoogleGenerativeAI(model=PRO), guard=guard)
    embeddings = QuotaAwareEmbeddings(model=EMBEDDING, guard=guard)
    for call in (
        lambda: chat(guard=guard).with_structured_output(City).invoke("Hello"),
        lambda: chat(guard=guard).batch(["One", "Two"]),
        lambda: text_model.invoke("Hello"),
        lambda: list(text_model.stream("Hello")),
        lambda: embeddings.embed_query("Hello"),
    ):
        with pytest.raises(QuotaError, match="within its deadline"):
            call()
    for acall in text_model.ainvoke, embeddings.aembed_query:
        with pytest.raises(QuotaError, match="within its deadline"):
            await acall("Hello")


@pytest.mark.parametrize("how", WAYS)
async def test_short_deadline_is_accepted_and_begins_no_longer_wait(gemini, chat, guard, api, how):
    gemini.strict = True
    gemini.script(Failure("rate_limit", retry_after=30))
    with guard.options(deadline=5):
        message = await ask(chat(**api), how)
    assert wire(gemini) == [(PRO, "rate_limit"), (FLASH, None)]
    assert report(message)["waited"] == 0


@pytest.mark.parametrize("how", ["stream", "astream"])
async def test_stalled_stream_raises_with_its_text(gemini, chat, hurried, api, how):
    gemini.script(Reply("aabbcc", hold=60))
    with pytest.raises(QuotaError) as raised:
        await ask(chat(PRO, guard=hurried, **api), how)
    assert (raised.value.partial, len(gemini.requests)) == ("aa", 1)
