"""Under a spend limit, the defaults give a whole answer to the whole prompt."""

import copy
import inspect
import json
from base64 import b64encode, urlsafe_b64decode

import pytest

from gemini_quota import QuotaGuard, Shrink
from gemini_quota._shrink import tokens
from gemini_quota.testing import Failure, Reply
from tests.frameworks import City
from tests.names import PRO
from tests.shrink.apps import Genai, LangChain, model, press, tool, user
from tests.shrink.corpus import context, passage

PLACEHOLDER_SIGNATURE = urlsafe_b64decode("skip_thought_signature_validator")
CAP = 8_192
LONG_ANSWER = "word " * 2 * CAP
DOCUMENT = passage("of the document", 5_000)
ROWS = "\n".join(f"{n},customer {n},{n * 7 % 1000}.50" for n in range(3_000))
CODE = "\n\n".join(f"def step_{n}(x):\n    return x + {n}" for n in range(1_500))
FERRY = f"{context(4_000)}\n\nThe ferry leaves at eleven.\n\n{context(4_000, first=100)}"
SMALL_TALK = [
    said for n in range(20) for said in (user(f"Tell me about {n}."), model(passage(n, 500)))
]
ALLERGY = [user("My son has a peanut allergy."), model("Noted."), *SMALL_TALK, user("Satay?")]
REFUND = [
    user("Refund order 17."),
    *tool("refund", "Refunded $40."),
    model("Done."),
    *SMALL_TALK,
    user("Did I get my money back? If not, do it."),
]
PROMPTS = {
    "csv": [user(f"Sum the amount column.\n\nid,name,amount\n{ROWS}")],
    "code": [user(f"Fix the bug and return the whole file.\n\n{CODE}")],
    "translation": [user(f"Translate this.\n\n{context(9_000)}")],
    "contract": [user(f"{context(9_000)}\n\nSummarise this contract.")],
    "other words": [user(f"{FERRY}\n\nWhat time is the boat?")],
    "other language": [user(f"{FERRY}\n\nWann geht das Schiff?")],
    "allergy": ALLERGY,
    "refund": REFUND,
}


def caps(gemini):
    return [r.body.get("generationConfig", {}).get("maxOutputTokens") for r in gemini.requests]


def sent(gemini, app, conversation):
    """The request's contents as JSON. The caller's messages must come through unchanged."""
    messages = app.messages(conversation)
    before = copy.deepcopy(messages)
    app.send(messages)
    assert messages == before
    assert not gemini.refused
    return json.dumps(gemini.requests[-1].body["contents"])


async def outcome(app, path, prompt="Hello"):
    answer = getattr(app, path)(prompt)
    return await answer if inspect.isawaitable(answer) else answer


@pytest.mark.parametrize("prompt", PROMPTS)
def test_the_prompt_that_was_refused_is_sent_again_whole(framework, gemini, guard, prompt):
    app = framework(guard, [PRO])
    gemini.script(Failure("spend_rate"))
    app.send(app.messages(PROMPTS[prompt]))
    refused, answered = gemini.requests
    assert answered.body["contents"] == refused.body["contents"]
    assert answered.input_tokens > 2 * Shrink().min_input_tokens
    assert caps(gemini) == [None, CAP]


@pytest.mark.parametrize(
    ("shrink", "fetches"),
    [(Shrink(), False), (Shrink(history=True), True), (Shrink(documents="auto"), True)],
)
def test_only_a_guard_that_may_cut_text_fetches_the_tokenizer(
    gemini, clock, monkeypatch, shrink, fetches
):
    monkeypatch.setattr(tokens, "_encode", None)
    monkeypatch.setattr(tokens, "_loaders", {})
    monkeypatch.setattr(tokens, "_load", lambda: None)
    gemini.script(Failure("spend_rate"))
    Genai(QuotaGuard(clock=clock, shrink=shrink), [PRO]).invoke(FERRY)
    assert bool(tokens._loaders) is fetches


class TestOurCap:
    @pytest.mark.parametrize("path", ["invoke", "ainvoke", "stream", "astream"])
    async def test_a_long_answer_is_whole(self, pressed, gemini, path):
        app = pressed()
        gemini.reply = lambda _: LONG_ANSWER
        assert await outcome(app, path) == LONG_ANSWER
        assert caps(gemini) == ([None] if "stream" in path else [CAP, None])

    def test_a_long_object_is_whole(self, pressed, gemini):
        app, city = pressed(), City(name=LONG_ANSWER)
        gemini.reply = lambda _: city.model_dump_json()
        assert app.structured("Hello") == city
        assert caps(gemini) == [CAP, None]

    def test_a_long_tool_call_arrives(self, pressed, gemini):
        app = pressed()
        gemini.reply = lambda _: Reply("One moment.", tool_calls=[("weather", {"a": LONG_ANSWER})])
        assert app.tools("Hello") == "weather"
        assert caps(gemini) == [CAP, None]

    def test_the_second_request_of_a_long_answer_is_not_cut(self, pressed, gemini):
        app = pressed()
        gemini.script(Reply("One, ", finish_reason="CONTINUATION"), LONG_ANSWER)
        assert app.invoke("Count") == f"One, {LONG_ANSWER}"

    def test_a_second_candidate_that_was_cut_is_asked_for_again(self, pressed, gemini):
        app = pressed()
        candidates = [
            {"content": {"role": "model", "parts": [{"text": "Text"}]}, "finishReason": reason}
            for reason in ("STOP", "MAX_TOKENS")
        ]
        gemini.script(Failure(status=200, body={"candidates": candidates}))
        app.send(app.messages([user("Hello")]), candidate_count=2)
        assert caps(gemini) == [CAP, None]

    def test_the_second_try_has_the_users_own_cap(self, pressed, gemini):
        app = pressed()
        gemini.reply = lambda _: "word " * 3_000
        app.send(app.messages([user("Hello")]), max_output_tokens=6_000)
        assert caps(gemini) == [3_000, 6_000]

    @pytest.mark.parametrize(
        "config",
        [
            {"tools": [{"code_execution": {}}]},
            {"response_modalities": ["IMAGE"]},
        ],
        ids=str,
    )
    def test_an_answer_that_could_not_be_repeated_has_none(self, gemini, guard, config):
        press(gemini, app := Genai(guard, [PRO]))
        app.send("Hello", **config)
        assert caps(gemini) == [None]


