"""Signatures, caches and ids, which are valid only on the endpoint that issued them."""

import base64
import itertools
import secrets
import zlib
from dataclasses import replace

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import api_error, bad_request, not_found
from gemini_quota.testing._prompt import Prompt
from gemini_quota.testing._request import Json, Request
from gemini_quota.testing._script import Reply

_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


class Endpoint:
    """One simulator's developer API, or its Vertex API."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(6)
        self._serial = itertools.count(1)
        self.caches: dict[str, Request] = {}
        """For each cache's id, the request that created it."""
        self.checkpoints: dict[str, tuple[Reply, int]] = {}
        """For each checkpoint's token, the answer and how many of its characters had been sent."""
        self.background: dict[str, tuple[float, Json]] = {}
        """For each background interaction's id, when it ends and what it then holds."""

    def new_id(self) -> str:
        return f"{self._mark}{next(self._serial):06}"

    def sign(self) -> str:
        return base64.b64encode(self.new_id().encode()).decode()

    def accepts(self, signature: str) -> bool:
        if signature in _PLACEHOLDERS:
            return True
        try:
            text = base64.urlsafe_b64decode(signature + "==").decode()
        except ValueError:
            return False
        return text in _PLACEHOLDERS or text.startswith(self._mark)

    def new_handle(self, project: str, tokens: int) -> str:
        """An id that carries its project and its conversation's size, so that nothing is kept."""
        return f"{self.new_id()}_{zlib.crc32(project.encode())}_{tokens}"

    def tokens_behind(self, project: str, handle: str) -> int | None:
        """The conversation's size, or `None` if the handle was not issued to this project."""
        owner, _, tokens = handle.rpartition("_")
        ours = owner.startswith(self._mark) and owner.endswith(f"_{zlib.crc32(project.encode())}")
        return int(tokens) if ours and tokens.isdecimal() else None

    def add_stored_input(self, request: Request, prompt: Prompt) -> None:
        """Count the input that the server holds: an interaction, a cache or a partial answer."""
        if earlier := prompt.previous_interaction:
            if (tokens := self.tokens_behind(request.project, earlier)) is None:
                raise not_found(request)
            request.input_tokens += tokens
        elif prompt.cache:
            self._add_cache(request, prompt.cache)
        if prompt.continuation:
            if (tokens := self.tokens_behind(request.project, prompt.continuation)) is None:
                raise bad_request(request, "Invalid continuation token.")
            # A continuation pays again for the prompt, and for the answer so far.
            request.input_tokens = tokens

    def _add_cache(self, request: Request, name: str) -> None:
        cache = self.caches.get(name.rpartition("/")[2])
        if cache is None or cache.project != request.project:
            message = "CachedContent not found (or permission denied)"
            raise api_error(request, Kind.BAD_REQUEST, 403, message)
        if cache.version != request.version:
            raise bad_request(
                request,
                f"Model used by GenerateContent request (models/{request.model}) and "
                f"CachedContent (models/{cache.version}) has to be the same.",
            )
        request.cached_tokens, request.cached_media_tokens = cache.input_tokens, cache.media_tokens
        request.input_tokens += cache.input_tokens
        request.media_tokens += cache.media_tokens

    def rest_of_answer(self, token: str | None, reply: Reply) -> Reply:
        """After a checkpoint, the default reply is what remains of the interrupted answer."""
        if token not in self.checkpoints or reply.text is not None or reply.tool_calls:
            return reply
        answer, sent = self.checkpoints[token]
        return replace(
            reply,
            text=(answer.text or "")[sent:],
            tool_calls=answer.tool_calls,
            thinking_tokens=reply.thinking_tokens or 0,
        )
