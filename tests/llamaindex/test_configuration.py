import pytest
from llama_index.core.rate_limiter import BaseRateLimiter
from llama_index.core.types import PydanticProgramMode
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM
from llama_index.llms.google_genai import GoogleGenAI

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import PREDICTIONS, call, collect, config, forms, press, stock
from tests.names import EMBEDDING, FLASH, LITE, PRO, wire


class CountingLimiter(BaseRateLimiter):
    acquired = 0

    def acquire(self, num_tokens=0):
        self.acquired += 1

    async def async_acquire(self, num_tokens=0):
        self.acquired += 1


def test_constructing_makes_no_request(gemini):
    llm = QuotaAwareLLM()
    QuotaAwareEmbedding(EMBEDDING)
    assert llm.models == [PRO, FLASH, LITE]
    assert llm.metadata.context_window > 1_000_000
    assert gemini.requests == []


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"models": []}, "Name at least one"),
        ({"models": PRO}, "must be a list"),
        ({"model": PRO, "models": [FLASH]}, "not both"),
        ({"models": [object()]}, "a name or a GoogleGenAI"),
        ({"guard": {"max_wait": 5}}, "must be a QuotaGuard"),
        ({"max_wait": 5}, r"guard=QuotaGuard\(max_wait="),
        ({"temprature": 0}, "Did you mean temperature"),
        ({"top_p": 0.5}, "go in generation_config"),
        ({"generation_config": {"top_q": 0.5}}, "top_q"),
    ],
)
def test_a_bad_argument_names_the_fix(gemini, arguments, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        QuotaAwareLLM(**arguments)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"models": [EMBEDDING]}, "one embedding model"),
        ({"max_wait": 5}, r"guard=QuotaGuard\(max_wait="),
        ({"embed_batchsize": 5}, "Did you mean embed_batch_size"),
        ({"output_dimensionality": 8}, "go in embedding_config"),
        ({"embed_batch_size": 0}, "greater than 0"),
    ],
)
def test_a_bad_embedding_argument_names_the_fix(gemini, arguments, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        QuotaAwareEmbedding(EMBEDDING, **arguments)


@pytest.mark.parametrize("wrapper", [QuotaAwareLLM, QuotaAwareEmbedding])
def test_a_missing_key_names_the_variable(gemini, monkeypatch, wrapper):
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="Set GOOGLE_API_KEY"):
        patch.delenv("GOOGLE_API_KEY")
        wrapper(PRO)


def test_a_keyword_that_would_reach_no_model_is_an_error(gemini):
    with pytest.raises(TypeError, match="temperature would have no effect"):
        QuotaAwareLLM(stock(PRO), temperature=0)


def test_http_options_are_used_and_left_alone(gemini):
    options = {"headers": {"x-team": "search"}}
    QuotaAwareLLM(PRO, http_options=options).complete("Hello")
    assert gemini.requests[0].headers["x-team"] == "search"
    assert options == {"headers": {"x-team": "search"}}


def test_the_users_timeout_ends_a_silent_request(gemini, guard):
    gemini.script(*[Reply(silence=30)] * 30, model=PRO)
    impatient = stock(PRO, http_options={"timeout": 50})
    response = QuotaAwareLLM(models=[impatient, FLASH], guard=guard).complete("Hello")
    assert response.additional_kwargs["gemini_quota"]["model"] == FLASH


def test_a_configured_model_keeps_its_settings_and_is_left_unchanged(gemini, guard):
    model = GoogleGenAI(
        PRO,
        api_key="its-own",
        temperature=0.3,
        system_prompt="Be brief.",
        pydantic_program_mode=PydanticProgramMode.LLM,
    )
    before = dict(vars(model)), dict(model._generation_config)
    llm = QuotaAwareLLM(model, guard=guard)

    press(gemini, llm)

    assert (gemini.answered[-1].key, config(gemini.answered[-1])["temperature"]) == ("its-own", 0.3)
    assert (llm.system_prompt, llm.pydantic_program_mode) == ("Be brief.", PydanticProgramMode.LLM)
    assert (vars(model), model._generation_config) == before


@pytest.mark.parametrize("method", forms("chat") + PREDICTIONS)
async def test_a_configured_models_own_retries_are_off(gemini, clock, method):
    retries = {"retry_options": {"attempts": 5, "initial_delay": 0.01}}
    model = stock(PRO, max_retries=5, http_options=retries)
    gemini.outage(PRO)

    with pytest.raises(QuotaError) as caught:
        await collect(call(QuotaAwareLLM(model, guard=QuotaGuard(max_wait=0, clock=clock)), method))

    assert wire(gemini) == [(PRO, "overloaded")]
    assert caught.value.attempts == 1


@pytest.mark.parametrize("options", [{}, {"retry_options": {"attempts": 5, "initial_delay": 0.01}}])
def test_the_sdk_does_not_retry_whatever_a_call_asks_for(gemini, clock, options):
    llm = QuotaAwareLLM(PRO, guard=QuotaGuard(max_wait=0, clock=clock))
    gemini.outage(PRO)

    with pytest.raises(QuotaError):
        llm.complete("Hello", generation_config={"http_options": options})

    assert wire(gemini) == [(PRO, "overloaded")]


@pytest.mark.parametrize("method", ["chat", "astream_chat", "structured_predict"])
async def test_a_configured_models_rate_limiter_counts_its_own_requests(gemini, guard, method):
    pro, flash = (stock(name, rate_limiter=CountingLimiter()) for name in (PRO, FLASH))
    gemini.script(Failure("rate_limit"), Failure("daily_quota"))
    await collect(call(QuotaAwareLLM(models=[pro, flash], guard=guard), method))
    assert (pro.rate_limiter.acquired, flash.rate_limiter.acquired) == (2, 1)


def test_metadata_holds_for_every_model_of_the_chain(gemini):
    small = stock(FLASH, context_window=32_000, max_tokens=8_000, is_function_calling_model=False)
    metadata = QuotaAwareLLM(models=[PRO, small]).metadata
    assert (metadata.context_window, metadata.num_output) == (32_000, 8_000)
    assert (metadata.model_name, metadata.is_function_calling_model) == (PRO, False)


def test_metadata_is_the_stock_models(gemini):
    assert QuotaAwareLLM(PRO).metadata == GoogleGenAI(PRO).metadata


def test_metadata_is_the_same_under_pressure(gemini, llm):
    before = llm.metadata
    press(gemini, llm, steps=2)
    assert llm.metadata == before


def test_settings_read_as_the_first_models(gemini):
    llm = QuotaAwareLLM(models=[FLASH, LITE], temperature=0.4)
    assert (llm.model, llm.temperature) == (FLASH, 0.4)
