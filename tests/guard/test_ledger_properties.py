"""The pure transitions, under any sequence of requests and outcomes."""

from hypothesis import given
from hypothesis import strategies as st

from gemini_quota import Diagnosis, Kind
from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.outcomes import Answer, Charged, abandoned, answered
from gemini_quota._ledger.refusals import Refusal, refused
from gemini_quota._ledger.remedy import HOUR, REMEDIES, Action
from gemini_quota._ledger.state import NEW_POOL
from gemini_quota._ledger.window import Load, Period
from gemini_quota._stores.codec import decode, encode

START = 1_767_614_400.0

diagnoses = st.builds(
    Diagnosis,
    kind=st.sampled_from([k for k in Kind if REMEDIES[k].action is not Action.RAISE]),
    dimension=st.sampled_from([None, "requests", "input_tokens", "images"]),
    retry_after=st.none() | st.floats(0, 1e7),
    limit=st.none() | st.integers(1, 10_000),
)
steps = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0.3, 7, 61, 700]),
        st.sampled_from("ab"),
        st.integers(0, 3_000),
        st.sampled_from(["answer", "answer", "abandon", "lose"]) | diagnoses,
    ),
    max_size=40,
)


def play(steps, declared):
    """Yields the state, the time and the admission after each step."""
    state, now = NEW_POOL, START
    for serial, (delay, model, tokens, outcome) in enumerate(steps):
        now += delay
        state, admission = admit(
            state, Ask(model, Load(1, tokens, 0.01), declared, arrived=now), now
        )
        if not isinstance(admission, Ask) or outcome == "lose":
            pass
        elif outcome == "answer":
            state = answered(state, Answer(admission, now, Load(1, tokens, tokens / 1_000)), now)
        elif outcome == "abandon":
            state = abandoned(state, admission, now, Charged.NOTHING)
        else:
            state, _ = refused(
                state, admission, Refusal(outcome, 0.5, down=serial % 2 == 0, most_pressure=2), now
            )
        yield state, now, admission


@given(steps)
def test_every_state_survives_the_store(steps):
    for state, _, _ in play(steps, ()):
        assert decode("pool", encode(state), lambda _: b"") == state


@given(steps)
def test_no_hold_spins_and_none_goes_an_hour_without_a_probe(steps):
    for state, now, admission in play(steps, ()):
        if isinstance(admission, Hold):
            assert admission.is_for_ever or 0 < admission.recheck <= HOUR
        assert isinstance(admit(state, Ask("a", Load(1, 1)), now + HOUR + 1)[1], Ask)
        assert state.pressure(now) <= 2


@given(steps)
def test_a_declared_limit_is_never_exceeded_by_requests_that_may_have_counted(steps):
    steps = [step for step in steps if not isinstance(step[3], Diagnosis)]
    played = zip(
        steps, play(steps, (Limit(Scope.MODEL, "requests", Period.MINUTE, 3),)), strict=True
    )
    sent = [t for (*_, outcome), (_, _, t) in played if isinstance(t, Ask) and outcome != "abandon"]
    for ask in sent:
        minute = [t for t in sent if t.model == ask.model and 0 <= ask.sent - t.sent < 60]
        assert len(minute) <= 3


def test_the_state_stays_small_at_any_request_rate():
    flood = [(0.02, "a", 100, "answer")] * 4_000
    *_, (state, _, _) = play(flood, ())
    assert len(encode(state)) < 8_000
