"""Finding the Gemini models that rewriting cannot reach, so as to say so."""

import functools
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.documents import Document
from langchain_google_genai import (
    ChatGoogleGenerativeAI,
    GoogleGenerativeAI,
    GoogleGenerativeAIEmbeddings,
)

from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._configurable import GuardedConfigurable
from langchain_gemini_quota._embeddings import QuotaAwareEmbeddings
from langchain_gemini_quota._text_model import GuardedTextModel

_STOCK = (ChatGoogleGenerativeAI, GoogleGenerativeAI, GoogleGenerativeAIEmbeddings)
_GUARDED = (QuotaAwareChatModel, QuotaAwareEmbeddings, GuardedTextModel)
_OPAQUE = (str, bytes, int, float, type, ModuleType, Document)
_MOST_OBJECTS = 50_000
_MOST_ITEMS = 200


def unguarded_models(root: object) -> list[str]:
    """The stock models that `root` refers to, through closures and attributes too. Best effort."""
    names: dict[str, None] = {}
    seen: dict[int, object] = {}
    queue = deque([root])
    while queue and len(seen) < _MOST_OBJECTS:
        node = queue.popleft()
        # Not isinstance, which would wake a lazy proxy by asking for its class.
        kind = type(node)
        if id(node) in seen or issubclass(kind, _OPAQUE + _GUARDED):
            continue
        seen[id(node)] = node
        if issubclass(kind, _STOCK):
            names[f"{kind.__name__}({vars(node)['model']!r})"] = None
        else:
            with suppress(Exception):  # Such as a proxy that is unbound, or a dict in flux.
                queue.extend(_references(node))
    return list(names)


def _references(node: Any) -> Iterable[object]:
    if isinstance(node, GuardedConfigurable):
        return [node.default]
    if isinstance(node, FunctionType):
        cells = [cell.cell_contents for cell in node.__closure__ or ()]
        named = map(node.__globals__.get, node.__code__.co_names)
        return [*cells, *named, node.__defaults__, node.__kwdefaults__]
    if isinstance(node, MethodType):
        return [node.__self__, node.__func__]
    if isinstance(node, functools.partial):
        return [node.func, node.args, node.keywords]
    if isinstance(node, dict):
        return list(node.values())[:_MOST_ITEMS]
    if isinstance(node, list | tuple):
        return node[:_MOST_ITEMS]
    return list(vars(node).values())
