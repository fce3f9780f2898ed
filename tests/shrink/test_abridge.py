import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemini_quota._shrink.abridge import MARKER, abridge
from gemini_quota._shrink.tokens import best_count
from tests.shrink.corpus import chinese, context, passage

pytestmark = pytest.mark.usefixtures("either_counter")


def ends(text, tokens=2_000):
    return abridge(text, tokens, best_count()).split(MARKER)


@pytest.mark.parametrize(
    ("inside", "between"),
    [("\n", "\n\n"), ("\r\n", "\r\n\r\n"), (". ", "\n"), (". ", "\r\n"), (" ", ". "), ("-", " ")],
)
def test_cuts_fall_on_the_strongest_boundary_there_is(inside, between):
    head, tail = ends(between.join(f"<{n}{inside}alpha{inside}beta>" for n in range(3_000)))
    assert head.removesuffix(".").endswith(">")
    assert tail.startswith("<")


def test_chinese_is_cut_between_sentences():
    head, tail = ends("".join(f"甲{chinese(20, n)}。" for n in range(1_000)))
    assert head.endswith("。")
    assert tail.startswith("甲")


@pytest.mark.parametrize("text", ["ab" * 50_000, chinese(30_000)], ids=["ascii", "cjk"])
def test_text_without_any_boundary_is_cut_between_characters(text):
    count = best_count()
    assert 1_800 < count(abridge(text, 2_000, count)) <= 2_000


def test_a_distant_paragraph_break_does_not_waste_the_allowance():
    head, tail = ends(f"Read this.\n\n{passage(1, 20_000)}\n\nWhy?")
    assert best_count()(head + tail) > 1_800


def test_more_of_the_head_is_kept_than_of_the_tail():
    head, tail = ends(context(20_000))
    assert len(head) > 2 * len(tail)


def test_a_label_deep_in_a_document_is_not_taken_for_the_question():
    text = f"{context(10_000)}\nQuestion: an FAQ entry\n{context(10_000, first=500)}"
    assert "an FAQ entry" not in "".join(ends(text))


@given(st.text(min_size=1), st.integers(1, 2_000), st.integers(64, 3_000))
def test_any_text_keeps_its_own_two_ends_and_fits(piece, repeats, tokens):
    text, count = piece * repeats, best_count()
    result = abridge(text, tokens, count)
    assert len(result) <= len(text)
    assert count(result) <= tokens * 1.05
    if result != text:
        head, tail = result.split(MARKER)
        assert text.startswith(head)
        assert text.endswith(tail)
