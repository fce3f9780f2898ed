"""Makes the calls that `interfaces.py` reports, and prints each row of its table as JSON."""

import asyncio
import contextvars
import gc
import inspect
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import nullcontext
from itertools import count, product
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from google import genai
from langchain_google_genai import ChatGoogleGenerativeAI, GoogleGenerativeAIEmbeddings
from llama_index.core import PromptTemplate
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM
from llama_index.llms.google_genai import GoogleGenAI
from pydantic import BaseModel

from benchmarks.workload import FLASH, PRO
from gemini_quota import Budget, QuotaGuard
from gemini_quota.genai import quota_aware
from langchain_gemini_quota import QuotaAwareChatModel, QuotaAwareEmbeddings

EMBEDDING = "gemini-embedding-001"
REPEATS = {"call": 200, "structured output": 200, "long stream": 20, "list of texts": 10}

Calls = dict[str, tuple[Callable[[str], Any], Callable[[str], Any]]]
"""For each interface, a sync and an async function of a prompt. Only Flash streams at length."""

_numbers = count()


class City(BaseModel):
    name: str
    population: int


def _texts(prompt: str) -> list[str]:
    return [f"{prompt}, text {number} of the list." for number in range(200)]


def langchain(guard: QuotaGuard | None) -> Calls:
    own = {"guard": guard} if guard else {}
    chat = QuotaAwareChatModel if guard else ChatGoogleGenerativeAI
    embeddings = (QuotaAwareEmbeddings if guard else GoogleGenerativeAIEmbeddings)(
        model=EMBEDDING, **own
    )
    llm, streamer = chat(model=PRO, **own), chat(model=FLASH, **own)
    structured = llm.with_structured_output(City)
    return {
        "call": (llm.invoke, llm.ainvoke),
        "structured output": (structured.invoke, structured.ainvoke),
        "long stream": (streamer.stream, streamer.astream),
        "list of texts": (
            lambda prompt: embeddings.embed_documents(_texts(prompt)),
            lambda prompt: embeddings.aembed_documents(_texts(prompt)),
        ),
    }


def llamaindex(guard: QuotaGuard | None) -> Calls:
    own = {"guard": guard} if guard else {}
    chat = QuotaAwareLLM if guard else GoogleGenAI
    embeddings = (QuotaAwareEmbedding if guard else GoogleGenAIEmbedding)(EMBEDDING, **own)
    llm, streamer, template = chat(PRO, **own), chat(FLASH, **own), PromptTemplate("{text}")
    return {
        "call": (llm.complete, llm.acomplete),
        "structured output": (
            lambda prompt: llm.structured_predict(City, template, text=prompt),
            lambda prompt: llm.astructured_predict(City, template, text=prompt),
        ),
        "long stream": (streamer.stream_complete, streamer.astream_complete),
        "list of texts": (
            lambda prompt: embeddings.get_text_embedding_batch(_texts(prompt)),
            lambda prompt: embeddings.aget_text_embedding_batch(_texts(prompt)),
        ),
    }


def client(guard: QuotaGuard | None) -> Calls:
    made = quota_aware(genai.Client(), guard=guard) if guard else genai.Client()
    schema = {"response_mime_type": "application/json", "response_schema": City}

    def both(method: str, model: str, contents: Any = str, config: Any = None) -> Any:
        def ask(side: Callable[[], Any]) -> Callable[[str], Any]:
            return lambda prompt: getattr(side().models, method)(
                model=model, contents=contents(prompt), config=config
            )

        return ask(lambda: made), ask(lambda: made.aio)

    return {
        "call": both("generate_content", PRO),
        "structured output": both("generate_content", PRO, config=schema),
        "long stream": both("generate_content_stream", FLASH),
        # The stock client does not divide a list, so this is the longest that it can send.
        "list of texts": both("embed_content", EMBEDDING, lambda prompt: _texts(prompt)[:100]),
    }


async def _awaited(result: Any) -> None:
    result = await result if inspect.isawaitable(result) else result
    if isinstance(result, AsyncIterator):
        async for _ in result:
            pass


def _seconds(call: Callable[[str], Any], runner: asyncio.Runner | None) -> float:
    async def acall() -> None:
        await _awaited(call(prompt))

    prompt, start = f"Question {next(_numbers)}", time.process_time()
    if runner:
        runner.run(acall(), context=contextvars.copy_context())
    elif isinstance(result := call(prompt), Iterator):
        for _ in result:
            pass
    return time.process_time() - start


def main() -> None:
    plain, limited = QuotaGuard(), QuotaGuard(deadline=60, budget=Budget(day=1_000_000))
    with asyncio.Runner() as runner, TemporaryDirectory() as folder:
        modes = {
            "default": (plain, nullcontext),
            "limits": (limited, lambda: limited.options(tenant="acme")),
            "resume": (plain, lambda: plain.job(resume=f"{folder}/{next(_numbers)}.db")),
        }
        for name, make in ("LangChain", langchain), ("LlamaIndex", llamaindex), ("Client", client):
            stock, ours = make(None), {guard: make(guard) for guard in (plain, limited)}
            gc.freeze()
            for (interface, repeats), side in product(REPEATS.items(), (0, 1)):
                ratios, times = [], []
                for guard, block in modes.values():
                    pair = stock[interface][side], ours[guard][interface][side]
                    with block():
                        # The first round only warms the two up.
                        _, *rounds = (
                            [_seconds(call, runner if side else None) for call in pair]
                            for _ in range(repeats + 1)
                        )
                    theirs, own = map(median, zip(*rounds, strict=True))
                    ratios.append(f"{own / theirs:.2f}")
                    times.append(theirs)
                label = f"{name}, {interface}, {'async' if side else 'sync'}"
                print(json.dumps([label, f"{median(times) * 1000:.1f} ms", *ratios]), flush=True)


if __name__ == "__main__":
    main()
