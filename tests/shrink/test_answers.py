"""A seeded sample of the benchmark's questions."""

import random
from statistics import mean

import pytest

from benchmarks import xquad


@pytest.mark.parametrize("language", xquad.LANGUAGES)
def test_the_answer_to_a_question_of_xquad_outlasts_a_cut_to_a_quarter(language):
    if not xquad.LANGUAGES[language].exists():
        pytest.skip("needs XQuAD in ../shared/data")
    cases = random.Random(2).sample(xquad.cases(language), 40)
    sent = [(case, xquad.planned(case, steps=2)) for case in cases]
    assert mean(len(text) / len(case.document) for case, text in sent) < 1.05 / 4
    assert mean(case.evidence in text for case, text in sent) >= 0.97
