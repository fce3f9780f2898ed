"""The tenacity strategies, around clients that no guard wraps."""

import openai
import pytest
import tenacity
from google import genai

from gemini_quota.retry import retry_if_transient, wait_server_delay
from gemini_quota.testing import Failure, Quota
from tests.names import FLASH


@pytest.fixture(params=["genai", "openai"])
def ask(request, gemini):
    if request.param == "genai":
        client = genai.Client()
        return lambda: client.models.generate_content(model=FLASH, contents="Hello")
    url = f"{gemini.url}/v1beta/openai/"
    client = openai.OpenAI(base_url=url, api_key=gemini.api_key, max_retries=0)
    messages = [{"role": "user", "content": "Hello"}]
    return lambda: client.chat.completions.create(model=FLASH, messages=messages)


def retrying(clock, **wait):
    return tenacity.Retrying(
        retry=retry_if_transient(),
        wait=wait_server_delay(**wait),
        stop=tenacity.stop_after_attempt(6),
        sleep=clock.advance,
    )


def test_one_wait_of_the_servers_delay_outlasts_the_minute(ask, gemini, clock):
    gemini.quotas[FLASH] = Quota(rpm=1)
    ask()
    retrying(clock)(ask)
    assert (len(gemini.answered), len(gemini.refused)) == (2, 1)
    assert clock.elapsed < 62


def test_an_error_with_no_delay_waits_as_the_fallback_says(ask, gemini, clock):
    gemini.script(Failure("overloaded"), Failure("network"), Failure("unknown_429"))
    retrying(clock, fallback=tenacity.wait_fixed(7))(ask)
    assert (len(gemini.requests), clock.elapsed) == (4, 21)


@pytest.mark.parametrize(
    "failure",
    [
        *map(Failure, ["daily_quota", "zero_quota", "billing", "bad_request", "auth"]),
        Failure("overloaded", headers={"Retry-After": "31174"}),
    ],
)
def test_what_no_short_wait_cures_is_raised_at_once(ask, gemini, clock, failure):
    gemini.script(failure)
    with pytest.raises((genai.errors.APIError, openai.APIStatusError)):
        retrying(clock)(ask)
    assert (len(gemini.requests), clock.elapsed) == (1, 0)


def test_a_bug_is_not_retried(clock):
    with pytest.raises(ValueError):
        retrying(clock)(int, "429 RESOURCE_EXHAUSTED")
    assert clock.elapsed == 0
