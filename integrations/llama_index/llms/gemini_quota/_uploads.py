"""The files that a stock model uploads before its request."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from google.genai.types import Content
from llama_index.core.base.llms.types import ChatMessage
from llama_index.llms.gemini_quota._stock import outside_loop
from llama_index.llms.google_genai.utils import chat_message_to_gemini, delete_uploaded_files
from tenacity import AsyncRetrying, RetryCallState, stop_after_attempt

from gemini_quota import Diagnosis, Kind, QuotaError, classify
from gemini_quota._integration import Invocation
from gemini_quota.retry import retry_if_transient, wait_server_delay

_TRIES = 6
"""With its backoff, this outlasts a limit for a minute."""


class Files:
    """Stands in for `client.aio.files`. A failed upload is tried again, within the deadline."""

    def __init__(self, files: Any, invocation: Invocation) -> None:
        self._files, self._invocation, self.delete = files, invocation, files.delete

    async def upload(self, *, file: Any, config: Any) -> Any:
        retrying = AsyncRetrying(
            self._invocation.asleep,
            stop_after_attempt(_TRIES),
            wait_server_delay(),
            retry_if_transient(),
            before_sleep=_log,
            reraise=True,
        )
        try:
            async with asyncio.timeout(self._invocation.time_left) as limit:
                async for attempt in retrying:
                    with attempt:
                        file.seek(0)
                        return await self._files.upload(file=file, config=config)
        except TimeoutError:
            if not limit.expired():
                raise
        message = "The call's time ran out while a file was being uploaded."
        raise QuotaError(message, diagnosis=Diagnosis(Kind.DEADLINE))


def _log(state: RetryCallState) -> None:
    kind = classify(state.outcome and state.outcome.exception()).kind
    logging.getLogger("gemini_quota").warning("An upload failed (%s); trying again.", kind)


def uploaded_anew(
    messages: Sequence[ChatMessage], file_mode: Any, client: Any, afterwards: ExitStack
) -> list[Any]:
    """The messages' media for another project, since an uploaded file belongs to one."""
    contents = []
    for message in messages:
        converting = chat_message_to_gemini(message, file_mode, client)
        content, names = outside_loop(partial(asyncio.run, converting))
        afterwards.callback(delete_uploaded_files, names, client)
        contents.append(content)
    return list(media_in(contents))


def with_media(contents: Sequence[Content], media: Sequence[Any]) -> list[Content]:
    own = dict(zip(map(id, media_in(contents)), media, strict=False))
    return [
        Content(role=each.role, parts=[own.get(id(part), part) for part in each.parts or ()])
        for each in contents
    ]


def media_in(contents: Sequence[Content]) -> Iterator[Any]:
    parts = (part for each in contents for part in each.parts or ())
    return (part for part in parts if part.file_data or part.inline_data)
