"""A model that rejects a setting which the user did not choose for it is asked without it."""

import pytest

from gemini_quota.testing import Failure, Quota
from tests.shrink.apps import model, user
from tests.shrink.corpus import passage

FIRST, SECOND = "gemini-3.5-flash", "gemini-3.1-flash-lite"
VAGUE = "Request contains an invalid argument."
SETTINGS = {
    "thinking_budget": {"thinking_config": {"thinking_budget": 0}},
    "thinking_level": {"thinking_config": {"thinking_level": "low"}},
    "include_thoughts": {"thinking_config": {"include_thoughts": True}},
    "presencePenalty": {"presence_penalty": 0.5},
    "temperature": {"temperature": 0.25},
    "topK": {"top_k": 3},
    "mediaResolution": {"media_resolution": "MEDIA_RESOLUTION_LOW"},
}


def has(request, word):
    return word.lower().replace("_", "") in str(request.body).lower().replace("_", "")


def reject(gemini, word, message=VAGUE):
    error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
    failure = Failure(status=400, body={"error": error})
    gemini.reply = lambda request: failure if has(request, word) else None


@pytest.fixture
def ask(framework, gemini, guard):
    """Asks a chain whose first model is out of quota, and returns the fallback's requests."""
    gemini.quotas[FIRST] = Quota(rpd=0)
    app = framework(guard, [FIRST, SECOND])

    def ask(**config):
        gemini.requests.clear()
        app.send(app.messages([user("Hello")]), **config)
        return [request for request in gemini.requests if request.model == SECOND]

    return ask


@pytest.mark.parametrize("word", SETTINGS)
def test_a_fallback_is_asked_without_what_a_vague_400_is_about(ask, gemini, guard, word):
    reject(gemini, word)
    with guard.track() as events:
        first, *_, last = ask(**SETTINGS[word])
    assert has(first, word) and not last.refused
    assert [event for event in events if event.type == "shrink" and event.model == SECOND]
    assert len(ask(**SETTINGS[word])) == 1


def test_a_setting_that_was_withdrawn_in_vain_is_sent_again(ask, gemini):
    reject(gemini, "topK")
    config = SETTINGS["thinking_budget"] | SETTINGS["topK"]
    assert len(ask(**config)) == 3
    (request,) = ask(**config)
    assert has(request, "thinking_budget")


def test_a_setting_that_the_error_names_goes_alone(ask, gemini):
    reject(gemini, "presencePenalty", "Penalty is not enabled for this model")
    _, answered = ask(**SETTINGS["thinking_budget"], **SETTINGS["presencePenalty"])
    assert has(answered, "thinking_budget")


def test_a_request_that_is_wrong_anyway_is_raised_and_teaches_nothing(ask, gemini):
    reject(gemini, "Hello")
    with pytest.raises(Exception, match=VAGUE):
        ask(**SETTINGS["thinking_budget"])
    gemini.reply = lambda _: None
    assert has(ask(**SETTINGS["thinking_budget"])[0], "thinking_budget")


def test_the_users_cap_is_never_left_out(ask, gemini):
    reject(gemini, "maxOutputTokens")
    with pytest.raises(Exception, match=VAGUE):
        ask(max_output_tokens=5_000)


def test_the_first_models_settings_are_the_users_own(framework, gemini, guard):
    reject(gemini, "thinking_budget")
    app = framework(guard, [FIRST, SECOND])
    with pytest.raises(Exception, match=VAGUE):
        app.send(app.messages([user("Hello")]), **SETTINGS["thinking_budget"], top_k=3)
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("word", ["maxOutputTokens", "thinking_level", "word for word"])
def test_a_change_that_the_guard_made_under_pressure_is_withdrawn(pressed, gemini, word):
    app, document = pressed(), user(passage(1, 3_000))
    reject(gemini, word)
    app.send(app.messages([document, model("Read."), document]))
    assert has(gemini.requests[0], word) and not gemini.requests[-1].refused
