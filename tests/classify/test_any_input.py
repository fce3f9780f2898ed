import itertools
import json
import math
from collections.abc import Mapping
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemini_quota import Kind, classify
from gemini_quota._classify.exceptions import MAX_CAUSES
from gemini_quota._classify.facts import read_facts
from gemini_quota._classify.reply import read_reply
from gemini_quota._classify.rules import MAX_EVIDENCE, diagnose
from gemini_quota._classify.text import MAX_CHARS, MAX_EXCERPT, flatten
from tests.classify.payloads import DAY, KEY, MINUTE, quota, rpc

BODY = json.dumps(quota({MINUTE: 15, DAY: 250}))
words = st.sampled_from([*BODY.split(), KEY, "\\", "\\u", "\\ud800", "{", "'", "٤٢٩", "retry in"])
texts = st.lists(words | st.text(max_size=5), max_size=60).map(" ".join)
values = st.recursive(
    st.none() | st.integers() | st.floats() | st.binary() | texts,
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.sampled_from(["error", "code", "message", "quotaValue", 1]), inner)
    ),
    max_leaves=12,
)


@given(values, st.none() | st.integers(0, 700), st.none() | st.text())
def test_any_value_gets_a_sound_diagnosis(value, status, retry_after):
    found = classify(value, status=status, headers={"retry-after": retry_after})
    assert found.retry_after is None or 0 <= found.retry_after < math.inf
    assert len(found.message) <= MAX_EXCERPT and len(found.evidence) <= MAX_EVIDENCE
    assert KEY not in str(asdict(found))
    assert found.message.encode().decode() == found.message


@given(values)
def test_no_body_needs_the_safety_net(value):
    assert diagnose(read_facts(read_reply(value))) == classify(value)


@given(texts)
def test_a_users_exception_is_other_whatever_it_says(text):
    assert classify(ValueError(text)).kind is Kind.OTHER


@given(st.text())
def test_a_429_is_never_an_error_in_the_request(message):
    kind = classify(rpc(429, f"The input token count exceeds the token limit. {message}")).kind
    assert kind not in (Kind.CONTEXT_OVERFLOW, Kind.BAD_REQUEST, Kind.OTHER)


def test_a_daily_quota_cut_anywhere_is_never_taken_for_something_permanent():
    kinds = {classify(BODY[:end], status=429).kind for end in range(len(BODY))}
    assert kinds == {Kind.UNKNOWN_429, Kind.RATE_LIMIT, Kind.DAILY_QUOTA}


@pytest.mark.parametrize("unit", ["{", "\\", '"', "9", " ", '{"error":', "limit: ", "model "])
def test_only_the_ends_of_a_huge_text_are_read(unit):
    padding = unit * (5_000_000 // len(unit))
    assert len(flatten(padding + BODY + padding)) <= MAX_CHARS + 1
    assert classify(padding + BODY + padding).kind is Kind.OTHER
    assert classify(f"{padding}\n{BODY}").kind is Kind.DAILY_QUOTA


def test_an_endless_mapping_is_read_only_so_far():
    counter = itertools.count()

    class Endless(Mapping):
        def __iter__(self):
            return counter

        def __getitem__(self, key):
            return self

        def __len__(self):
            return 1

    assert classify(Endless(), status=503).kind is Kind.OVERLOADED
    assert next(counter) < MAX_CHARS


def test_deep_nesting_does_not_hide_the_error_around_it():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    assert classify({"error": {"junk": deep, "code": 503}}).kind is Kind.OVERLOADED


def test_causes_are_followed_only_so_far_and_may_loop():
    error = TimeoutError()
    for depth in range(1, MAX_CAUSES + 1):
        cause, error = error, RuntimeError()
        error.__cause__ = cause
        assert classify(error).kind is (Kind.NETWORK if depth < MAX_CAUSES else Kind.OTHER)
    error.__cause__ = error
    assert classify(error).kind is Kind.OTHER


def test_an_exception_that_cannot_be_printed_is_other():
    class BrokenError(Exception):
        status_code = 429

        def __str__(self):
            raise RuntimeError

    assert classify(BrokenError()).kind is Kind.OTHER


def test_text_is_never_evaluated(tmp_path):
    marker = tmp_path / "ran"
    found = classify(f"{{'error': {{'code': 503, 'x': open({str(marker)!r}, 'w')}}}}")
    assert found.kind is Kind.OVERLOADED
    assert not marker.exists()
