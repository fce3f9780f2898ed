"""The goal of trimming, on the questions of its benchmark."""

from statistics import mean

import pytest

from benchmarks.trimming import RETRIEVERS, workload
from gemini_quota._shrink.ranking import keep_best
from gemini_quota._values.options import Shrink


def answer_stays(case):
    texts, scores = zip(*case.retrieved, strict=True)
    return case.rank - 1 in keep_best(texts, scores, steps=1, shrink=Shrink(), query=case.question)


@pytest.mark.parametrize("retriever", RETRIEVERS)
def test_matching_the_query_keeps_the_answer_at_half_the_tokens(retriever):
    retrieved = [case for case in workload(RETRIEVERS[retriever]) if case.rank]
    assert mean(map(answer_stays, retrieved)) >= 0.95
