from operator import itemgetter

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    ConfigurableField,
    RouterRunnable,
    RunnableBranch,
    RunnableLambda,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSerializable,
)
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_google_genai import GoogleGenerativeAI, GoogleGenerativeAIEmbeddings

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure
from langchain_gemini_quota import quota_aware
from tests.langchain.parts import (
    City,
    Recorder,
    add,
    config_of,
    other_vendor,
    press,
    spend_the_day,
    stock,
)
from tests.names import EMBEDDING, FLASH, LITE, PRO, long_prompt, wire

pytestmark = pytest.mark.filterwarnings("ignore:RunnableWithMessageHistory")

FELL_BACK = [(PRO, "daily_quota"), (FLASH, None)]
PROMPT = ChatPromptTemplate.from_template("Answer: {question}")
TEMPERATURE = ConfigurableField(id="temperature")
WHICH = ConfigurableField(id="which")


def as_question(text):
    return {"question": text}


def with_history(llm, history=None):
    history = InMemoryChatMessageHistory() if history is None else history
    return RunnableWithMessageHistory(llm, lambda _: history)


CONSTRUCTS = {
    "model": lambda llm: llm,
    "sequence": lambda llm: as_question | PROMPT | llm | StrOutputParser(),
    "parallel": lambda llm: RunnableParallel(answer=llm, question=RunnablePassthrough()),
    "branch": lambda llm: RunnableBranch((bool, llm), other_vendor()),
    "default branch": lambda llm: RunnableBranch((lambda _: False, other_vendor()), llm),
    "assign": lambda llm: as_question | RunnablePassthrough.assign(answer=PROMPT | llm),
    "pick": lambda llm: RunnableParallel(answer=llm).pick("answer"),
    "map": lambda llm: (lambda text: [text]) | llm.map(),
    "router": lambda llm: (lambda text: {"key": "a", "input": text}) | RouterRunnable({"a": llm}),
    "bind": lambda llm: llm.bind(stop=["END"]).with_config(tags=["mine"]),
    "listeners": lambda llm: llm.with_listeners(on_end=lambda run: None),
    "tools": lambda llm: llm.bind_tools([add], tool_choice="add"),
    "structured": lambda llm: llm.with_structured_output(City),
    "raw": lambda llm: llm.with_structured_output(City, "function_calling", include_raw=True),
    "retry": lambda llm: llm.with_retry(),
    "fallbacks": lambda llm: llm.with_fallbacks([other_vendor()]),
    "as a fallback": lambda llm: RunnableLambda(lambda _: 1 / 0).with_fallbacks([llm]),
    "fields": lambda llm: llm.configurable_fields(temperature=TEMPERATURE),
    "default alternative": lambda llm: llm.configurable_alternatives(WHICH, gemini=llm),
    "alternative": lambda llm: other_vendor().configurable_alternatives(WHICH, gemini=llm),
    "lazy alternative": lambda llm: other_vendor().configurable_alternatives(
        WHICH, gemini=lambda: llm
    ),
    "history": with_history,
    "init_chat_model": lambda _: init_chat_model(f"google_genai:{PRO}"),
    "configurable init_chat_model": lambda _: init_chat_model(
        f"google_genai:{PRO}", configurable_fields=["temperature"]
    ),
    "text model": lambda _: PromptTemplate.from_template("{text}") | GoogleGenerativeAI(model=PRO),
}
CONFIG = {"configurable": {"which": "gemini", "temperature": 0.25, "session_id": "one"}}


@pytest.fixture
def wrap(gemini, guard):
    return lambda runnable, fallbacks=(FLASH,): quota_aware(
        runnable, fallbacks=fallbacks, guard=guard
    )


@pytest.mark.parametrize("construct", CONSTRUCTS)
async def test_model_is_guarded_inside(gemini, wrap, construct):
    original = CONSTRUCTS[construct](stock())
    once = wrap(original)
    twice = wrap(once)
    assert gemini.requests == []

    CONSTRUCTS[construct](stock()).invoke("Hello", CONFIG)
    expected = gemini.requests.pop().body
    spend_the_day(gemini, PRO)
    once.invoke("Hello", CONFIG)
    assert wire(gemini) == FELL_BACK
    assert gemini.requests[0].body == expected

    await twice.ainvoke("Hello", CONFIG)
    list(twice.stream("Hello", CONFIG))
    assert wire(gemini) == [*FELL_BACK, (FLASH, None), (FLASH, None)]

    gemini.outage(PRO, seconds=0)
    original.invoke("Hello", CONFIG)
    assert wire(gemini)[-1] == (PRO, None), "the original is not under the guard"


def test_steps_before_the_model_run_once(gemini, wrap):
    retrieved = []
    chain = wrap((lambda text: retrieved.append(text) or text) | stock())
    gemini.script(Failure("rate_limit", retry_after=5), Failure("daily_quota"))
    chain.invoke("Hello")
    assert wire(gemini) == [(PRO, "rate_limit"), *FELL_BACK]
    assert retrieved == ["Hello"]


