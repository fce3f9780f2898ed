"""LangChain's `with_fallbacks`, on the wrapper and inside `quota_aware`."""

import pytest
from google.genai.errors import ServerError
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableWithFallbacks
from langchain_google_genai.chat_models import (
    ChatGoogleGenerativeAIError,
    GoogleAPIError,
    GoogleModelNotFoundError,
    GoogleRateLimitError,
)

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure
from langchain_gemini_quota import quota_aware
from tests.langchain.parts import (
    CALLS_ADD,
    WAYS,
    City,
    add,
    ask,
    one_a_day,
    other_vendor,
    report,
    spend_the_day,
    stock,
    with_results,
)
from tests.names import FLASH, PRO, wire


def test_minute_limit_is_waited_out_before_any_fallback(gemini, chat):
    llm = chat(PRO).with_fallbacks([stock(FLASH)])
    gemini.script(Failure("rate_limit", retry_after=20))
    llm.invoke("Hello")
    assert isinstance(llm, RunnableWithFallbacks)
    assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]


@pytest.mark.parametrize("how", WAYS)
async def test_closed_models_are_passed_without_a_request(gemini, chat, how):
    llm = chat(PRO).with_fallbacks([stock(FLASH), other_vendor()])
    spend_the_day(gemini, PRO, FLASH)
    for _ in range(3):
        assert (await ask(llm, how)).text == "From another vendor."
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, "daily_quota")]


def test_stock_fallback_comes_under_the_same_guard(gemini, chat, guard):
    spend_the_day(gemini, PRO)
    gemini.script(Failure("rate_limit", retry_after=20))
    with guard.track() as events:
        answer = chat(PRO).with_fallbacks([stock(FLASH)]).invoke("Hello")
    assert report(answer)["waited"] >= 20
    assert [event.model for event in events if event.type == "fallback"] == [PRO]


def test_outage_is_not_waited_for_when_a_fallback_is_ready(gemini, chat, clock):
    llm = chat(PRO).with_fallbacks([other_vendor()])
    gemini.outage(PRO)
    llm.invoke("Hello")
    llm.invoke("Hello")
    sent, elapsed = len(gemini.requests), clock.elapsed
    assert llm.invoke("Hello").text == "From another vendor."
    assert (len(gemini.requests), clock.elapsed) == (sent, elapsed)


def test_tools_and_schemas_bound_afterwards_reach_the_fallbacks(gemini, chat):
    spend_the_day(gemini, PRO)
    llm = chat(PRO).with_fallbacks([stock(FLASH)])
    assert llm.bind_tools([add], tool_choice="add").invoke("Hello").tool_calls
    assert isinstance(llm.with_structured_output(City).invoke("Hello"), City)
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (FLASH, None)]


def test_schema_bound_afterwards_reaches_another_vendor(gemini, chat):
    spend_the_day(gemini, PRO)
    call = {"name": "City", "args": {"name": "Oslo", "population": 1}, "id": "1"}
    llm = chat(PRO).with_fallbacks([other_vendor(AIMessage("", tool_calls=[call]))])
    assert llm.with_structured_output(City).invoke("Hello").name == "Oslo"


def test_tool_loop_begun_by_another_vendor_finishes_on_gemini(gemini, chat, api):
    step = AIMessage(
        [{"type": "thinking", "thinking": "Adding.", "signature": "dGhlaXJz"}],
        tool_calls=[{"name": "add", "args": dict(CALLS_ADD.tool_calls[0][1]), "id": "1"}],
        response_metadata={"model_provider": "anthropic"},
    )
    chat(**api).bind_tools([add]).invoke(with_results(step))
    assert wire(gemini) == [(PRO, None)]


@pytest.mark.parametrize(
    ("kind", "handled"),
    [
        ("daily_quota", GoogleRateLimitError),
        ("daily_quota", ModelRateLimitError),
        ("zero_quota", ChatGoogleGenerativeAIError),
        ("overloaded", GoogleAPIError),
        ("overloaded", ServerError),
        ("model_unavailable", GoogleModelNotFoundError),
        ("bad_request", ChatGoogleGenerativeAIError),
    ],
)
def test_fallback_on_a_stock_error_goes_on_working(gemini, guard, kind, handled):
    original = stock(max_retries=1).with_fallbacks([other_vendor()], exceptions_to_handle=[handled])
    guarded = quota_aware(original, guard=guard)
    gemini.outage(PRO, kind=kind)
    for llm in original, guarded, guarded, guarded:
        assert llm.invoke("Hello").text == "From another vendor."
    assert guarded.exceptions_to_handle == (handled,)


def test_fallback_on_the_http_librarys_error_goes_on_working(gemini, guard):
    gemini.outage(PRO, kind="network")
    llm = stock(max_retries=1)
    with pytest.raises(Exception, match="disconnected") as dropped:
        llm.invoke("Hello")
    original = llm.with_fallbacks([other_vendor()], exceptions_to_handle=[dropped.type])
    assert quota_aware(original, guard=guard).invoke("Hello").text == "From another vendor."


@pytest.mark.parametrize("handled", [KeyError, ServerError, TimeoutError])
def test_fallback_for_other_errors_does_not_take_a_spent_quota(gemini, guard, handled):
    original = stock().with_fallbacks([stock(FLASH)], exceptions_to_handle=[handled])
    spend_the_day(gemini, PRO)
    with pytest.raises(QuotaError):
        quota_aware(original, guard=guard).invoke("Hello")
    assert wire(gemini) == [(PRO, "daily_quota")]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("shape", ["models", "with_fallbacks", "quota_aware", "fallbacks", "bound"])
async def test_named_pool_is_the_first_project_alone(gemini, chat, clock, shape, how):
    guard, other = QuotaGuard(pool="prod", clock=clock), stock(api_key="other")
    llm = {
        "models": lambda: chat(PRO, other, guard=guard),
        "with_fallbacks": lambda: chat(PRO, guard=guard).with_fallbacks([other]),
        "quota_aware": lambda: quota_aware(stock().with_fallbacks([other]), guard=guard),
        "fallbacks": lambda: quota_aware(stock(), fallbacks=[other], guard=guard),
        "bound": lambda: chat(PRO, guard=guard).bind(seed=1).with_fallbacks([other.bind(seed=1)]),
    }[shape]()
    one_a_day(gemini)
    first, second = [report(await ask(llm, how))["pool"] for _ in range(2)]
    assert first == "prod" != second
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (PRO, None)]


def test_fallback_with_a_guard_of_its_own_keeps_its_pools_name(gemini, chat, clock):
    backup = chat(stock(api_key="other"), guard=QuotaGuard(pool="backup", clock=clock))
    llm = chat(PRO, guard=QuotaGuard(pool="prod", clock=clock)).with_fallbacks([backup])
    one_a_day(gemini)
    assert [report(llm.invoke("Hello"))["pool"] for _ in range(2)] == ["prod", "backup"]
