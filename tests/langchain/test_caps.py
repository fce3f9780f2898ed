"""Stock fallbacks and LangChain's retries stay inside the budget and the deadline."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.chat_models import init_chat_model
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory

from gemini_quota import Budget, Kind, QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareChatModel, QuotaMiddleware, quota_aware
from tests.langchain.parts import CALLS_ADD, WAYS, add, ask, one_a_day, other_vendor, report, stock
from tests.names import FLASH, PRO

pytestmark = pytest.mark.filterwarnings("ignore:RunnableWithMessageHistory")

TEXT = StrOutputParser()
AT_ONCE = {"wait_exponential_jitter": False}
QUESTION = {"messages": ["Hello"]}


def agent(model, *middleware):
    graph = create_agent(model, middleware=middleware)
    return (lambda text: {"messages": [text]}) | graph | (lambda state: state["messages"][-1].text)


def fallback():
    return ModelFallbackMiddleware(stock(FLASH))


def with_history(llm):
    chat = RunnableWithMessageHistory(llm, lambda _: InMemoryChatMessageHistory())
    return chat.with_config(configurable={"session_id": "one"})


def configurable():
    return init_chat_model(f"google_genai:{PRO}", configurable_fields=["temperature"])


# Each takes Pro as a guarded model, and its guard.
FALLBACKS = {
    "middleware first": lambda _, g: agent(stock(), QuotaMiddleware(guard=g), fallback()),
    "middleware last": lambda _, g: agent(stock(), fallback(), QuotaMiddleware(guard=g)),
    "model's guard first": lambda llm, _: agent(llm, QuotaMiddleware(), fallback()),
    "model's guard last": lambda llm, _: agent(llm, fallback(), QuotaMiddleware()),
    "chain": lambda _, g: quota_aware((str | stock()).with_fallbacks([stock(FLASH)]), guard=g),
    "chain's guard": lambda llm, _: quota_aware(
        (RunnableLambda(str) | llm).with_fallbacks([stock(FLASH)]) | TEXT
    ),
    "afterwards": lambda _, g: quota_aware(str | stock(), guard=g).with_fallbacks([stock(FLASH)]),
    "piped": lambda llm, _: (llm | TEXT).with_fallbacks([stock(FLASH) | TEXT]),
    "history": lambda llm, _: quota_aware(with_history(llm)).with_fallbacks([stock(FLASH)]),
    "configurable": lambda _, g: quota_aware(configurable(), guard=g).with_fallbacks(
        [stock(FLASH)]
    ),
    "twice": lambda llm, _: llm.with_fallbacks([stock()]).with_fallbacks([stock(FLASH)]),
}


@pytest.mark.parametrize("shape", FALLBACKS)
async def test_stock_fallback_is_inside_the_budget(gemini, chat, clock, shape):
    guard = QuotaGuard(clock=clock, budget=Budget(day=0.10))
    runnable = FALLBACKS[shape](chat(PRO, guard=guard), guard)
    gemini.script(Reply("Dear.", thinking_tokens=10_000))
    runnable.invoke("Hello")
    for how in WAYS:
        with pytest.raises(QuotaError) as stopped:
            await ask(runnable, how)
        assert stopped.value.diagnosis.kind is Kind.BUDGET
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("how", ["invoke", "astream"])
@pytest.mark.parametrize("shape", FALLBACKS)
async def test_stock_fallback_has_what_is_left_of_the_deadline(gemini, chat, clock, shape, how):
    guard = QuotaGuard(clock=clock, deadline=30)
    runnable = FALLBACKS[shape](chat(PRO, guard=guard), guard)
    gemini.script(Failure("rate_limit", retry_after=18), model=PRO)
    gemini.script(Failure("daily_quota"), model=PRO)
    gemini.script(Failure("rate_limit", retry_after=18), model=FLASH)
    with pytest.raises(QuotaError):
        await ask(runnable, how)
    assert gemini.requests[-1].model == FLASH
    assert 18 <= clock.elapsed <= 30


RETRIES = {
    "inside": lambda chain, wrap: wrap(chain.with_retry(stop_after_attempt=9, **AT_ONCE)),
    "afterwards": lambda chain, wrap: wrap(chain).with_retry(stop_after_attempt=9, **AT_ONCE),
    "binding": lambda chain, wrap: wrap(chain.with_config(tags=["a"])).with_retry(
        stop_after_attempt=9, **AT_ONCE
    ),
}


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
@pytest.mark.parametrize("shape", RETRIES)
async def test_retries_share_one_deadline(gemini, clock, shape, how):
    guard = QuotaGuard(clock=clock, deadline=30)

    def parse(message):
        clock.advance(12)
        return JsonOutputParser().invoke(message)

    chain = RETRIES[shape](stock() | parse, lambda chain: quota_aware(chain, guard=guard))
    with pytest.raises(QuotaError) as late:
        await ask(chain, how)
    assert (late.value.diagnosis.kind, len(gemini.requests)) == (Kind.DEADLINE, 3)


def test_model_chosen_at_call_time_shares_the_deadline(gemini, guard, clock):
    chain = configurable() | (lambda _: clock.advance(20) or 1 / 0)
    with guard.options(deadline=30), pytest.raises(QuotaError):
        quota_aware(chain.with_retry(stop_after_attempt=9, **AT_ONCE), guard=guard).invoke("Hello")
    assert len(gemini.requests) == 2


async def test_each_input_of_a_batch_has_a_deadline_of_its_own(gemini, chat, clock):
    llm = chat(PRO, guard=QuotaGuard(clock=clock, deadline=30))
    chain = (llm | (lambda _: clock.advance(20) or 1 / 0)).with_fallbacks([stock(FLASH)])
    inputs, config = ["Hello"] * 3, {"max_concurrency": 1}
    answers = chain.batch(inputs, config) + await chain.abatch(inputs, config)
    assert [report(answer)["model"] for answer in answers] == [FLASH] * 6


def test_calls_in_a_row_have_a_deadline_each(gemini, clock):
    guard = QuotaGuard(clock=clock, deadline=30)
    step = stock().with_fallbacks([stock(FLASH)]) | (lambda m: clock.advance(40) or m.text)
    quota_aware(step | step, guard=guard).invoke("Hello")
    assert len(gemini.answered) == 2


@pytest.mark.parametrize("order", [list, reversed])
def test_each_step_of_an_agent_has_a_deadline_of_its_own(gemini, clock, order):
    guard = QuotaGuard(clock=clock, deadline=30)
    wait = Failure("rate_limit", retry_after=18)
    gemini.script(wait, CALLS_ADD, wait, "Three.")
    middleware = list(order([QuotaMiddleware(guard=guard), fallback()]))
    state = create_agent(stock(), [add], middleware=middleware).invoke(QUESTION)
    assert report(state["messages"][-1])["model"] == PRO
    assert clock.elapsed > 30


@pytest.mark.parametrize("order", [list, reversed])
def test_agents_fallback_in_another_project_keeps_its_own_pool(gemini, clock, order):
    one_a_day(gemini)
    guard = QuotaGuard(clock=clock, pool="prod")
    middleware = [QuotaMiddleware(guard=guard), ModelFallbackMiddleware(stock(api_key="other"))]
    graph = create_agent(stock(), middleware=list(order(middleware)))
    first, second = (report(graph.invoke(QUESTION)["messages"][-1])["pool"] for _ in range(2))
    assert first == "prod" != second


@pytest.mark.filterwarnings("error:QuotaMiddleware")
@pytest.mark.parametrize("order", [list, reversed])
def test_agent_falls_back_to_another_vendor_without_a_warning(gemini, guard, order):
    gemini.outage(PRO, kind="daily_quota")
    middleware = [QuotaMiddleware(guard=guard), ModelFallbackMiddleware(other_vendor("Mine."))]
    assert agent(stock(), *order(middleware)).invoke("Hello") == "Mine."


def test_unpriced_model_under_a_budget_fails_when_built(chat):
    guard = QuotaGuard(budget=Budget(day=1))
    for build in (
        lambda: chat(PRO, "my-model", guard=guard),
        lambda: chat(PRO, guard=guard).with_fallbacks([stock("my-model")]),
        lambda: quota_aware(stock("my-model") | TEXT, guard=guard),
        lambda: QuotaMiddleware(fallbacks=["my-model"], guard=guard),
    ):
        with pytest.raises(ValueError, match="price of my-model"):
            build()


def to_vendor():
    return ModelFallbackMiddleware(other_vendor())


OTHER_VENDORS = {
    "model": lambda llm: llm.with_fallbacks([other_vendor()]) | TEXT,
    "after a stock model": lambda llm: llm.with_fallbacks([stock(FLASH), other_vendor()]) | TEXT,
    "tools": lambda llm: llm.with_fallbacks([other_vendor()]).bind_tools([add]) | TEXT,
    "piped": lambda llm: (llm | TEXT).with_fallbacks([other_vendor() | TEXT]),
    "chain": lambda llm: quota_aware((str | llm).with_fallbacks([other_vendor()]) | TEXT),
    "twice": lambda llm: llm.with_fallbacks([stock()]).with_fallbacks([other_vendor()]) | TEXT,
    "middleware first": lambda llm: agent(llm, QuotaMiddleware(), to_vendor()),
    "middleware last": lambda llm: agent(llm, to_vendor(), QuotaMiddleware()),
}


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("form", OTHER_VENDORS)
async def test_a_tenants_or_a_jobs_cap_is_not_passed_by_another_vendor(gemini, clock, form, how):
    guard = QuotaGuard(tenant_budget={"acme": Budget(day=0)}.get, clock=clock)
    chain = OTHER_VENDORS[form](QuotaAwareChatModel(model=PRO, guard=guard))
    caps = {
        "tenant-budget-day": guard.options(tenant="acme"),
        "job-max-cost": guard.job(max_cost=1e-6),
    }
    for name, block in caps.items():
        with block, pytest.raises(QuotaError) as caught:
            await ask(chain, how)
        assert caught.value.diagnosis.quota_id == name
    assert not gemini.requests


@pytest.mark.parametrize("form", OTHER_VENDORS)
def test_another_vendor_still_takes_over_from_the_services_own_budget(gemini, clock, form):
    llm = QuotaAwareChatModel(model=PRO, guard=QuotaGuard(budget=Budget(day=0), clock=clock))
    assert OTHER_VENDORS[form](llm).invoke("Hello") == "From another vendor."


def test_in_a_batch_a_cap_ends_only_its_own_tenants_rows(gemini, clock):
    gemini.reply = lambda _: Failure("daily_quota")
    guard = QuotaGuard(tenant_budget={"acme": Budget(day=0)}.get, clock=clock)
    llm = QuotaAwareChatModel(model=PRO, guard=guard).with_fallbacks([other_vendor()])
    configs = [{"metadata": {"quota_tenant": name}} for name in ("acme", "globex")]
    stopped, served = llm.batch(["A", "B"], configs, return_exceptions=True)
    assert (stopped.diagnosis.quota_id, served.text) == (
        "tenant-budget-day",
        "From another vendor.",
    )