def test_fallback_names_inherit_settings_and_credentials(gemini, wrap):
    spend_the_day(gemini, PRO)
    llm = stock(api_key="own-key", temperature=0.1, additional_headers={"x-team": "a"})
    wrap(llm).invoke("Hello")
    first, second = gemini.requests
    assert (second.key, second.headers["x-team"], second.body) == ("own-key", "a", first.body)


def test_configured_fallback_keeps_its_settings_and_callbacks(gemini, wrap):
    spend_the_day(gemini, PRO)
    first, second = Recorder(), Recorder()
    fallback = stock(FLASH, api_key="other-key", temperature=0.5, callbacks=[second])
    wrap(stock(callbacks=[first]), [fallback]).invoke("Hello")
    assert gemini.answered[0].key == "other-key"
    assert config_of(gemini.answered[0])["temperature"] == 0.5
    assert first.calls == second.calls == {"start": 1, "end": 1}


def test_wrapping_twice_adds_no_model_twice(gemini, wrap):
    llm = wrap(wrap(stock()), [FLASH, PRO, LITE])
    gemini.outage(None, kind="zero_quota")
    with pytest.raises(QuotaError):
        llm.invoke("Hello")
    assert [request.model for request in gemini.requests] == [PRO, FLASH, LITE]


def test_model_keeps_its_guard_unless_another_is_given(gemini, chat, clock):
    own, other = [], []
    llm = chat(guard=QuotaGuard(clock=clock, on_event=own.append))
    quota_aware(llm).invoke("Hello")
    quota_aware(llm, guard=QuotaGuard(clock=clock, on_event=other.append)).invoke("Hello")
    assert len(own) == len(other) == 1


async def test_events_name_the_model_as_before(wrap):
    events = wrap(PROMPT | stock()).astream_events(
        {"question": "Hi"}, include_names=["ChatGoogleGenerativeAI"]
    )
    assert "on_chat_model_stream" in [event["event"] async for event in events]


@pytest.mark.parametrize("times", [1, 2])
def test_retry_repeats_other_failures_but_not_a_quota_failure(gemini, wrap, times):
    runs = []
    steps = (lambda text: runs.append(text) or text) | stock().with_structured_output(City)
    chain = steps.with_retry(wait_exponential_jitter=False)
    for _ in range(times):
        chain = wrap(chain, [])
    gemini.script("Not JSON.", None, Failure("daily_quota"))

    assert isinstance(chain.invoke("first"), City)
    with pytest.raises(QuotaError):
        chain.invoke("second")
    assert runs == ["first", "first", "second"]


def test_retry_keeps_its_own_condition(gemini, wrap):
    llm = stock().with_structured_output(City).with_retry(retry_if_exception_type=(KeyError,))
    gemini.script("Not JSON.")
    with pytest.raises(ValueError, match="Invalid json"):
        wrap(llm).invoke("Hello")
    assert len(gemini.requests) == 1


def test_configured_field_reaches_the_fallback(gemini, wrap):
    spend_the_day(gemini, PRO)
    llm = wrap(stock().configurable_fields(temperature=TEMPERATURE))
    llm.with_config(CONFIG).bind_tools([add]).invoke("Hello")
    assert wire(gemini) == FELL_BACK
    assert config_of(gemini.answered[0])["temperature"] == 0.25
    assert [spec.id for spec in llm.config_specs] == ["temperature"]


def test_more_fields_can_be_made_configurable_after_wrapping(gemini, wrap):
    spend_the_day(gemini, PRO)
    llm = wrap(stock().configurable_fields(temperature=TEMPERATURE))
    llm = llm.configurable_fields(seed=ConfigurableField(id="seed"))
    llm.invoke("Hello", {"configurable": {"temperature": 0.25, "seed": 7}})
    assert config_of(gemini.answered[0]).items() >= {"temperature": 0.25, "seed": 7}.items()


def test_other_vendors_alternative_is_left_alone(gemini, wrap):
    llm = wrap(stock().configurable_alternatives(WHICH, other=other_vendor("Mine.")))
    assert llm.invoke("Hello", {"configurable": {"which": "other"}}).text == "Mine."
    assert gemini.requests == []


def test_model_chosen_at_call_time_stays_guarded_through_later_bindings(gemini, wrap):
    spend_the_day(gemini, PRO)
    llm = wrap(init_chat_model(), [stock(FLASH)])
    chosen = {"configurable": {"model": f"google_genai:{PRO}"}}
    assert isinstance(llm.with_structured_output(City).invoke("Hello", chosen), City)
    assert llm.with_config(chosen).bind_tools([add], tool_choice="add").invoke("Hi").tool_calls
    assert wire(gemini) == [*FELL_BACK, (FLASH, None)]


