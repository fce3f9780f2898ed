"""Reads Gemini's replies for one answer, which are either whole or the chunks of a stream."""

from collections.abc import Sequence

from google.genai.types import Candidate, Content, FinishReason, GenerateContentResponse

from gemini_quota._integration import Response, parsed

Replies = Sequence[GenerateContentResponse]


def of(response: Response) -> Replies:
    """The replies to all parts of an answer, as the SDK parses them."""
    parts = (*response.earlier, response)
    return [parsed(part.form.request.client, reply) for part in parts for reply in part.replies]


def why_unusable(replies: Replies) -> Exception | None:
    """What the stock `complete()` raises for such an answer, with the reason that Gemini gave."""
    for reply in replies:
        if reply.prompt_feedback and (block := reply.prompt_feedback.block_reason):
            return ValueError(f"Response has no candidates: the prompt was blocked: {block.name}")
    if not (candidates := _candidates(replies)):
        return ValueError("Response has no candidates")
    if (reason := finish_reason(replies)) not in (None, FinishReason.STOP):
        return RuntimeError(f"Response was terminated early: {reason.name}")
    if not any(candidate.content for candidate in candidates):
        return empty(replies)
    return None


def empty(replies: Replies) -> Exception:
    reason = finish_reason(replies)
    return ValueError(f"Response has no usable content. Finish reason: {reason and reason.name}")


def finish_reason(replies: Replies) -> FinishReason | None:
    reasons = [candidate.finish_reason for candidate in _candidates(replies)]
    return next(filter(None, reversed(reasons)), None)


def joined(replies: Replies) -> GenerateContentResponse:
    """One reply that holds the whole answer, without usage, headers or history."""
    candidates = _candidates(replies)
    parts = [part for each in candidates if each.content for part in each.content.parts or ()]
    fields = {name: value for each in candidates for name, value in each if value is not None}
    whole = Candidate(**fields).model_copy(update={"content": Content(role="model", parts=parts)})
    return GenerateContentResponse(candidates=[whole], model_version=replies[-1].model_version)


def _candidates(replies: Replies) -> list[Candidate]:
    return [reply.candidates[0] for reply in replies if reply.candidates]
