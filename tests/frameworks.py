"""Both frameworks behind one face, so that a test of the guard runs through each."""

from concurrent.futures import ThreadPoolExecutor

from langchain_core.messages import HumanMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from llama_index.core.llms import ChatMessage
from llama_index.core.prompts import PromptTemplate
from llama_index.core.tools import FunctionTool
from llama_index.llms.gemini_quota import QuotaAwareLLM
from llama_index.llms.google_genai import GoogleGenAI
from pydantic import BaseModel

from langchain_gemini_quota import QuotaAwareChatModel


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

    def stream(self, prompt):
        return "".join(chunk.text for chunk in self.llm.stream(prompt))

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

    def stream(self, prompt):
        return "".join(chunk.delta for chunk in self.llm.stream_complete(prompt))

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
