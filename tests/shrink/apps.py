"""One conversation, sent through each integration."""

from typing import NamedTuple

from google.genai import types
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from gemini_quota.testing import Failure
from tests import frameworks

if frameworks.HAS_LLAMAINDEX:
    from llama_index.core.base.llms.types import TextBlock, ThinkingBlock, ToolCallBlock
    from llama_index.core.llms import ChatMessage


class Said(NamedTuple):
    role: str
    text: str = ""
    call: str | None = None
    """The name of the tool that a model's turn calls, or that a result is from."""
    thought: str | None = None


def user(text):
    return Said("user", text)


def model(text, thought=None):
    return Said("model", text, thought=thought)


def tool(name, result, thought=None):
    return Said("model", call=name, thought=thought), Said("tool", result, name)


def press(gemini, app):
    """One episode of the spend limit, which leaves one step of pressure and an empty log."""
    gemini.script(Failure("spend_rate"))
    app.invoke("Hello")
    gemini.requests.clear()


class LangChain(frameworks.LangChain):
    def messages(self, conversation):
        return [self._message(at, said) for at, said in enumerate(conversation)]

    def send(self, messages, **config):
        return self.llm.invoke(messages, **config)

    def reply_to(self, messages, **config):
        return self.send(messages, **config)

    def _message(self, at, said):
        if said.role == "user":
            return HumanMessage(said.text)
        if said.role == "tool":
            return ToolMessage(said.text, tool_call_id=str(at - 1))
        blocks = [{"type": "thinking", "thinking": said.thought}] * bool(said.thought)
        blocks += [{"type": "text", "text": said.text}] * bool(said.text)
        calls = [{"name": said.call, "args": {}, "id": str(at)}] * bool(said.call)
        return AIMessage(blocks, tool_calls=calls)


class LlamaIndex(frameworks.LlamaIndex):
    def messages(self, conversation):
        return [self._message(said) for said in conversation]

    def send(self, messages, **config):
        return self.llm.chat(messages, generation_config=config)

    def reply_to(self, messages, **config):
        return self.send(messages, **config).message

    def _message(self, said):
        if said.role != "model":
            extras = {"tool_call_id": said.call} if said.call else {}
            return ChatMessage(said.text, role=said.role, additional_kwargs=extras)
        blocks = [ThinkingBlock(content=said.thought)] * bool(said.thought)
        blocks += [TextBlock(text=said.text)] * bool(said.text)
        if said.call:
            blocks.append(ToolCallBlock(tool_call_id=said.call, tool_name=said.call))
        return ChatMessage(role="model", blocks=blocks)


class Genai(frameworks.Genai):
    def messages(self, conversation):
        return [self._content(said) for said in conversation]

    def send(self, messages, **config):
        return self._generate(messages, config)

    def reply_to(self, messages, **config):
        return self.send(messages, **config).candidates[0].content

    def _content(self, said):
        if said.role == "tool":
            result = types.Part.from_function_response(name=said.call, response={"out": said.text})
            return types.Content(role="user", parts=[result])
        parts = [types.Part(text=said.thought, thought=True)] * bool(said.thought)
        parts += [types.Part(text=said.text)] * bool(said.text)
        if said.call:
            parts.append(types.Part.from_function_call(name=said.call, args={}))
        return types.Content(role=said.role, parts=parts)


APPS = [LangChain, Genai, *([LlamaIndex] if frameworks.HAS_LLAMAINDEX else [])]
