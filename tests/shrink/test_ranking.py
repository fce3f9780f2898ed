import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemini_quota._shrink.ranking import Reductions, keep_best
from gemini_quota._shrink.tokens import best_count
from gemini_quota._values.options import Shrink
from gemini_quota._values.prompt import Turn
from tests.shrink.corpus import chinese, passage

DOCUMENTS = [passage(n, 2_000) for n in range(5)]


@pytest.mark.usefixtures("either_counter")
class TestKeepBest:
    def test_the_highest_scores_stay_in_their_original_order(self):
        assert keep_best(DOCUMENTS, [0.1, 0.8, -3, 0.9, 0], steps=1, shrink=Shrink()) == [1, 3]

    @pytest.mark.parametrize("scores", [[None] * 5, [math.nan] * 5, [1] * 5])
    def test_all_stay_without_a_ranking(self, scores):
        assert keep_best(DOCUMENTS, scores, steps=1, shrink=Shrink()) == [0, 1, 2, 3, 4]

    def test_one_without_a_score_stays_among_ranked_ones(self):
        assert keep_best(DOCUMENTS, [0, 1, 2, 3, None], steps=1, shrink=Shrink()) == [3, 4]

    @pytest.mark.parametrize(
        ("steps", "shrink"),
        [(0, Shrink()), (2, Shrink(documents=False)), (2, Shrink(min_input_tokens=50_000))],
    )
    def test_all_stay_without_pressure_permission_or_bulk(self, steps, shrink):
        assert keep_best(DOCUMENTS, range(5), steps=steps, shrink=shrink) == [0, 1, 2, 3, 4]

    @given(st.lists(st.tuples(st.integers(0, 3_000), st.floats(-9, 9))), st.integers(1, 4))
    def test_as_many_of_the_best_stay_as_fit_and_at_least_one(self, documents, steps):
        texts = ["word " * words for words, _ in documents]
        scores = [score for _, score in documents]
        kept = keep_best(texts, scores, steps=steps, shrink=Shrink())

        sizes = list(map(best_count(), texts))
        room = max(4_000, sum(sizes) >> steps) - sum(sizes[at] for at in kept)
        assert bool(kept) == bool(texts)
        assert room >= 0 or {scores[at] for at in kept} == {max(scores)}
        if dropped := [at for at in range(len(texts)) if at not in kept]:
            runner_up = max(dropped, key=scores.__getitem__)
            assert scores[runner_up] <= min(scores[at] for at in kept)
            assert sizes[runner_up] > room


def stating(sentence, at):
    return [f"{text} {sentence}" if n == at else text for n, text in enumerate(DOCUMENTS)]


def kept_for(query, texts, scores=None):
    scores = scores or range(len(texts), 0, -1)
    return keep_best(texts, scores, steps=1, shrink=Shrink(), query=query)


class TestMatchingTheQuery:
    @pytest.mark.parametrize(
        ("query", "sentence"),
        [
            ("When does the ferry leave?", "The FERRY will leave at noon."),
            ("渡轮什么时候出发", "今天的渡轮中午出发。"),
            ("フェリーはいつ出ますか", "フェリーは正午に出ます。"),
            ("Когда паром?", "Паром в полдень."),
            ("Which café?", "The cafe\u0301 by the quay."),
            ("Which office?", "The o\ufb03ce, as a PDF spells it."),
        ],
    )
    def test_a_match_takes_the_place_of_the_runner_up(self, query, sentence):
        assert kept_for(query, stating(sentence, at=4)) == [0, 4]

    @pytest.mark.parametrize("end", [". ", "?\n", "\n\n", "\r\n\r\n", "。"])
    def test_one_sentence_outweighs_more_words_that_are_scattered(self, end):
        texts = stating("The night\nferry is late.", at=4)
        texts[2] += " " + end.join(["night", "ferry", "timetable"])
        assert kept_for("night ferry timetable", texts) == [0, 4]

    def test_a_rare_word_outweighs_common_ones(self):
        texts = [text + " It is the end." * 20 for text in DOCUMENTS[:4]]
        assert kept_for("is it ferry", [*texts, DOCUMENTS[4] + " Ferry."]) == [0, 4]

    @pytest.mark.parametrize("query", ["", "?!", "Wann fährt sie?", "Passage begins"])
    def test_the_scores_decide_where_the_query_tells_nothing_apart(self, query):
        assert kept_for(query, DOCUMENTS, [0.1, 0.8, -3, 0.9, 0]) == [1, 3]

    def test_the_retrievers_best_stays_where_only_one_fits(self):
        texts = [passage("first", 9_000), passage("second", 9_000) + " Ferry."]
        assert kept_for("ferry", texts) == [0]

    @given(st.lists(st.text("ab .\n", max_size=12), max_size=12), st.text("ab ", max_size=6))
    def test_the_retriever_fills_at_least_half_of_the_places(self, endings, query):
        kept = kept_for(query, ["word " * 1_000 + ending for ending in endings])
        assert kept == sorted(set(kept))
        assert bool(kept) == bool(endings)
        assert set(range(math.ceil(len(kept) / 2))) <= set(kept)


