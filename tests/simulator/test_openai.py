"""Gemini's OpenAI-compatible endpoint, through the real client."""

import pytest

from gemini_quota.testing import Quota, Reply
from tests.simulator.calls import ADD, FLASH

openai = pytest.importorskip("openai")

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]


@pytest.fixture
def create(gemini):
    url = f"{gemini.url}/v1beta/openai/"
    with openai.OpenAI(base_url=url, api_key=gemini.api_key, max_retries=0) as client:
        yield lambda **options: client.chat.completions.create(model=FLASH, **options)


def test_answers_whole_and_streamed(gemini, create):
    gemini.reply = lambda _: "Hello yourself"
    answer = create(messages=HELLO)
    assert answer.choices[0].message.content == "Hello yourself"
    assert answer.usage.total_tokens == 5 + 4 + 2_400
    choices = [chunk.choices[0] for chunk in create(messages=HELLO, stream=True)]
    assert "".join(choice.delta.content or "" for choice in choices) == "Hello yourself"
    assert choices[-1].finish_reason == "stop"
    assert [request.texts for request in gemini.answered] == [["Be brief.", "Hello"]] * 2


def test_tool_call_must_come_back_signed(gemini, create):
    gemini.script(Reply(tool_calls=[("add", {"a": 1})]))
    tools = [{"type": "function", "function": ADD}]
    call = create(messages=HELLO, tools=tools).choices[0].message.model_dump()
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "2"}
    assert create(messages=[*HELLO, call, result], tools=tools).choices[0].message.content
    del call["tool_calls"][0]["extra_content"]
    with pytest.raises(openai.BadRequestError) as raised:
        create(messages=[*HELLO, call, result], tools=tools)
    assert "missing a thought_signature" in raised.value.response.text


def test_error_is_geminis_own_inside_a_list(gemini, create):
    gemini.quotas[FLASH] = Quota(rpd=1)
    create(messages=HELLO)
    with pytest.raises(openai.RateLimitError) as raised:
        create(messages=HELLO)
    [body] = raised.value.response.json()
    assert "PerDay" in body["error"]["details"][1]["violations"][0]["quotaId"]
