"""What the LangChain tests build their applications from."""

from collections import Counter

import pytest
from google.oauth2.credentials import Credentials
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from pydantic import BaseModel

from gemini_quota.testing import Failure, Quota, Reply
from tests.names import PRO

needs_interactions = pytest.mark.skipif(
    "use_interactions_api" not in ChatGoogleGenerativeAI.model_fields,
    reason="This langchain-google-genai predates the Interactions API.",
)

CALLS_ADD = Reply(tool_calls=[("add", {"a": 1, "b": 2})])
VERTEX = {"project": "one", "location": "global", "credentials": Credentials("token")}
IMAGE = {"type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png"}


class City(BaseModel):
    """A city."""

    name: str
    population: int


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def stock(model=PRO, **settings):
    return ChatGoogleGenerativeAI(model=model, **settings)


def on_vertex(model=PRO, **settings):
    return stock(model, **VERTEX, **settings)


class OtherVendor(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def other_vendor(*answers):
    return OtherVendor(messages=iter(answers or ["From another vendor."] * 9))


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.calls = Counter()
        self.tokens = []
        self.trace = []

    def on_chat_model_start(self, *args, **kwargs):
        self.calls["start"] += 1
        self.trace.append((args, kwargs))

    def on_llm_new_token(self, token, *, chunk, **kwargs):
        self.tokens.append(chunk.text)

    def on_llm_end(self, *args, **kwargs):
        self.calls["end"] += 1
        self.trace.append((args, kwargs))

    def on_llm_error(self, *args, **kwargs):
        self.calls["error"] += 1
        self.trace.append((args, kwargs))


def spend_the_day(gemini, *models):
    for model in models:
        gemini.outage(model, kind="daily_quota")


def one_a_day(gemini, model=PRO):
    gemini.quotas[model] = Quota(rpd=1)


def press(gemini, llm):
    """One episode of the spend limit, which leaves one step of pressure and an empty log."""
    gemini.script(Failure("spend_rate"))
    llm.invoke("Hello")
    gemini.requests.clear()


def whole(chunks):
    first, *rest = chunks
    return sum(rest, first)


async def ask(llm, how, prompt="Hello", **kwargs):
    """One whole message, by any of `WAYS`."""
    match how:
        case "invoke":
            return llm.invoke(prompt, **kwargs)
        case "ainvoke":
            return await llm.ainvoke(prompt, **kwargs)
        case "stream":
            return whole(llm.stream(prompt, **kwargs))
        case "astream":
            return whole([chunk async for chunk in llm.astream(prompt, **kwargs)])
        case "events":
            return llm.stream_events(prompt, version="v3", **kwargs).output


WAYS = ["invoke", "ainvoke", "stream", "astream"]


def with_results(step):
    """The conversation after the tool calls in `step` have run."""
    results = [ToolMessage("3", tool_call_id=call["id"]) for call in step.tool_calls]
    return [HumanMessage("Hello"), step, *results]


def report(message):
    return message.response_metadata["gemini_quota"]


def config_of(request):
    """The generation settings of a request to either API."""
    return request.body.get("generationConfig") or request.body.get("generation_config") or {}


def thinking_of(request):
    """The level or budget sent, or `None`."""
    config = config_of(request)
    thinking = config.get("thinkingConfig", config)
    for name in ("thinking_level", "thinkingLevel", "thinking_budget", "thinkingBudget"):
        if (value := thinking.get(name)) is not None:
            return value.lower() if isinstance(value, str) else value
    return None


def cap_of(request):
    config = config_of(request)
    return config.get("maxOutputTokens") or config.get("max_output_tokens")
