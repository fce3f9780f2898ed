import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemini_quota._shrink.abridge import MARKER, abridge
from gemini_quota._shrink.passages import passages, sentences
from gemini_quota._shrink.question import find_question
from gemini_quota._shrink.tokens import best_count
from tests.shrink.corpus import chinese, context, is_abridged, passage

FACT = "The night ferry to Oslo leaves at eleven."
QUESTION = "When does the night ferry leave?"


def cut(text, tokens=2_000):
    return abridge([{(0, 0): text}], find_question([text]), tokens, best_count()).get((0, 0), text)


def stating(*facts):
    """Eighty paragraphs, with the facts far from each other and from the ends."""
    paragraphs = [passage(n) for n in range(80)]
    for n, fact in enumerate(facts):
        paragraphs[23 + 31 * n] += f" {fact}"
    return "\n\n".join(paragraphs)


@pytest.mark.parametrize(
    ("inside", "between"),
    [("\n", "\n\n"), ("\r\n", "\r\n\r\n"), (". ", "\n"), (". ", "\r\n"), (" ", ". "), ("-", " ")],
)
def test_cuts_fall_on_the_strongest_boundary_there_is(inside, between):
    text = between.join(f"<{n}{inside}alpha{inside}beta>" for n in range(1_500))
    for run in cut(text).split(MARKER):
        assert run.startswith("<")
        assert run.rstrip().removesuffix(".").endswith(">")


def test_chinese_is_cut_between_sentences():
    for run in cut("".join(f"甲{chinese(20, n)}。" for n in range(400))).split(MARKER):
        assert run.startswith("甲")
        assert run.endswith("。")


@pytest.mark.parametrize(
    "text",
    ["ab" * 20_000, chinese(10_000), f"Read this.\n\n{passage(1, 10_000)}\n\nWhy?"],
    ids=["ascii", "cjk", "one paragraph"],
)
def test_text_with_few_boundaries_fills_its_room(either_counter, text):
    assert 1_700 < best_count()(cut(text)) <= 2_000


@pytest.mark.parametrize(
    "template",
    [
        "{question}\n\n{document}",
        "{document}\n\n{question}\nAnswer briefly. Cite the text.",
        "Be exact.\n\n{document}\n\nQuestion: {question}\nAnswer:",
        "{document}\n\nQuestion: {question}\n\n{more}",
        "{document}\n\nUSER QUESTION: {question}\n\n{more}",
        "{document}\n\n<question>{question}</question>\n\n{more}",
        "{document}\n\n{question}\n\nBe brief. Use English. Cite. Do not guess. Be kind. Stop.",
    ],
    ids=["first", "last", "labelled", "labelled, between documents", "capitals", "tag", "rules"],
)
@pytest.mark.parametrize("question", [QUESTION, "Give the hour at which the night ferry leaves."])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_passage_that_the_question_needs_stays(template, question, line_end):
    text = template.format(question=question, document=stating(FACT), more=context(4_000, 500))
    abridged = cut(text.replace("\n", line_end))
    assert FACT in abridged
    assert question in abridged


@pytest.mark.parametrize("removed", [r"\n+", r"[\n.?]+"], ids=["paragraphs", "sentence ends"])
@pytest.mark.parametrize("template", ["{0} {1}", "{1} {0}"], ids=["first", "last"])
def test_the_answer_stays_in_text_without(removed, template):
    text = re.sub(removed, " ", template.format(QUESTION, stating(FACT)))
    assert FACT.removesuffix(".") in cut(text)


@pytest.mark.parametrize(
    ("question", "fact"),
    [
        ("夜间渡轮什么时候出发", "开往奥斯陆的夜间渡轮十一点出发。"),
        ("Когда отправляются ночные паромы?", "Отправление ночного парома в одиннадцать."),
        ("Wann ist die Abfahrt der Fähre?", "Die Nachtfähre hat ihre Abfahrtszeit um elf."),
        ("เรือข้ามฟากออกเมื่อไร", "ทุกคืนเรือข้ามฟากออกตอนห้าทุ่ม"),
        ("रात की नौका कब निकलती है?", "रात की नौका ग्यारह बजे निकलेगी।"),
        ("متى تغادر العبارة الليلية؟", "وللعبارة الليلية موعد مغادرة ثابت."),
        ("야간 여객선은 언제 출발합니까?", "야간 여객선이 열한 시에 출발한다."),
    ],
    ids=["zh", "ru", "de", "th", "hi", "ar", "ko"],
)
def test_words_match_across_inflections_and_scripts(question, fact):
    assert fact in cut(f"{stating(fact)}\n\n{question}")


@pytest.mark.parametrize(
    ("question", "facts"),
    [
        (
            "Where was the author of Winter Harbour born?",
            ["Winter Harbour is a novel by Ida Quill.", "Ida Quill came from Bergen."],
        ),
        (
            "小说冬港的作者出生在哪里",
            ["小说冬港很有名\uff0c作者是林远山。", "林远山来自青岛。"],
        ),
        (
            "What does the valve that failed on the night ferry cost?",
            ["The valve that failed on the night ferry was an 88213.", "An 88213 sells for $40."],
        ),
        ("Is the ferry older than the lighthouse?", ["A ferry of 1950.", "A lighthouse of 1890."]),
    ],
    ids=["by a name", "without capitals", "by a number", "a comparison"],
)
def test_both_passages_of_a_two_step_question_stay(question, facts):
    abridged = cut(f"{stating(*facts)}\n\n{question}", 1_500)
    assert all(fact in abridged for fact in facts)


@pytest.mark.parametrize("request_", ["Summarise.", "Can you sum this up?"])
def test_a_question_that_singles_out_nothing_thins_the_text_evenly(request_):
    kept = re.findall(r"Passage (\d+) begins", cut(f"{request_}\n\n{context(16_000)}", 8_000))
    by_eighth = Counter(int(number) // 20 for number in kept)
    # The first and the last also hold the ends, which stay whole: 800 tokens, or eight passages.
    inner = [by_eighth[n] for n in range(1, 7)]
    assert min(inner) >= max(inner) - 2
    assert max(by_eighth.values()) <= max(inner) + 8


def test_a_retrievers_first_chunk_stays_though_it_shares_no_word_with_the_question():
    assert cut(f"{context(16_000)}\n\n{QUESTION}", 4_000).startswith(context(800))


def test_long_instructions_before_a_context_label_stay():
    opening = f"{passage(999, 800)}\nContext:"
    assert cut(f"{opening} {stating(FACT)}\n\n{QUESTION}").startswith(opening)


@given(st.text(), st.integers(1, 300))
def test_splitting_loses_no_character(piece, repeats):
    text = piece * repeats
    assert "".join(passages(text)) == "".join(sentences(text)) == text


@settings(max_examples=30)
@given(st.text(min_size=1), st.integers(1, 500), st.integers(512, 3_000))
def test_any_text_keeps_its_two_ends_and_its_order_and_fits(either_counter, piece, repeats, tokens):
    text = piece * repeats
    result = cut(text, tokens)
    assert best_count()(result) <= tokens * 1.05
    assert result == text or is_abridged(result, text)
    assert (result[0], result[-1]) == (text[0], text[-1])
