"""The parts of a small LlamaIndex application."""

import inspect

from google.oauth2.credentials import Credentials
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool
from llama_index.llms.google_genai import GoogleGenAI
from pydantic import BaseModel

from gemini_quota.testing import Failure

MARKER = "[... text omitted ...]"
PROMPT = PromptTemplate("Describe {name}.")


class City(BaseModel):
    name: str
    country: str


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


ADD = FunctionTool.from_defaults(add)


def user(text):
    return ChatMessage(role="user", content=text)


def stock(model, **settings):
    """Given both sizes, the constructor does not ask the server for them."""
    return GoogleGenAI(model, **{"max_tokens": 30_000, "context_window": 200_000} | settings)


def vertex(token="token"):
    return {"credentials": Credentials(token), "project": "acme", "location": "global"}


def press(gemini, llm, steps=1):
    """Raise the spend pressure, by one episode for each step."""
    for _ in range(steps):
        gemini.script(Failure("spend_rate"))
        llm.complete("Hello")


def config(request):
    return request.body.get("generationConfig", {})


async def chunks(result):
    """Iterate over what any call returns, sync or async. A whole answer is one chunk."""
    if inspect.isawaitable(result):
        result = await result
    if inspect.isasyncgen(result):
        async for chunk in result:
            yield chunk
    else:
        for chunk in result if inspect.isgenerator(result) else [result]:
            yield chunk


async def collect(result):
    return [chunk async for chunk in chunks(result)]


def call(llm, method, text="Hello", **kwargs):
    """Any of the model's methods, with arguments that suit it."""
    if "structured" in method:
        return getattr(llm, method)(City, PROMPT, kwargs, name=text)
    if "tools" in method:
        return getattr(llm, method)([ADD], text, **kwargs)
    return getattr(llm, method)([user(text)] if "chat" in method else text, **kwargs)


def forms(method):
    return [method, f"a{method}", f"stream_{method}", f"astream_{method}"]


CHATS = forms("chat") + forms("complete") + forms("chat_with_tools")
PREDICTIONS = forms("structured_predict")
STREAMS = [method for method in CHATS + PREDICTIONS if "stream" in method]
