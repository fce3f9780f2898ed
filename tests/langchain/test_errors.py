"""What a user is told, and what nobody is."""

import logging
import pickle

import pytest
from langchain_core.load import dumps
from langchain_google_genai.chat_models import GoogleAPIError, GoogleRateLimitError

import langchain_gemini_quota
from gemini_quota import QuotaError, classify
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareEmbeddings, quota_aware
from tests.langchain.parts import WAYS, Recorder, add, ask, other_vendor, spend_the_day, stock
from tests.names import EMBEDDING, FLASH, LITE, PRO, wire


def test_public_names():
    assert langchain_gemini_quota.__all__ == [
        "QuotaAwareChatModel",
        "QuotaAwareCompressor",
        "QuotaAwareEmbeddings",
        "QuotaMiddleware",
        "quota_aware",
    ]


def test_default_chain_is_built_without_a_request(gemini, guard):
    llm = QuotaAwareChatModel(guard=guard).bind_tools([add])
    QuotaAwareEmbeddings(model=EMBEDDING)
    assert gemini.requests == []
    spend_the_day(gemini, PRO, FLASH)
    llm.invoke("Hello")
    assert [request.model for request in gemini.requests] == [PRO, FLASH, LITE]


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ({"models": []}, "Name at least one"),
        ({"models": PRO}, "must be a list"),
        ({"models": [PRO], "model": PRO}, "not both"),
        ({"models": [other_vendor()]}, "a name or a ChatGoogleGenerativeAI"),
        ({"max_wait": 5}, r"guard=QuotaGuard\(max_wait="),
        ({"guard": {"max_wait": 5}}, "must be a QuotaGuard"),
        ({"temprature": 0}, "Did you mean temperature"),
        ({"modles": [PRO]}, "Did you mean model"),
        ({"gaurd": None}, "Did you mean guard"),
        ({"calbacks": []}, "Did you mean callbacks"),
        ({"fallbacks": [FLASH]}, "List the fallbacks in models"),
    ],
)
def test_bad_configuration_names_the_fix(gemini, arguments, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        QuotaAwareChatModel(**arguments)


def test_setting_that_would_reach_no_model_is_refused(gemini):
    with pytest.raises(TypeError, match="Set them on the configured models"):
        QuotaAwareChatModel(model=stock(), temperature=0)


@pytest.mark.parametrize("wrapper", [QuotaAwareChatModel, QuotaAwareEmbeddings])
def test_missing_key_names_the_variable(wrapper):
    with pytest.raises(ValueError, match="GOOGLE_API_KEY"):
        wrapper(model=PRO)


@pytest.mark.parametrize("kind", ["daily_quota", "overloaded", "model_unavailable", "network"])
def test_quota_error_is_the_stock_one_unretryable_and_picklable(gemini, chat, kind):
    gemini.outage(None, kind=kind)
    with pytest.raises(GoogleRateLimitError, match=f"(?s){PRO}.*{FLASH}") as raised:
        chat().invoke("Hello")
    error = raised.value
    assert isinstance(error, QuotaError)
    assert error.is_retryable is False
    assert error.attempts == len(gemini.requests)
    assert classify(error).kind == classify(error.__cause__).kind == kind

    revived = pickle.loads(pickle.dumps(error))
    assert (type(revived), repr(vars(revived))) == (type(error), repr(vars(error)))
    assert str(revived) == str(error)


@pytest.mark.parametrize("kind", ["bad_request", "auth", "context_overflow"])
def test_callers_own_mistake_raises_the_stock_error_after_one_request(gemini, chat, api, kind):
    gemini.outage(PRO, kind=kind)
    errors = []
    for llm in stock(**api), chat(**api):
        with pytest.raises(Exception) as raised:
            llm.invoke("Hello")
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]
    assert wire(gemini) == [(PRO, kind)] * 2


def test_retry_on_the_wrapper_leaves_a_quota_failure_alone(gemini, chat):
    recorder = Recorder()
    spend_the_day(gemini, PRO)
    with pytest.raises(QuotaError):
        chat(PRO, callbacks=[recorder]).bind_tools([add]).with_retry().invoke("Hello")
    assert recorder.calls == {"start": 1, "error": 1}


def test_no_repr_dump_trace_or_log_holds_a_key(gemini, chat, guard, caplog):
    caplog.set_level(logging.DEBUG, "gemini_quota")
    key, recorder = "AIza" + "k" * 35, Recorder()
    llm = chat(PRO, stock(FLASH, api_key=key), api_key=key, callbacks=[recorder])
    echo = {"error": {"code": 429, "message": f"Quota exceeded for api_key:{key}, limit: 0"}}
    gemini.script(Failure("daily_quota"), None, Failure(status=429, body=echo))
    answer = llm.invoke("Hello")
    with pytest.raises(QuotaError) as raised:
        llm.invoke("Hello")

    chain = quota_aware(stock(api_key=key).bind_tools([add]), guard=guard)
    embeddings = QuotaAwareEmbeddings(model=EMBEDDING, api_key=key)
    shown = [llm, llm.model_dump(), llm.asdict(), dumps(llm), chain, dumps(chain), embeddings]
    shown += [answer, raised.value, vars(raised.value), recorder.trace, caplog.text]
    assert [item for item in shown if key in f"{item} {item!r}"] == []
    assert f"using {FLASH} instead" in caplog.text


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize(
    ("kind", "cause"), [("daily_quota", GoogleRateLimitError), ("overloaded", GoogleAPIError)]
)
async def test_the_cause_is_the_stock_models_own_error(gemini, chat, api, how, kind, cause):
    gemini.outage(PRO, kind=kind)
    with pytest.raises(QuotaError) as raised:
        await ask(chat(PRO, **api), how)
    assert isinstance(raised.value.__cause__, cause)
    assert not isinstance(raised.value.__cause__, QuotaError)
