"""How a wait reaches instrumentation's event handlers, and what becomes of their exceptions."""

from collections.abc import Callable

import pytest
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaWaitEvent

from gemini_quota.testing import Failure
from tests.llamaindex.app import PREDICTIONS, call, collect, forms
from tests.names import EMBEDDING

SYNC = [method for method in forms("chat") + PREDICTIONS if not method.startswith("a")]
OURS = "llama_index.llms.gemini_quota._instrumentation"


class OnWait(BaseEventHandler):
    action: Callable

    def handle(self, event, **kwargs):
        if isinstance(event, QuotaWaitEvent):
            self.action(event)


@pytest.fixture
def on_wait(gemini, monkeypatch):
    gemini.reply = lambda _: Failure("rate_limit") if len(gemini.requests) == 1 else None

    def on_wait(*actions, dispatcher="root"):
        handlers = [OnWait(action=action) for action in actions]
        monkeypatch.setattr(get_dispatcher(dispatcher), "event_handlers", handlers)

    return on_wait


def raising(error):
    def action(_):
        raise error

    return action


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("method", SYNC)
async def test_ctrl_c_or_an_exit_in_a_handler_ends_the_call(gemini, llm, on_wait, method, stop):
    on_wait(raising(stop))
    with pytest.raises(stop):
        await collect(call(llm, method))
    assert len(gemini.requests) == 1


def test_ctrl_c_in_a_handler_ends_indexing(gemini, guard, on_wait):
    on_wait(raising(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        QuotaAwareEmbedding(EMBEDDING, guard=guard).get_text_embedding_batch(["One", "Two"])
    assert len(gemini.requests) == 1


def test_a_broken_handler_harms_neither_the_call_nor_the_next_handler(gemini, llm, on_wait):
    heard = []
    on_wait(raising(ValueError), heard.append)
    assert llm.complete("Hello").text
    assert len(heard) == 1


def test_a_wait_carries_the_active_tags(llm, on_wait):
    heard = []
    on_wait(heard.append)
    with instrument_tags({"user": "7"}):
        llm.complete("Hello")
    assert [wait.tags for wait in heard] == [{"user": "7"}]


@pytest.mark.parametrize(("propagate", "expected"), [(True, ["ours", "root"]), (False, ["ours"])])
def test_a_wait_propagates_like_any_event(llm, on_wait, monkeypatch, propagate, expected):
    heard = []
    on_wait(lambda _: heard.append("root"))
    on_wait(lambda _: heard.append("ours"), dispatcher=OURS)
    monkeypatch.setattr(get_dispatcher(OURS), "propagate", propagate)
    llm.complete("Hello")
    assert heard == expected
