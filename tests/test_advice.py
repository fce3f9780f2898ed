import pytest

from gemini_quota import Diagnosis, Kind
from gemini_quota._report.advice import CASES, advice, cause, duration, waiting


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_has_words_that_leave_out_the_servers_message(kind):
    assert "secret" not in cause(Diagnosis(kind, message="secret", evidence="secret"))
    assert advice(Diagnosis(kind)).endswith(".") and waiting(kind).endswith(".")


def test_an_alias_that_is_not_found_is_not_answered_with_an_alias():
    words = advice(Diagnosis(Kind.MODEL_UNAVAILABLE, model="gemini-flash-latest"))
    assert 'location="global"' in words and "models=[" in words


def test_no_cause_begins_another_since_pastes_are_read_by_them():
    causes = [cause(diagnosis) for diagnosis in (*CASES, *map(Diagnosis, Kind))]
    assert sum(one.startswith(other) for one in causes for other in causes) == len(causes)


@pytest.mark.parametrize(
    ("diagnosis", "figure"),
    [
        (Diagnosis(Kind.DAILY_QUOTA, "requests", limit=250), "(250 requests)"),
        (Diagnosis(Kind.RATE_LIMIT, "requests", limit=1), "(1 request a minute)"),
        (Diagnosis(Kind.RATE_LIMIT, "input_tokens", limit=9_000), "(9,000 input tokens a minute)"),
    ],
)
def test_a_cause_gives_the_limit_with_its_unit(diagnosis, figure):
    assert figure in cause(diagnosis)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-1, "0 s"),
        (0.84, "0.8 s"),
        (42.4, "42 s"),
        (59.7, "1 min"),
        (90, "1 min 30 s"),
        (3_599.6, "1 h"),
        (22_320, "6 h 12 min"),
    ],
)
def test_a_duration_has_at_most_two_units(seconds, text):
    assert duration(seconds) == text
