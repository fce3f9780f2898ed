"""Reads Gemini's replies for one answer, which are either whole or the chunks of a stream."""

from google.genai.types import Candidate, Content, FinishReason, GenerateContentResponse

from gemini_quota._integration import Response, parsed


def joined(response: Response) -> GenerateContentResponse:
    """One reply that holds all parts of an answer, without usage, headers or history."""
    whole = (*response.earlier, response)
    replies = [parsed(part.form.request.client, reply) for part in whole for reply in part.replies]
    if not (candidates := [reply.candidates[0] for reply in replies if reply.candidates]):
        return GenerateContentResponse()
    fields = {name: value for each in candidates for name, value in each if value is not None}
    if "content" in fields:
        parts = [part for each in candidates if each.content for part in each.content.parts or ()]
        fields["content"] = Content(role="model", parts=parts)
    latest = replies[-1].model_version
    return GenerateContentResponse(candidates=[Candidate(**fields)], model_version=latest)


def why_unusable(response: Response, *, may_be_empty: bool) -> Exception | None:
    """What the stock `complete()` raises for such an answer, with the reason that Gemini gave."""
    reading = response.reading
    if reading.has_content and reading.is_whole:
        return None
    if not (candidates := joined(response).candidates):
        blocked = f": the prompt was blocked: {reading.reason}" if reading.reason else ""
        return ValueError(f"Response has no candidates{blocked}")
    reason = candidates[0].finish_reason and candidates[0].finish_reason.name
    if reason not in (None, FinishReason.STOP):
        return RuntimeError(f"Response was terminated early: {reason}")
    if candidates[0].content and (reading.has_content or may_be_empty):
        return None
    return ValueError(f"Response has no usable content. Finish reason: {reason}")