def prompt(documents):
    return [Turn("system", ("Context: " + "\n\n".join(documents),)), Turn("user", ("Why?",))]


def reduced(documents, steps=1):
    reductions = Reductions()
    reductions.remember(documents[:3], documents[3:], steps)
    return reductions


@pytest.mark.parametrize(
    "documents",
    [
        DOCUMENTS,
        [chinese(300, n) for n in range(5)],
        [f"{passage(99, 1_000)}\n{passage(n)}" for n in range(5)],
        [f"{passage(n)} {passage(n + 1)} {passage(n + 2, 10)}"[200:] for n in range(5)],
        [f"Report {n}. " + "The same filler. " * 200 for n in range(5)],
    ],
    ids=["prose", "cjk", "shared-header", "overlapping", "nearly-identical"],
)
def test_a_reduced_prompt_is_told_from_the_same_retrieval_unreduced(documents):
    reductions = reduced(documents, steps=2)
    assert reductions.steps_taken(prompt(documents[:3])) == 2
    assert reductions.steps_taken(prompt(documents)) == 0


@pytest.mark.parametrize(
    "documents",
    [
        DOCUMENTS[1:2],
        [DOCUMENTS[0], DOCUMENTS[1][:3_000]],
        [f"file_path: {n}.txt\n\n{text}" for n, text in enumerate(DOCUMENTS[:3])],
        [repr([{"page_content": text} for text in DOCUMENTS[:3]])],
    ],
    ids=["one-at-a-time", "repacked", "metadata", "repr"],
)
def test_kept_documents_are_recognised_however_they_are_sent(documents):
    assert reduced(DOCUMENTS).steps_taken(prompt(documents)) == 1


def test_other_documents_with_the_same_header_are_not_recognised():
    documents = [f"{passage(99, 1_000)}\n{passage(n)}" for n in range(8)]
    assert reduced(documents[:5]).steps_taken(prompt(documents[5:])) == 0


def test_another_retrieval_that_shares_a_document_is_not_recognised():
    others = [passage(n, 2_000) for n in range(10, 14)]
    assert reduced(DOCUMENTS).steps_taken(prompt([DOCUMENTS[0], *others])) == 0


def test_one_retrieval_reduced_at_two_pressures_is_credited_for_each():
    reductions = reduced(DOCUMENTS)
    reductions.remember(DOCUMENTS[:1], DOCUMENTS[1:], 2)
    assert reductions.steps_taken(prompt(DOCUMENTS[:3])) == 1
    assert reductions.steps_taken(prompt(DOCUMENTS[:1])) == 2


def test_a_retrieval_that_lost_nothing_is_not_a_reduction():
    assert reduced(DOCUMENTS[:3]).steps_taken(prompt(DOCUMENTS[:3])) == 0


def test_the_oldest_reductions_are_forgotten():
    reductions = Reductions(capacity=2)
    for document in DOCUMENTS[:3]:
        reductions.remember([document], DOCUMENTS[3:], 1)
    assert [reductions.steps_taken(prompt([text])) for text in DOCUMENTS[:3]] == [0, 1, 1]
