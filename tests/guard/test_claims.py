"""The turns of a fleet's waiting lines, as the ledger keeps them."""

import random

import pytest
from msgspec.structs import replace

from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.state import NEW_POOL
from gemini_quota._ledger.window import Load, Period

NOW = 1_767_614_400.0
ASK = Ask("model", Load(1, 10), (Limit(Scope.MODEL, "requests", Period.MINUTE, 1),))


@pytest.mark.parametrize("seed", range(5))
def test_the_earliest_lines_share_a_few_seats_however_many_wait(seed):
    state, _ = admit(NEW_POOL, ASK, NOW)
    for line in random.Random(seed).sample(range(200), 200):
        state, _ = admit(state, replace(ASK, line=str(line), arrived=NOW + line / 200), NOW + 1)
    claims = state.meters["model"].claims
    assert claims.keys() == set(range(16))
    assert {int(claim.line) for claim, *_ in claims.values()} == set(range(16))
