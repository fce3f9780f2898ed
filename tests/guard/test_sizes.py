"""Estimates, as reported usage corrects them."""

from gemini_quota._call.sizes import Notes, PromptSize
from gemini_quota._values.price import Usage


def test_media_that_has_been_seen_counts_for_what_was_reported():
    sizes, video = Notes(), PromptSize(100, {"talk": 28_500})
    assert sizes.guessed(video) == 28_500
    sizes._learn_input(video, None, Usage(340_100))
    assert (sizes.input(video, None), sizes.guessed(video)) == (340_100, 0)


def test_new_media_is_guessed_by_how_wrong_the_last_guesses_were():
    sizes = Notes()
    for name in "abcdefghij":
        sizes._learn_input(PromptSize(0, {name: 1_000}), None, Usage(10_000))
    assert 9_500 < sizes.input(PromptSize(0, {"new": 1_000}), None) <= 10_000


def test_an_explicit_cache_reserves_its_tokens():
    sizes, question = Notes(), PromptSize(10, {})
    assert sizes.input(question, "cache") > 10
    sizes._learn_input(question, "cache", Usage(90_010, cached_tokens=90_000))
    assert [sizes.input(question, cache) for cache in ("cache", None)] == [90_010, 10]
