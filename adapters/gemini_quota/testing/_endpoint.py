"""What an endpoint issues and only it recognises: signatures, caches and conversations' ids."""

import base64
import itertools
import secrets
from dataclasses import dataclass

_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")


@dataclass(frozen=True, slots=True)
class Cache:
    project: str
    model: str
    tokens: int


class Endpoint:
    """The developer API or Vertex, of one simulator."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(6)
        self._serial = itertools.count(1)
        self.caches: dict[str, Cache] = {}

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

    def new_handle(self, tokens: int) -> str:
        """An id that carries its conversation's size, so that nothing has to be kept."""
        return f"{self.new_id()}_{tokens}"

    def tokens_behind(self, handle: str) -> int | None:
        serial, _, tokens = handle.partition("_")
        return int(tokens) if serial.startswith(self._mark) and tokens.isdecimal() else None
