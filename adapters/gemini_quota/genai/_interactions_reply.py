"""Reads an `Interaction`, or one event of its stream."""

from typing import Any

from msgspec.structs import replace

from gemini_quota._integration import Reading, Usage, ending, interaction_usage

_FINISH_REASONS = {"completed": "STOP", "requires_action": "STOP", "incomplete": "MAX_TOKENS"}


def read_interaction(interaction: Any) -> Reading:
    steps = [step for step in interaction.steps or () if _is_output(step)]
    blocks = [block for step in steps for block in getattr(step, "content", None) or ()]
    has_content = bool(blocks) or any(step.type != "model_output" for step in steps)
    # Any other status says that the work goes on, or is its own explanation.
    reason = _FINISH_REASONS.get(interaction.status) or failure_code(interaction).upper()
    return Reading(
        text="".join(block.text for block in blocks if block.type == "text"),
        has_content=has_content or not reason,
        **ending(reason or "STOP", has_content=has_content or not reason),
        **_metering(interaction),
    )


def read_event(event: Any) -> Reading:
    interaction, delta = getattr(event, "interaction", None), getattr(event, "delta", None)
    if event.event_type == "interaction.completed":
        return replace(read_interaction(interaction), text="")  # The deltas have brought the text.
    kind = getattr(delta, "type", "")
    return Reading(
        text=getattr(delta, "text", "") if kind == "text" else "",
        has_content=bool(kind and not kind.startswith("thought")) or _starts_tool_call(event),
        # The SDK must see a checkpoint at once, to resume from it if the connection drops.
        has_thoughts=kind == "thought_summary" or bool(getattr(event, "continuation_token", None)),
        **_metering(interaction or event),
    )


def errors_of(interaction: Any) -> list[Any]:
    failed = getattr(interaction, "status", None) == "failed"
    return (failed and getattr(interaction, "errors", None)) or []


def failure_code(interaction: Any) -> str:
    """Why an interaction stopped, such as `safety`. It is empty if its work goes on."""
    for error in errors_of(interaction):
        return str(dict(error).get("code"))
    stopped = interaction.status in ("failed", "cancelled", "budget_exceeded")
    return interaction.status if stopped else ""


def _is_output(step: Any) -> bool:
    return step.type not in ("user_input", "thought")


def _starts_tool_call(event: Any) -> bool:
    return bool(event.event_type == "step.start" and event.step.type == "function_call")


def _metering(source: Any) -> dict[str, Any]:
    usage = getattr(source, "usage", None)
    return {
        "usage": interaction_usage(usage) if usage else Usage(),
        "version": getattr(source, "model", None),
        "tier": getattr(source, "service_tier", None),
    }
