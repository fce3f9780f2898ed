"""Which retrieved documents to send, given the spend pressure."""

from collections.abc import Sequence

from gemini_quota._call.policy import Policy
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._shrink.ranking import REDUCTIONS, keep_best
from gemini_quota._shrink.tokens import estimate
from gemini_quota._values.diagnosis import Kind


def documents_to_keep(
    guard: QuotaGuard, texts: Sequence[str], scores: Sequence[float | None], query: str | None
) -> Sequence[int]:
    """The positions of the texts to send: all, unless the guard's pools are under pressure."""
    policy = policy_of(guard)
    pressure, pool = _pressure(policy)
    if not (policy.options.shrink and (steps := policy.options.steps(pressure))):
        return range(len(texts))
    kept = keep_best(texts, scores, steps=steps, shrink=policy.options.shrink, query=query)
    if dropped := [texts[position] for position in set(range(len(texts))) - set(kept)]:
        sent = [texts[position] for position in kept]
        REDUCTIONS.remember(sent, dropped, steps)
        policy.emit(
            "shrink",
            pool=pool,
            model="retrieval",
            kind=Kind.SPEND_RATE,
            input_tokens=sum(map(estimate, sent)),
            detail=f"under the spend limit, kept the best {len(kept)} of {len(texts)} documents.",
        )
    return kept


def _pressure(policy: Policy) -> tuple[int, str]:
    """The lowest pressure among the guard's pools, and that pool's name.

    The lowest, because we cannot tell which pool will answer. A guard that no model uses and that
    names no pool takes the highest among the pools that its store has seen lately.
    """
    own = policy.recent_pools or ([policy.pool_name] if policy.pool_name else [])
    ledgers = {name: policy.pool(name).ledger for name in own or policy.store.recent()}
    pressures = [(each.read().pressure(each.now()), name) for name, each in ledgers.items()]
    return min(pressures) if own else max(pressures, default=(0, ""))
