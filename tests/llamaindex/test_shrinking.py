import pytest
from llama_index.core.base.llms.types import TextBlock
from llama_index.core.llms import ChatMessage
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import QuotaGuard, Shrink
from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import MARKER, STREAMS, City, call, collect, config, press, user
from tests.names import PRO, long_prompt, wire


@pytest.fixture
def guard(clock):
    """The cuts that have to be asked for. tests/shrink has the defaults, in each integration."""
    return QuotaGuard(shrink=Shrink(history=True, documents="auto"), clock=clock)


def caps(requests):
    return [config(request).get("maxOutputTokens") for request in requests]


@pytest.mark.parametrize("method", ["complete", "achat"])
async def test_a_spend_limit_halves_the_prompt_and_lowers_the_output(gemini, llm, method):
    gemini.script(Failure("spend_rate"))
    await collect(call(llm, method, long_prompt()))

    whole, shrunk = gemini.requests
    assert shrunk.model == PRO
    assert 0.4 < shrunk.input_tokens / whole.input_tokens < 0.55
    assert MARKER in shrunk.text and "Which paragraph matters?" in shrunk.text
    assert config(shrunk)["thinkingConfig"] == {"thinking_level": "LOW"}
    assert caps(gemini.requests) == [None, 8_192]


def test_the_response_says_what_was_cut_and_the_messages_are_whole(gemini, llm):
    messages = [ChatMessage(blocks=[TextBlock(text="Read this."), TextBlock(text=long_prompt())])]
    press(gemini, llm)

    shrunk = llm.chat(messages).additional_kwargs["gemini_quota"]["shrunk"]

    assert set(shrunk) == {"thinking", "max_output_tokens", "input_tokens"}
    assert shrunk["input_tokens"]["after"] == pytest.approx(gemini.requests[-1].input_tokens, 0.1)
    assert gemini.requests[-1].texts[0] == "Read this."
    assert messages[0].blocks[1].text == long_prompt()


def test_the_oldest_long_turns_go_first(gemini, llm):
    messages = [ChatMessage(role="system", content="Be brief.")]
    for n in range(8):
        messages += [
            user(long_prompt(40, f"Question {n}?")),
            ChatMessage(role="assistant", content="So."),
        ]
    press(gemini, llm)

    llm.chat([*messages, user("And now?")])

    sent = gemini.answered[-1].text
    assert "Question 0?" not in sent and MARKER not in sent
    assert all(text in sent for text in ("Be brief.", "Question 7?", "And now?"))


@pytest.mark.parametrize(
    "method", ["complete", "achat", "structured_predict", "astructured_predict"]
)
@pytest.mark.parametrize("thinking_tokens", [8_190, 9_000], ids=["half an answer", "none"])
async def test_an_answer_that_our_cap_cut_is_asked_for_again(gemini, llm, method, thinking_tokens):
    press(gemini, llm)
    text = City(name="Oslo", country="Norway").model_dump_json()
    gemini.reply = lambda _: Reply(text=text, thinking_tokens=thinking_tokens)

    (answer,) = await collect(call(llm, method))

    assert "Norway" in str(answer)
    assert caps(gemini.requests[2:]) == [8_192, None]


@pytest.mark.parametrize("method", STREAMS)
async def test_a_stream_is_shrunk_but_not_capped(gemini, llm, method):
    press(gemini, llm)
    await collect(call(llm, method, long_prompt()))
    assert (MARKER in gemini.requests[-1].text) is ("structured" not in method)
    assert caps(gemini.requests[2:]) == [None]


def test_the_users_lower_settings_stay(gemini, guard):
    settings = {"thinking_config": {"thinking_budget": 128}}
    press(gemini, QuotaAwareLLM(PRO, guard=guard, max_tokens=1_000, generation_config=settings))
    assert gemini.requests[0].body == gemini.requests[1].body


def test_lowered_thinking_still_shows_its_thoughts(gemini, guard):
    settings = {"thinking_config": {"thinking_level": "high", "include_thoughts": True}}
    press(gemini, QuotaAwareLLM(PRO, guard=guard, generation_config=settings))
    sent = config(gemini.answered[0])["thinkingConfig"]
    assert sent == {"thinking_level": "LOW", "include_thoughts": True}


def test_a_lowered_level_that_the_model_rejects_is_withdrawn_for_good(gemini, guard):
    llm = QuotaAwareLLM("gemini-2.5-flash", guard=guard)
    press(gemini, llm)
    llm.complete("Hello")
    assert [kind for _, kind in wire(gemini)] == ["spend_rate", "bad_request", None, None]
    assert "thinkingConfig" not in config(gemini.requests[-1])


async def test_with_auto_a_schema_call_and_system_text_stay_whole_and_say_so_once(
    gemini, llm, caplog, monkeypatch
):
    monkeypatch.setattr("gemini_quota._report.log._warned", {})
    text = long_prompt()
    press(gemini, llm)

    for _ in range(2):
        await call(llm, "astructured_predict", text)
        await llm.achat([ChatMessage(role="system", content=text), user("Hello")])

    assert all(text in request.text for request in gemini.answered[1:])
    schema, system = [message for message in caplog.messages if "documents=True" in message]
    assert "schema" in schema and "system" in system


async def test_documents_true_cuts_a_schema_call_and_system_text(gemini, clock):
    llm = QuotaAwareLLM(PRO, guard=QuotaGuard(shrink=Shrink(documents=True), clock=clock))
    press(gemini, llm)

    await call(llm, "astructured_predict", long_prompt())
    await llm.achat([ChatMessage(role="system", content=long_prompt()), user("Hello")])

    assert [MARKER in request.text for request in gemini.answered[1:]] == [True, True]
