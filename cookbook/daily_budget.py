"""Cap what a day may cost, and see which customer the money went to.

Once the budget is used up, calls fail before they are sent. Costs are estimates from a price list,
and calls in flight can overshoot. The money is counted in the store: in SQLite it outlives a
restart and covers every process, while the default store would count for this process alone.

`Budget` also takes `month=`, and `ten_minutes=`, which paces calls under Google's spend limit.
"""

from collections import Counter

from _samples import manual
from _simulator import simulator_or_live
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota import Budget, QuotaError, QuotaGuard


def summarise(orders: list[tuple[str, str]], guard: QuotaGuard) -> None:
    llm = QuotaAwareLLM(model="gemini-flash-latest", guard=guard)

    dollars: Counter[str] = Counter()
    for customer, text in orders:
        try:
            # The label also reaches the event log, for `gemini-quota report`.
            with guard.track(label=customer) as events:
                llm.complete(f"Summarise in one sentence: {text}")
        except QuotaError as error:
            print(error)
            break
        dollars[customer] += events[-1].cost

    for customer, cost in dollars.most_common():
        print(f"{customer}: about ${cost:.4f}")


if __name__ == "__main__":
    with simulator_or_live() as run:
        guard = QuotaGuard(
            budget=Budget(day=0.05), store="sqlite:///quota.db", pool="my-project", clock=run.clock
        )
        summarise([("shop", "\n".join(manual(20))), ("depot", "\n".join(manual(5)))] * 10, guard)
