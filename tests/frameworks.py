"""The frameworks behind one face, so that a test of the guard runs through each."""

from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import ClassVar

from google import genai
from langchain_core.messages import HumanMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from pydantic import BaseModel

from gemini_quota.genai import quota_aware, report_of
from langchain_gemini_quota import QuotaAwareChatModel

HAS_LLAMAINDEX = bool(find_spec("llama_index.core"))
"""It is not in the environment with the newest SDK."""

if HAS_LLAMAINDEX:
    from llama_index.core.llms import ChatMessage
    from llama_index.core.prompts import PromptTemplate
    from llama_index.core.tools import FunctionTool
    from llama_index.llms.gemini_quota import QuotaAwareLLM
    from llama_index.llms.google_genai import GoogleGenAI


class City(BaseModel):
    name: str


def weather(city: str) -> str:
    """The weather in a city."""
    return "fine"


class App:
    def ask_all(self, prompts, callers):
        with ThreadPoolExecutor(callers) as threads:
            return list(threads.map(self.ask, prompts))


class LangChain(App):
    """`ask` returns the response's report. The call paths return the answer."""

    def __init__(self, guard, models=None, **settings):
        self.llm = QuotaAwareChatModel(models=models, guard=guard, **settings)

    @staticmethod
    def stock(model, **settings):
        return ChatGoogleGenerativeAI(model=model, **settings)

    @staticmethod
    def timeout(seconds):
        return {"timeout": seconds}

    def ask(self, prompt="Hello"):
        return self.llm.invoke(prompt).response_metadata["gemini_quota"]

    async def aask(self, prompt="Hello"):
        return (await self.llm.ainvoke(prompt)).response_metadata["gemini_quota"]

    def invoke(self, prompt):
        return self.llm.invoke([HumanMessage(prompt)]).text

    async def ainvoke(self, prompt):
        return (await self.llm.ainvoke([HumanMessage(prompt)])).text

    def batch(self, prompt):
        return self.llm.batch([prompt])[0].text

    async def abatch(self, prompt):
        return (await self.llm.abatch([prompt]))[0].text

    def chunks(self, prompt):
        return self.llm.stream(prompt)

    def stream(self, prompt):
        return "".join(chunk.text for chunk in self.chunks(prompt))

    async def astream(self, prompt):
        return "".join([chunk.text async for chunk in self.llm.astream(prompt)])

    def structured(self, prompt):
        return self.llm.with_structured_output(City).invoke(prompt)

    async def astructured(self, prompt):
        return await self.llm.with_structured_output(City).ainvoke(prompt)

    def tools(self, prompt):
        return (
            self.llm.bind_tools([weather], tool_choice="any").invoke(prompt).tool_calls[0]["name"]
        )

    async def atools(self, prompt):
        message = await self.llm.bind_tools([weather], tool_choice="any").ainvoke(prompt)
        return message.tool_calls[0]["name"]


class LlamaIndex(App):
    """It has no batch method, so completion, its other way in, takes that column."""

    def __init__(self, guard, models=None, **settings):
        self.llm = QuotaAwareLLM(models=models, guard=guard, **settings)

    @staticmethod
    def stock(model, **settings):
        return GoogleGenAI(model=model, max_tokens=65_536, context_window=1_000_000, **settings)

    @staticmethod
    def timeout(seconds):
        return {"http_options": {"timeout": int(seconds * 1000)}}

    def ask(self, prompt="Hello"):
        return self.llm.complete(prompt).additional_kwargs["gemini_quota"]

    async def aask(self, prompt="Hello"):
        return (await self.llm.acomplete(prompt)).additional_kwargs["gemini_quota"]

    def invoke(self, prompt):
        return self.llm.chat([ChatMessage(prompt)]).message.content

    async def ainvoke(self, prompt):
        return (await self.llm.achat([ChatMessage(prompt)])).message.content

    def batch(self, prompt):
        return self.llm.complete(prompt).text

    async def abatch(self, prompt):
        return (await self.llm.acomplete(prompt)).text

    def chunks(self, prompt):
        return self.llm.stream_complete(prompt)

    def stream(self, prompt):
        return "".join(chunk.delta for chunk in self.chunks(prompt))

    async def astream(self, prompt):
        return "".join([chunk.delta async for chunk in await self.llm.astream_complete(prompt)])

    def structured(self, prompt):
        return self.llm.structured_predict(City, PromptTemplate("{text}"), text=prompt)

    async def astructured(self, prompt):
        return await self.llm.astructured_predict(City, PromptTemplate("{text}"), text=prompt)

    def tools(self, prompt):
        tools = [FunctionTool.from_defaults(weather)]
        response = self.llm.chat_with_tools(tools, prompt, tool_required=True)
        return self.llm.get_tool_calls_from_response(response)[0].tool_name

    async def atools(self, prompt):
        tools = [FunctionTool.from_defaults(weather)]
        response = await self.llm.achat_with_tools(tools, prompt, tool_required=True)
        return self.llm.get_tool_calls_from_response(response)[0].tool_name


class Genai(App):
    """The bare client. It has no batch method, so chats take that column."""

    SCHEMA: ClassVar = {"response_mime_type": "application/json", "response_schema": City}
    TOOLS: ClassVar = {
        "tools": [weather],
        "tool_config": {"function_calling_config": {"mode": "ANY"}},
        "automatic_function_calling": {"disable": True},
    }

    def __init__(self, guard, models, **settings):
        client = quota_aware(genai.Client(**settings), fallbacks=models[1:], guard=guard)
        self.llm = client, models[0]

    @staticmethod
    def stock(model, max_retries=None, **settings):
        return genai.Client(**settings), model

    def _generate(self, prompt, config=None):
        client, model = self.llm
        return client.models.generate_content(model=model, contents=prompt, config=config)

    async def _agenerate(self, prompt, config=None):
        client, model = self.llm
        return await client.aio.models.generate_content(model=model, contents=prompt, config=config)

    def ask(self, prompt="Hello"):
        return report_of(self._generate(prompt))

    def invoke(self, prompt):
        return self._generate(prompt).text

    async def ainvoke(self, prompt):
        return (await self._agenerate(prompt)).text

    def batch(self, prompt):
        client, model = self.llm
        return client.chats.create(model=model).send_message(prompt).text

    async def abatch(self, prompt):
        client, model = self.llm
        return (await client.aio.chats.create(model=model).send_message(prompt)).text

    def chunks(self, prompt):
        client, model = self.llm
        return client.models.generate_content_stream(model=model, contents=prompt)

    def stream(self, prompt):
        return "".join(chunk.text or "" for chunk in self.chunks(prompt))

    async def astream(self, prompt):
        client, model = self.llm
        chunks = await client.aio.models.generate_content_stream(model=model, contents=prompt)
        return "".join([chunk.text or "" async for chunk in chunks])

    def structured(self, prompt):
        return self._generate(prompt, self.SCHEMA).parsed

    async def astructured(self, prompt):
        return (await self._agenerate(prompt, self.SCHEMA)).parsed

    def tools(self, prompt):
        return self._generate(prompt, self.TOOLS).function_calls[0].name

    async def atools(self, prompt):
        return (await self._agenerate(prompt, self.TOOLS)).function_calls[0].name


INSTALLED = [LangChain, LlamaIndex] if HAS_LLAMAINDEX else [LangChain]