class TestRepeats:
    @pytest.mark.parametrize(
        "shrink", [Shrink(), Shrink(documents=False), Shrink(history=True, documents=True)]
    )
    def test_a_repeated_message_becomes_a_reference(self, pressed, gemini, shrink):
        conversation = [user(DOCUMENT), model("Read.")] * 3 + [user("Which?")]
        contents = sent(gemini, pressed(shrink=shrink), conversation)
        assert contents.index(DOCUMENT) < contents.index("word for word, the message above")
        assert (contents.count(DOCUMENT), contents.count(DOCUMENT[:40])) == (1, 3)

    def test_a_repeated_tool_result_becomes_a_reference(self, pressed, gemini):
        conversation = [user("Look."), *tool("read", DOCUMENT), *tool("fetch", DOCUMENT)]
        contents = sent(gemini, pressed(), conversation)
        assert contents.index(DOCUMENT) < contents.index("word for word, the tool result above")
        assert (contents.count(DOCUMENT), contents.count("functionResponse")) == (1, 2)

    def test_a_reference_that_could_mean_two_versions_is_not_made(self, pressed, gemini):
        old, new = (f"{DOCUMENT} Version {n}. {DOCUMENT}" for n in (1, 2))
        conversation = [user("Look."), *tool("a", old), *tool("b", new), *tool("c", old)]
        assert sent(gemini, pressed(), conversation).count(old) == 2

    def test_the_models_own_repeats_stay(self, pressed, gemini):
        conversation = [user("Again."), model(DOCUMENT)] * 2 + [user("Again.")]
        assert sent(gemini, pressed(), conversation).count(DOCUMENT) == 2

    def test_they_stay_in_a_prompt_below_the_least_size(self, pressed, gemini):
        app = pressed(shrink=Shrink(min_input_tokens=10**7))
        conversation = [user(DOCUMENT), model("Read."), user(DOCUMENT)]
        assert sent(gemini, app, conversation).count(DOCUMENT) == 2


class TestThoughts:
    def test_old_ones_go_and_those_of_the_running_tool_loop_stay(self, pressed, gemini):
        conversation = [
            user("Hello"),
            model("Hi.", thought=DOCUMENT),
            user("Look."),
            *tool("read", "Nothing.", thought="I should read."),
        ]
        contents = sent(gemini, pressed(), conversation)
        assert DOCUMENT not in contents
        assert "Hi." in contents and "I should read." in contents

    def test_one_that_is_all_of_its_message_stays(self, pressed, gemini):
        conversation = [user("Hello"), model("", thought=DOCUMENT), user("Well?")]
        assert DOCUMENT in sent(gemini, pressed(), conversation)

    def test_the_signature_of_an_old_tool_call_stays_on_it(self, framework, gemini, guard):
        app = framework(guard, [PRO])
        hello, result, more = app.messages([user("Hello"), tool("read", "Ok.")[1], user("Go on.")])
        gemini.script(Reply(tool_calls=[("read", {})], thoughts=DOCUMENT), Failure("spend_rate"))
        call = app.reply_to([hello], thinking_config={"include_thoughts": True})
        if framework is LangChain:
            result.tool_call_id = call.tool_calls[0]["id"]
        app.send([hello, call, result, *app.messages([model("Done.")]), more])
        whole, smaller = (request.body["contents"][1]["parts"] for request in gemini.requests[1:])
        assert whole[0]["text"] == DOCUMENT
        assert smaller == whole[1:]

    def test_a_signed_one_stays(self, pressed, framework, gemini):
        app = pressed()
        messages = app.messages([user("Hello"), model("Hi.", thought=DOCUMENT), user("Go on.")])
        if framework is LangChain:
            messages[1].content[0]["signature"] = b64encode(PLACEHOLDER_SIGNATURE).decode()
        elif framework is Genai:
            messages[1].parts[0].thought_signature = PLACEHOLDER_SIGNATURE
        else:
            messages[1].additional_kwargs["thought_signatures"] = [PLACEHOLDER_SIGNATURE, None]
        app.send(messages)
        assert DOCUMENT in gemini.requests[0].text
