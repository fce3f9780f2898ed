"""The cuts that a user has to ask for, through each integration."""

import pytest

from gemini_quota import Kind, QuotaError, QuotaGuard, Shrink
from gemini_quota._shrink import matching
from gemini_quota._shrink.abridge import MARKER
from gemini_quota._shrink.history import MARKERS
from gemini_quota._values.prompt import TURNS_OMITTED
from tests.names import PRO
from tests.shrink.apps import Genai, model, press, tool, user
from tests.shrink.corpus import context, passage
from tests.shrink.test_defaults import ALLERGY, DOCUMENT, REFUND, SMALL_TALK, sent

HISTORY = Shrink(history=True)


@pytest.mark.parametrize("conversation", [ALLERGY, REFUND], ids=["allergy", "refund"])
def test_old_answers_go_and_what_the_user_said_and_did_stays(pressed, gemini, conversation):
    contents = sent(gemini, pressed(shrink=HISTORY), conversation)
    gone = [said for said in conversation if said.text not in contents]
    assert gone == SMALL_TALK[1::2][: len(gone)]
    assert 10 <= len(gone) == contents.count(MARKERS["model"]) <= 12
    assert ("functionCall" in contents) is (conversation is REFUND)


def test_a_large_old_tool_result_goes_and_its_call_stays(pressed, gemini):
    old = [user("Look."), *tool("read", DOCUMENT), model("Seen."), user("Thanks."), model("Sure.")]
    active = [user("And this?"), *tool("fetch", passage("new", 1_000))]
    contents = sent(gemini, pressed(shrink=HISTORY), [*old, *active])
    assert DOCUMENT not in contents
    for kept in "Look.", '"read"', MARKERS["tool"], "Seen.", active[-1].text:
        assert kept in contents


def test_short_turns_go_last_and_leave_a_marker(pressed, gemini):
    chat = [said for n in range(100) for said in (user(passage(n, 100)), model("Fine."))]
    contents = sent(gemini, pressed(shrink=HISTORY), [*chat, user("And now?")])
    assert gemini.requests[-1].texts[0] == TURNS_OMITTED
    assert chat[0].text not in contents and chat[-2].text in contents


def test_a_repeat_is_sent_in_full_once_its_original_is_omitted(pressed, gemini):
    conversation = [user("Look."), *tool("read", DOCUMENT), model("Seen."), *SMALL_TALK]
    conversation += [user("Again."), *tool("fetch", DOCUMENT)]
    contents = sent(gemini, pressed(shrink=HISTORY), conversation)
    assert MARKERS["tool"] in contents and DOCUMENT in contents


def test_a_document_loses_passages(pressed, gemini):
    sent(gemini, pressed(shrink=Shrink(documents="auto")), [user(context(10_000))])
    assert MARKER in gemini.requests[-1].text


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_cut_stops_at_the_deadline_and_no_model_is_blamed(
    gemini, clock, monkeypatch, asynchronous
):
    guard = QuotaGuard(clock=clock, shrink=Shrink(documents="auto"))
    press(gemini, app := Genai(guard, [PRO]))
    words, started = matching._words, clock.elapsed
    monkeypatch.setattr(matching, "_words", lambda text: clock.advance(0.01) or words(text))

    with guard.options(deadline=2), pytest.raises(QuotaError, match="shortening") as raised:
        await app.ainvoke(context(40_000)) if asynchronous else app.invoke(context(40_000))

    assert 1.8 < clock.elapsed - started <= 2
    assert (raised.value.diagnosis.kind, gemini.requests) == (Kind.DEADLINE, [])
    assert PRO not in str(raised.value)
    assert app.ask()["attempts"] == 1


def test_many_parts_of_one_message_are_cut(gemini, clock):
    guard = QuotaGuard(clock=clock, shrink=Shrink(documents="auto"))
    press(gemini, app := Genai(guard, [PRO]))
    app.send([passage(n) for n in range(100)])
    assert gemini.requests[0].texts.count(MARKER) > 40
