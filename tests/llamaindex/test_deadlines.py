"""A server that goes silent."""

import os
import signal

import pytest
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Conditions, Reply
from tests.llamaindex.app import PREDICTIONS, call, collect, forms
from tests.names import EMBEDDING, PRO
from tests.programs import Program

METHODS = forms("chat") + PREDICTIONS


@pytest.fixture
def gemini(gemini):
    gemini.strict = True
    return gemini


@pytest.fixture
def guard(clock):
    return QuotaGuard(deadline=5, clock=clock)


@pytest.mark.parametrize("method", METHODS)
async def test_a_silent_request_raises_at_the_deadline(gemini, guard, method):
    gemini.conditions["*"] = Conditions(hang=1)
    with pytest.raises(QuotaError, match="deadline"):
        await collect(call(QuotaAwareLLM(PRO, guard=guard), method))
    assert not gemini.refused


@pytest.mark.parametrize("method", ["get_query_embedding", "aget_query_embedding"])
async def test_a_silent_embedding_raises_at_the_deadline(gemini, guard, method):
    gemini.conditions["*"] = Conditions(hang=1)
    with pytest.raises(QuotaError, match="deadline"):
        await collect(getattr(QuotaAwareEmbedding(EMBEDDING, guard=guard), method)("Hello"))


@pytest.mark.parametrize("method", [method for method in METHODS if "stream" in method])
async def test_a_stream_that_stalls_raises_with_what_it_delivered(gemini, guard, method):
    gemini.script(Reply('{"name":"Oslo on the fjord", "country": "Kingdom of Norway"}', hold=60))
    with pytest.raises(QuotaError) as caught:
        await collect(call(QuotaAwareLLM(PRO, guard=guard), method))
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
def test_ctrl_c_ends_a_sync_call_in_a_running_loop_and_the_process_can_exit(gemini, tmp_path):
    def interrupt(_):
        child.send_signal(signal.SIGINT)
        return Reply(silence=600)

    gemini.reply = interrupt
    (tmp_path / "notebook.py").write_text(NOTEBOOK)
    with Program("notebook.py", cwd=tmp_path) as child:
        assert child.communicate()[0].split() == ["interrupted"] * 2
