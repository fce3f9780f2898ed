"""What a typed application writes. `make lint` checks it with mypy; nothing runs it."""

from typing import Any, assert_type

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable
from langchain_google_genai import ChatGoogleGenerativeAI
from llama_index.core import Settings
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM
from pydantic import BaseModel

from gemini_quota import QuotaGuard
from langchain_gemini_quota import (
    QuotaAwareChatModel,
    QuotaAwareEmbeddings,
    QuotaMiddleware,
    quota_aware,
)

PRO, FLASH, EMBEDDING = "gemini-pro-latest", "gemini-flash-latest", "gemini-embedding-2"
guard = QuotaGuard(max_wait=30)


class City(BaseModel):
    name: str


def langchain(stock: ChatGoogleGenerativeAI) -> None:
    llm = QuotaAwareChatModel(models=[PRO, stock], guard=guard, temperature=0)
    assert_type(llm.model, str)
    assert_type(llm.temperature, float | None)
    llm.temperature, llm.n, llm.top_p = 0.5, 2, llm.top_p
    assert_type(
        llm.bind_tools([City]).with_fallbacks([stock]).invoke("Hello").content,
        str | list[str | dict[Any, Any]],
    )
    llm.with_structured_output(City).with_retry().invoke("Hello")
    create_agent(llm)
    create_agent(stock, middleware=[QuotaMiddleware(fallbacks=[FLASH], guard=guard)])

    assert_type(quota_aware(stock, fallbacks=[FLASH]), QuotaAwareChatModel)
    quota_aware(stock).bind_tools([City]).invoke("Hello")
    model: BaseChatModel = quota_aware(init_chat_model(f"google_genai:{PRO}"))
    model.with_structured_output(City)
    chain = ChatPromptTemplate.from_template("{text}") | stock | StrOutputParser()
    guarded: Runnable[dict[str, Any], str] = quota_aware(chain)
    guarded.invoke({"text": "Hello"})

    embeddings = QuotaAwareEmbeddings(model=EMBEDDING)
    assert_type(embeddings.model, str)
    embeddings.output_dimensionality = 768


def llamaindex() -> None:
    Settings.llm = llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard)
    Settings.embed_model = QuotaAwareEmbedding(model_name=EMBEDDING)
    assert_type(llm.model, str)
    llm.temperature, llm.max_tokens, llm.file_mode = 0.5, 100, "inline"
    assert_type(llm.model_copy(update={"temperature": 1}), QuotaAwareLLM)
