"""Which retrieved documents to send, given the spend pressure."""

from collections.abc import Sequence

from gemini_quota._diagnosis import Kind
from gemini_quota._policy import Policy
from gemini_quota._ranking import REDUCTIONS, keep_best
from gemini_quota._tokens import estimate


def documents_to_keep(
    policy: Policy, texts: Sequence[str], scores: Sequence[float | None]
) -> Sequence[int]:
    """Positions in `texts`: all of them, unless a pool of this guard's is under pressure."""
    pressure, pool = max(_pressures(policy), default=(0, ""))
    if not (policy.shrink and (steps := policy.steps(pressure))):
        return range(len(texts))
    kept = keep_best(texts, scores, steps=steps, shrink=policy.shrink)
    if dropped := [texts[position] for position in sorted(set(range(len(texts))) - set(kept))]:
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


def _pressures(policy: Policy) -> list[tuple[int, str]]:
    """A guard that no model was given to goes by its pool's name, else by all that it can see."""
    pools = list(policy.recent_pools) or ([policy.pool] if policy.pool else policy.store.recent())
    ledgers = [policy.ledger(pool) for pool in pools]
    return [(ledger.read().pressure(ledger.now()), ledger.pool) for ledger in ledgers]
