"""Orders of events that a run through the simulator meets only by chance."""

import pytest

from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.estimator import Estimate
from gemini_quota._ledger.state import TRANSIT, Meter, PoolState
from gemini_quota._ledger.window import Bucket, Load
from tests.names import FLASH

NOW = 1_000.0
ONE = Load(1, 100)


def full_window(measure, requests, answered):
    """The limit is reached, a test of it is due, and the last request is still on its way."""
    limit = ONE.times(requests).of(measure)
    meter = Meter(
        estimates={
            measure: Estimate(limit, limit, limit, window_start=NOW - 121, refused_at=NOW - 61)
        },
        answered=answered,
        reserved=(Bucket(NOW + TRANSIT + 60, ONE),),
    )
    return PoolState({FLASH: meter})


@pytest.mark.parametrize("measure", ["requests", "input_tokens"])
@pytest.mark.parametrize("requests", [5, 20, 1_000])
def test_a_test_of_the_limit_cannot_cost_an_earlier_call_its_minute(measure, requests):
    state = full_window(measure, requests, (Bucket(NOW + 60, ONE.times(requests - 1)),))
    _, at_once = admit(state, Ask(FLASH, ONE), NOW)
    _, once_it_has_arrived = admit(state, Ask(FLASH, ONE), NOW + TRANSIT)
    assert isinstance(at_once, Hold)
    assert at_once.recheck == TRANSIT
    assert isinstance(once_it_has_arrived, Ask)
    assert measure in once_it_has_arrived.tests


def test_steady_traffic_does_not_put_off_a_test_for_ever():
    answered = tuple(Bucket(NOW + 60 - ago, ONE.times(10)) for ago in range(59, -1, -1))
    _, admission = admit(full_window("requests", 601, answered), Ask(FLASH, ONE), NOW)
    assert isinstance(admission, Ask)
    assert admission.tests == {"requests": 601}
