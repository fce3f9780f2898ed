"""The exception that a call raises when it has no remedy left."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from gemini_quota._values.diagnosis import Diagnosis, Kind

_UNDIAGNOSED = Diagnosis(Kind.OTHER)


class QuotaError(Exception):
    """No model could answer the call. The server's error, if there was one, is the `__cause__`."""

    is_retryable = False  # LangChain's retry middleware reads this.

    def __init__(
        self,
        message: str,
        *,
        diagnosis: Diagnosis = _UNDIAGNOSED,
        attempts: int = 0,
        retry_at: datetime | None = None,
        partial: Any = None,
    ) -> None:
        super().__init__(message)
        self.diagnosis = diagnosis
        """Why the model that will be back first could not answer."""
        self.attempts = attempts
        """How many requests the call sent."""
        self.retry_at = retry_at
        """When the first model is back, where that is known."""
        self.partial = partial
        """The text that a stream delivered, or the vectors of the leading texts of a batch."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the error without the server's words, which may quote the prompt."""
        diagnosis = replace(self.diagnosis, message="", evidence="")
        return type(self), self.args, vars(self) | {"diagnosis": diagnosis}
