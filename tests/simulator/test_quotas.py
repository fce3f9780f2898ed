from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from google import genai
from google.genai.errors import APIError

from gemini_quota.testing import Failure, Quota, Reply, Spend
from tests.simulator.calls import FLASH, PRO, ask, detail, refusal, violation


def test_fixed_window_reopens_on_the_clocks_minute(gemini, client, clock):
    gemini.quotas[PRO] = Quota(rpm=1)
    clock.advance(52.25)
    ask(client)

    error = refusal(client)
    assert error.message.endswith("Please retry in 7.75s.")
    assert detail(error, "RetryInfo")["retryDelay"] == "7s"
    clock.advance(7)
    refusal(client)
    clock.advance(0.75)
    assert ask(client).text


def test_sliding_window_frees_one_place_as_each_request_ages(gemini, client, clock):
    gemini.quotas[PRO] = Quota(rpm=2, sliding=True)
    for _ in range(2):
        clock.advance(25)
        ask(client)

    assert "retry in 35s" in refusal(client).message
    clock.advance(35)
    ask(client)
    assert "retry in 25s" in refusal(client).message


def test_token_limit_waits_until_the_whole_request_fits(gemini, client, clock):
    gemini.quotas[PRO] = Quota(tpm=300, sliding=True)
    for _ in range(3):
        ask(client, "word" * 100)
        clock.advance(10)

    error = refusal(client, "word" * 200)
    assert "InputTokens" in violation(error)["quotaId"]
    assert "retry in 40s" in error.message


def test_request_larger_than_the_token_limit_is_refused_in_an_empty_window(gemini, client):
    gemini.quotas[PRO] = Quota(tpm=10)
    assert violation(refusal(client, "word" * 11))["quotaValue"] == "10"


def test_refused_requests_use_no_quota(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=1, tpm=10)
    gemini.script(Failure("overloaded"), Reply(then=Failure("overloaded")))
    codes = [refusal(client, text).code for text in ("word" * 11, "Hello", "Hello")]
    assert codes == [429, 503, 503]
    assert ask(client).text


def test_error_states_a_limit_other_than_the_one_admitted(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=3, stated_rpm=2)
    for _ in range(3):
        ask(client)
    assert violation(refusal(client))["quotaValue"] == "2"


def test_spent_day_outranks_the_minute_and_offers_a_short_delay(gemini, client, clock):
    gemini.quotas[PRO] = Quota(rpm=1, rpd=1)
    ask(client)
    clock.advance(30)

    error = refusal(client)
    assert "PerDay" in violation(error)["quotaId"]
    assert detail(error, "RetryInfo")["retryDelay"] == "30s"


def test_day_resets_at_midnight_pacific(gemini, client, clock):
    gemini.quotas[PRO] = Quota(rpd=1)
    ask(client)
    clock.advance(20 * 3600 - 1)  # The clock starts at 04:00 Pacific.
    refusal(client)
    clock.advance(1)
    assert ask(client).text


def test_zero_limit_has_no_quota_value(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=0)
    error = refusal(client)
    assert "limit: 0" in error.message
    assert "quotaValue" not in violation(error)


def test_limit_set_later_finds_earlier_usage(gemini, client):
    ask(client)
    gemini.quotas[f"models/{PRO}"] = Quota(rpd=1)
    assert refusal(client).code == 429


def test_star_limits_each_unlisted_model_separately(gemini, client):
    gemini.quotas = {"*": Quota(rpm=1), "other": Quota()}
    for model in PRO, FLASH, "other", "other":
        ask(client, model=model)
    assert refusal(client).code == 429


def test_keys_and_models_count_separately(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=1)
    ask(client)
    ask(client, model=FLASH)
    ask(genai.Client(api_key="another"))
    assert refusal(client, service_tier="standard").code == 429


def test_vertex_counts_by_project_and_gives_no_delay(gemini, vertex):
    gemini.quotas[PRO] = Quota(rpm=1)
    ask(vertex("one"))
    ask(vertex("two"))

    error = refusal(vertex("one"))
    assert "requests_per_minute_per_project" in error.message
    assert "details" not in error.details["error"]
    assert [request.project for request in gemini.requests] == ["one", "two", "one"]


@pytest.mark.parametrize(("explicit", "words"), [(True, "spend-based"), (False, "check quota")])
def test_spend_rolls_across_models_and_bills_thinking_as_output(
    gemini, client, clock, explicit, words
):
    gemini.spend = Spend(tokens=2 * (100 + 6 * (1 + 50)), window=600, explicit=explicit)
    gemini.reply = lambda request: Reply("Yes.", thinking_tokens=50)
    ask(client, "word" * 100)
    clock.advance(100)
    ask(client, "word" * 100, FLASH)

    clock.advance(499)
    assert words in refusal(client, model="other").message
    clock.advance(1)
    assert ask(client).text


def test_project_with_a_spend_limit_is_not_on_the_free_tier(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=0)
    assert violation(refusal(client))["quotaId"].endswith("-FreeTier")
    gemini.spend = Spend()
    assert "free" not in str(refusal(client)).lower()


def test_concurrent_callers_get_exactly_the_quota(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=25)

    def attempt(_):
        with suppress(APIError):
            ask(client)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(attempt, range(80)))
    assert (len(gemini.answered), len(gemini.refused)) == (25, 55)
