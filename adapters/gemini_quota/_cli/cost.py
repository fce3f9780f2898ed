"""Estimated dollars, added up without passing off an unknown cost as nothing."""

from dataclasses import dataclass

from gemini_quota._cli.terminal import counted, dollars


@dataclass(frozen=True, slots=True)
class Cost:
    known: float = 0.0
    unpriced: int = 0
    """Calls to a model without a price."""
    unrecorded: int = 0
    """Answers logged by version 0.1, which wrote no cost."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.known + other.known,
            self.unpriced + other.unpriced,
            self.unrecorded + other.unrecorded,
        )

    def __str__(self) -> str:
        unknown = self.unpriced + self.unrecorded
        if not unknown:
            return dollars(self.known)
        if self.known:
            return f"{dollars(self.known)} + {counted(unknown, 'call')} of unknown cost"
        return "no price" if self.unpriced else "not recorded"

    def as_data(self) -> dict[str, float | None]:
        unknown = self.unpriced + self.unrecorded
        return {
            "cost": round(self.known, 9) if self.known or not unknown else None,
            "unknown_cost_calls": unknown,
        }