async def test_history_records_each_exchange_once(gemini, wrap):
    history = InMemoryChatMessageHistory()
    chain = wrap(with_history(stock(), history))
    gemini.script(Failure("rate_limit", retry_after=1), "One.", Failure("daily_quota"), "Two.")
    chain.invoke("First", CONFIG)
    await chain.ainvoke("Second", CONFIG)
    assert [message.text for message in history.messages] == ["First", "One.", "Second", "Two."]
    assert gemini.answered[-1].texts == ["First", "One.", "Second"]


def test_text_model_reports_each_token_once(gemini, wrap):
    recorder = Recorder()
    gemini.script(Failure("daily_quota"), "aabbcc")
    llm = wrap(GoogleGenerativeAI(model=PRO, callbacks=[recorder]))
    assert "".join(llm.stream("Hello")) == "".join(recorder.tokens) == "aabbcc"


def test_text_model_caches_only_whole_answers(gemini, wrap):
    llm = wrap(GoogleGenerativeAI(model=PRO, cache=InMemoryCache()))
    press(gemini, llm)
    llm.invoke(long_prompt())
    llm.invoke(long_prompt())
    assert len(gemini.requests) == 2


def test_text_model_stays_guarded_when_made_configurable(gemini, wrap):
    spend_the_day(gemini, PRO)
    llm = wrap(GoogleGenerativeAI(model=PRO)).configurable_fields(temperature=TEMPERATURE)
    llm.invoke("Hello", CONFIG)
    assert wire(gemini) == FELL_BACK
    assert config_of(gemini.answered[0])["temperature"] == 0.25


@pytest.mark.parametrize("hide", [lambda llm: RunnableLambda(llm.invoke), create_agent])
def test_model_out_of_reach_raises_and_names_the_fix(wrap, hide):
    with pytest.raises(ValueError, match=r"function or a compiled graph.*QuotaMiddleware"):
        wrap(hide(stock()))


def test_chain_without_gemini_raises(wrap):
    with pytest.raises(ValueError, match="found no Gemini model"):
        wrap(PROMPT | other_vendor())
    with pytest.raises(ValueError, match="found no Gemini model"):
        wrap(init_chat_model("openai:any", configurable_fields=["temperature"]))


def test_bad_arguments_name_the_fix(gemini):
    with pytest.raises(TypeError, match="takes a Runnable"):
        quota_aware(PRO)
    with pytest.raises(TypeError, match="must be a list"):
        quota_aware(stock(), fallbacks=FLASH)
    with pytest.raises(TypeError, match="a name or a ChatGoogleGenerativeAI"):
        quota_aware(stock(), fallbacks=[other_vendor()])


def test_ordinary_rag_chain_is_guarded(gemini, wrap):
    store = InMemoryVectorStore.from_texts(["Nightly."], DeterministicFakeEmbedding(size=8))
    context = itemgetter("question") | store.as_retriever() | (lambda found: found[0].page_content)
    prompt = ChatPromptTemplate.from_template("{context} {question}")
    chain = wrap({"context": context, "question": itemgetter("question")} | prompt | stock())
    spend_the_day(gemini, PRO)
    chain.invoke({"question": "When?"})
    assert (wire(gemini), gemini.answered[-1].text) == (FELL_BACK, "Nightly. When?")


class OwnRetriever(BaseRetriever):
    embeddings: Embeddings

    def _get_relevant_documents(self, query):
        self.embeddings.embed_query(query)
        return []


def test_stock_embeddings_in_a_retrievers_own_field_are_guarded(gemini, wrap):
    retriever = OwnRetriever(embeddings=GoogleGenerativeAIEmbeddings(model=EMBEDDING))
    gemini.script(Failure("rate_limit", retry_after=5))
    wrap(retriever | str | stock()).invoke("When?")
    assert wire(gemini) == [(EMBEDDING, "rate_limit"), (EMBEDDING, None), (PRO, None)]


def test_chain_whose_model_is_chosen_at_call_time_runs_a_batch(gemini, wrap):
    chosen = {"configurable": {"model": f"google_genai:{PRO}"}}
    wrap(init_chat_model() | StrOutputParser()).batch(["One", "Two"], chosen)
    assert wire(gemini) == [(PRO, None)] * 2


def test_a_users_own_class_keeps_its_state_and_hears_of_no_subclass(gemini, guard):
    registry = {}

    class Registered(RunnableSerializable):
        def __init_subclass__(cls, key):
            registry[key] = cls

    class Ask(Registered, key="ask"):
        llm: object
        _prefix: str = ""

        def invoke(self, input, config=None):
            return self.llm.invoke(self._prefix + input)

    original = Ask(llm=stock())
    original._prefix = "Say "
    (answer,) = quota_aware(original, guard=guard).stream("hello")
    assert "gemini_quota" in answer.response_metadata
    assert (gemini.requests[0].text, registry) == ("Say hello", {"ask": Ask})
