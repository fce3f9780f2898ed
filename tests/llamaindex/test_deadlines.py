"""A server that goes silent. These run in real time."""

import os
import signal
import subprocess
import sys
import threading

import pytest
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import FakeGemini, Reply
from tests.llamaindex.app import PREDICTIONS, call, collect, forms
from tests.names import EMBEDDING, PRO

METHODS = forms("chat") + PREDICTIONS


@pytest.fixture
def gemini(clean_environment):
    with FakeGemini(strict=True) as gemini:
        yield gemini


@pytest.fixture
def guard():
    return QuotaGuard(deadline=0.5)


@pytest.mark.parametrize("method", METHODS)
async def test_a_silent_request_raises_at_the_deadline(gemini, guard, method):
    gemini.reply = lambda _: Reply(silence=60)
    with pytest.raises(QuotaError, match="deadline"):
        await collect(call(QuotaAwareLLM(PRO, guard=guard), method))
    assert not gemini.refused


@pytest.mark.parametrize("method", ["get_query_embedding", "aget_query_embedding"])
async def test_a_silent_embedding_raises_at_the_deadline(gemini, guard, method):
    gemini.reply = lambda _: Reply(silence=60)
    with pytest.raises(QuotaError, match="deadline"):
        await collect(getattr(QuotaAwareEmbedding(EMBEDDING, guard=guard), method)("Hello"))


@pytest.mark.parametrize("method", [method for method in METHODS if "stream" in method])
async def test_a_stream_that_stalls_raises_with_what_it_delivered(gemini, method):
    hold = threading.Event()
    gemini.script(Reply('{"name":"Oslo on the fjord", "country": "Kingdom of Norway"}', hold=hold))
    with pytest.raises(QuotaError) as caught:
        await collect(call(QuotaAwareLLM(PRO, guard=QuotaGuard(deadline=2)), method))
    hold.set()
    assert caught.value.partial.startswith('{"name":"Oslo')


NOTEBOOK = """
import asyncio, signal
from llama_index.llms.gemini_quota import QuotaAwareLLM

async def cell():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook's kernel does.
    for call in (llm.complete, lambda prompt: list(llm.stream_complete(prompt))):
        try:
            call("Hello")
        except KeyboardInterrupt:
            print("interrupted")

llm = QuotaAwareLLM()
asyncio.run(cell())
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows sends no SIGINT to one process.")
def test_ctrl_c_ends_a_sync_call_in_a_running_loop_and_the_process_can_exit(gemini):
    def interrupt(_):
        child.send_signal(signal.SIGINT)
        return Reply(silence=600)

    gemini.reply = interrupt
    child = subprocess.Popen([sys.executable, "-c", NOTEBOOK], stdout=subprocess.PIPE, text=True)
    try:
        assert child.communicate(timeout=120)[0].split() == ["interrupted"] * 2
    finally:
        child.kill()
