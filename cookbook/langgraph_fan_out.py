"""Fan out in LangGraph beyond a minute's quota, and show the waits in the graph's stream.

The branches share one queue, so the graph needs no `max_concurrency`. A `QuotaError` means that
every remedy is spent, and LangGraph's default `RetryPolicy` would run the node again all the same.
"""

import operator
from typing import Annotated, TypedDict

from _samples import manual
from _simulator import run_async
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import RetryPolicy, Send

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel


class State(TypedDict):
    pages: list[str]
    summaries: Annotated[list[str], operator.add]


def worth_retrying(error: Exception) -> bool:
    return not isinstance(error, QuotaError) and RetryPolicy().retry_on(error)


def build_graph(guard: QuotaGuard) -> CompiledStateGraph:
    llm = QuotaAwareChatModel(model="gemini-flash-latest", guard=guard)

    def fan_out(state: State) -> list[Send]:
        return [Send("summarise", page) for page in state["pages"]]

    async def summarise(page: str) -> dict[str, list[str]]:
        message = await llm.ainvoke(f"Summarise in one sentence: {page}")
        return {"summaries": [message.text]}

    graph = StateGraph(State)
    graph.add_node(summarise, retry_policy=RetryPolicy(retry_on=worth_retrying))
    graph.add_conditional_edges(START, fan_out, ["summarise"])
    return graph.compile()


async def main() -> None:
    graph = build_graph(QuotaGuard())

    async for mode, data in graph.astream({"pages": manual(8)}, stream_mode=["custom", "updates"]):
        if mode == "updates":
            print("summary:", *data["summarise"]["summaries"])
        elif wait := data.get("gemini_quota"):
            print("waiting:", wait["detail"])


if __name__ == "__main__":
    run_async(main, {"*": Quota(rpm=5)})
