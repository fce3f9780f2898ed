import pytest
from langchain_core.runnables import ConfigurableField

from gemini_quota import QuotaError
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareEmbeddings, quota_aware
from tests.langchain.parts import WAYS, ask, on_vertex, stock
from tests.names import EMBEDDING, FLASH, PRO, wire

FLEX = f"{FLASH}@flex"
HEADER = "x-vertex-ai-llm-shared-request-type"


def tiers(gemini):
    return [(request.model, request.tier) for request in gemini.requests]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("tier", ["flex", "priority"])
async def test_tier_in_a_name_is_sent(gemini, chat, api, how, tier):
    await ask(chat(f"{FLASH}@{tier}", **api), how)
    assert tiers(gemini) == [(FLASH, tier)]


@pytest.mark.parametrize("wrapped", [False, True])
def test_plain_name_does_not_inherit_the_tier_before_it(gemini, chat, guard, wrapped):
    llm = quota_aware(stock(FLEX), fallbacks=[PRO], guard=guard) if wrapped else chat(FLEX, PRO)
    gemini.script(Failure("daily_quota"))
    llm.invoke("Hello")
    assert tiers(gemini) == [(FLASH, "flex"), (PRO, "standard")]


def test_two_tiers_of_a_model_are_two_entries(gemini, guard):
    llm = quota_aware(stock(FLEX), fallbacks=[FLASH, FLEX], guard=guard)
    assert llm.model_dump()["models"] == [FLEX, FLASH]
    gemini.outage(FLASH)
    with pytest.raises(QuotaError):
        llm.invoke("Hello")
    assert list(dict.fromkeys(tiers(gemini))) == [(FLASH, "flex"), (FLASH, "standard")]


def test_tier_works_wherever_a_model_is_named(gemini, chat):
    llm = chat()
    llm.invoke("Hello", model=FLEX)
    llm.model_copy(update={"model": FLEX}).invoke("Hello")
    chosen = llm.configurable_fields(model=ConfigurableField("model"))
    chosen.invoke("Hello", {"configurable": {"model": FLEX}})
    llm.model = f"{FLASH}@Flex"
    llm.invoke("Hello")
    assert tiers(gemini) == [(FLASH, "flex")] * 4
    assert (llm.model, llm.profile) == (FLASH, chat(FLASH).profile)
    assert chat(FLEX).profile == chat(FLASH).profile
    assert llm.get_num_tokens("Hello")
    assert gemini.requests[-1].model == FLASH


@pytest.mark.filterwarnings("ignore:WARNING! service_tier is not default parameter")
def test_tier_as_a_setting_is_sent(gemini, chat):
    chat(stock(FLASH, service_tier="flex")).invoke("Hello")
    chat(FLASH, service_tier="flex").invoke("Hello")
    chat(FLASH).invoke("Hello", service_tier="flex")
    chat(FLASH).model_copy(update={"service_tier": "flex"}).invoke("Hello")
    chat(FLEX, service_tier="priority").invoke("Hello")
    assert tiers(gemini) == [(FLASH, "flex")] * 5


def test_vertex_gets_the_tier_in_its_header_alone(gemini, chat):
    chat(on_vertex(FLEX)).invoke("Hello")
    chat(on_vertex(FLASH)).invoke("Hello", service_tier="flex")
    chat(on_vertex(FLEX, additional_headers={HEADER: "priority"})).invoke("Hello")
    assert [request.headers[HEADER] for request in gemini.requests] == ["flex"] * 3
    assert not any("serviceTier" in request.body for request in gemini.requests)


@pytest.mark.parametrize("name", [f"{FLASH}@flx", f"{FLASH}@", "@flex", f"{FLEX}@priority"])
def test_unknown_tier_is_an_error_that_lists_the_tiers(gemini, chat, name):
    for attempt in (
        lambda: chat(name),
        lambda: quota_aware(stock(), fallbacks=[name]),
        lambda: chat().model_copy(update={"model": name}),
        lambda: chat().invoke("Hello", model=name),
    ):
        with pytest.raises(ValueError, match="@flex, @priority"):
            attempt()
    assert wire(gemini) == []


def test_vertex_version_is_not_a_tier(gemini, chat):
    assert chat(on_vertex(f"{FLASH}@001")).model == f"{FLASH}@001"


def test_embeddings_have_no_tier(gemini):
    with pytest.raises(ValueError, match="no flex tier"):
        QuotaAwareEmbeddings(model=f"{EMBEDDING}@flex")
