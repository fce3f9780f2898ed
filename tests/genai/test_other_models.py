"""Models and capacity that differ from the usual: Gemma, provisioned throughput, and new names."""

import pytest
from google import genai
from google.genai.errors import ClientError
from google.oauth2.credentials import Credentials

from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareChatModel
from tests.frameworks import INSTALLED, Genai, weather
from tests.genai.test_interactions import create
from tests.langchain.parts import CALLS_ADD, add, on_vertex, report, stock, with_results
from tests.names import EMBEDDING, FLASH, LITE, PRO

GEMMA = "gemma-4-31b-it"
CALL = Reply(tool_calls=[("weather", {"city": "Oslo"})])
CAPACITY = "X-Vertex-AI-LLM-Request-Type"


def refusal(code, status, message):
    return Failure(
        status=code, body={"error": {"code": code, "status": status, "message": message}}
    )


VAGUE = refusal(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")


def is_signed(request):
    return "ignature" in str(request.body)


def models_asked(gemini):
    return [request.model for request in gemini.requests]


@pytest.fixture
def gemma(gemini):
    """Pro calls a tool and then runs out. Gemma rejects any signature."""
    gemini.script(CALL, Failure("daily_quota"), model=PRO)
    gemini.reply = lambda _: "Fine."


def test_gemma_is_asked_again_without_signatures_and_that_is_remembered(gemini, guard, gemma):
    chat = quota_aware(genai.Client(), fallbacks=[GEMMA], guard=guard).chats.create(
        model=PRO, config={"tools": [weather], "temperature": 0.5}
    )
    with guard.track() as events:
        assert [chat.send_message(text).text for text in ("Oslo?", "Sure?")] == ["Fine."] * 2
    assert models_asked(gemini).count(GEMMA) <= 4
    assert not is_signed(gemini.requests[-1])
    assert gemini.requests[-1].body["generationConfig"] == {"temperature": 0.5}
    assert any("thought_signature" in event.detail for event in events if event.type == "shrink")


@pytest.mark.parametrize("joined_by", ["models", "with_fallbacks"])
def test_a_langchain_tool_loop_finishes_on_gemma(gemini, guard, joined_by):
    gemini.script(CALLS_ADD, Failure("daily_quota"), model=PRO)
    gemini.reply = lambda _: "Fine."
    llm = QuotaAwareChatModel(models=[PRO, GEMMA] if joined_by == "models" else [PRO], guard=guard)
    llm = (llm if joined_by == "models" else llm.with_fallbacks([stock(GEMMA)])).bind_tools([add])
    assert llm.invoke(with_results(llm.invoke("Hello"))).text == "Fine."
    assert models_asked(gemini) == [PRO, PRO, GEMMA, GEMMA]


def test_an_interaction_finishes_on_gemma(gemini, guard, gemma):
    client = quota_aware(genai.Client(), fallbacks=[GEMMA], guard=guard)
    steps = [step.model_dump(exclude_none=True) for step in create(client).steps]
    result = {"type": "function_result", "call_id": steps[-1]["id"], "result": "fine"}
    asked = {"type": "user_input", "content": [{"type": "text", "text": "Oslo?"}]}
    assert create(client, [asked, *steps, result]).output_text == "Fine."


@pytest.mark.parametrize("last", [False, True])
def test_a_model_that_needs_its_signatures_is_judged_by_its_first_error(gemini, guard, last):
    gemini.script(CALL, Failure("daily_quota"), model=PRO)
    gemini.script(VAGUE, model=FLASH)
    client = quota_aware(genai.Client(), fallbacks=[FLASH] if last else [FLASH, LITE], guard=guard)
    chat = client.chats.create(model=PRO, config={"tools": [weather]})
    if last:
        with pytest.raises(ClientError, match="invalid argument"):
            chat.send_message("Oslo?")
    else:
        assert report_of(chat.send_message("Oslo?"))["model"] == LITE
    assert is_signed(gemini.requests[-1]) is not last


@pytest.mark.parametrize("integration", ["client", "langchain"])
def test_provisioned_throughput_and_shared_capacity_are_separate(gemini, guard, clock, integration):
    full = refusal(
        429, "RESOURCE_EXHAUSTED", "Too many requests. Exceeded the provisioned throughput."
    )
    gemini.reply = lambda r: full if r.headers[CAPACITY.lower()] == "dedicated" else "Here."
    headers = [{CAPACITY: kind} for kind in ("dedicated", "shared")]
    if integration == "client":
        vertex = {
            "vertexai": True,
            "project": "p",
            "location": "global",
            "credentials": Credentials("t"),
        }
        first, second = (genai.Client(**vertex, http_options={"headers": each}) for each in headers)
        client = quota_aware(first, fallbacks=[(second, PRO)], guard=guard)
        reports = [
            report_of(client.models.generate_content(model=PRO, contents="Hi")) for _ in range(30)
        ]
    else:
        llm = QuotaAwareChatModel(
            models=[on_vertex(additional_headers=h) for h in headers], guard=guard
        )
        reports = [report(llm.invoke("Hi")) for _ in range(30)]
    assert (clock.elapsed, max(each["attempts"] for each in reports)) == (0, 2)
    assert len(gemini.requests) - 30 <= 10
    assert [each["attempts"] for each in reports[-10:]] == [1] * 10


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("gemini-helium", 1200),
        ("gemini-helium-1215", 1200),
        ("gemini-exp-1206", 1200),
        ("gemini-helium-preview-12-2026", 1200),
        ("models/gemini-4-argon", 1200),
        ("gemini-3.5-flash", 300),
        ("gemini-robotics-er-1.5-preview", 300),
        (GEMMA, 300),
        (FLASH, 300),
    ],
)
@pytest.mark.parametrize("framework", [Genai, *INSTALLED])
def test_a_name_without_a_version_gets_the_long_timeout(gemini, guard, framework, name, seconds):
    framework(guard, [name]).invoke("Hello")
    assert gemini.requests[0].headers["x-server-timeout"] == str(seconds)


def test_embeddings_keep_the_short_timeout(client, gemini):
    client.models.embed_content(model=EMBEDDING, contents="Hello")
    assert gemini.requests[0].headers["x-server-timeout"] == "300"
