"""The SDK's streams begin only when they are read. Ours keep the blocks they were created in."""

import functools
from typing import Any

from google.genai import chats

from gemini_quota._integration import keeping_blocks


def keep_blocks_of_streams(client: Any) -> None:
    """Change the streams of a stand-in's `models` and `chats`."""
    begin, abegin = client.models.generate_content_stream, client.aio.models.generate_content_stream

    @functools.wraps(begin)
    def begun(**request: Any) -> Any:
        return keeping_blocks(begin(**request))

    @functools.wraps(abegin)
    async def abegun(**request: Any) -> Any:
        return keeping_blocks(await abegin(**request))

    client.models.generate_content_stream, client.aio.models.generate_content_stream = begun, abegun
    client.__class__ = _with_chats(client.__class__, _Chats)
    client.aio.__class__ = _with_chats(client.aio.__class__, _AsyncChats)


@functools.lru_cache(maxsize=16)
def _with_chats(client_type: type, chats_type: type) -> type:
    own = property(lambda client: chats_type(client.models))
    return type(client_type.__name__, (client_type,), {"chats": own})


class _Chat(chats.Chat):
    def send_message_stream(self, *args: Any, **kwargs: Any) -> Any:
        return keeping_blocks(super().send_message_stream(*args, **kwargs))


class _AsyncChat(chats.AsyncChat):
    async def send_message_stream(self, *args: Any, **kwargs: Any) -> Any:
        return keeping_blocks(await super().send_message_stream(*args, **kwargs))


class _Chats(chats.Chats):
    def create(self, **options: Any) -> chats.Chat:
        (chat := super().create(**options)).__class__ = _Chat
        return chat


class _AsyncChats(chats.AsyncChats):
    def create(self, **options: Any) -> chats.AsyncChat:
        (chat := super().create(**options)).__class__ = _AsyncChat
        return chat
