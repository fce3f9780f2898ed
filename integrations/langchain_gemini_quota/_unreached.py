"""Finding the Gemini models that rewriting cannot reach, so as to say so."""

import functools
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable
from langchain_google_genai import (
    ChatGoogleGenerativeAI,
    GoogleGenerativeAI,
    GoogleGenerativeAIEmbeddings,
)

from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._configurable import GuardedConfigurable
from langchain_gemini_quota._embeddings import QuotaAwareEmbeddings
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._text_model import GuardedTextModel

Names = frozenset[str] | None
"""Which of an object's attributes to follow: those that its user's code names. `None` is all."""

_STOCK = (ChatGoogleGenerativeAI, GoogleGenerativeAI, GoogleGenerativeAIEmbeddings)
_GUARDED = (ModelChain, QuotaAwareEmbeddings, GuardedTextModel, GuardInstaller)
_OPAQUE = (str, bytes, int, float, type, Document)
_MOST_OBJECTS = 20_000
_MOST_ITEMS = 200


def unguarded_models(root: object) -> list[str]:
    """The stock models that `root` may call, through closures and attributes too. Best effort."""
    models = (node for node in _ends(root) if not issubclass(type(node), _GUARDED))
    return list(dict.fromkeys(f"{type(each).__name__}({vars(each)['model']!r})" for each in models))


def _ends(root: object, *, into_guarded_agents: bool = False) -> Iterator[object]:
    """The stock and the guarded things that can be reached from `root`."""
    seen: dict[tuple[int, Names], object] = {}
    queue: deque[tuple[object, Names]] = deque([(root, None)])
    while queue and len(seen) < _MOST_OBJECTS:
        node, names = queue.popleft()
        # Not isinstance, which would make a lazy proxy load its object.
        kind = type(node)
        if (id(node), names) in seen or issubclass(kind, _OPAQUE):
            continue
        seen[id(node), names] = node
        if issubclass(kind, _STOCK + _GUARDED):
            yield node
        elif into_guarded_agents or not _is_guarded_agent(node):
            with suppress(Exception):  # Such as a proxy that is unbound, or a dict that changes.
                queue.extend(_references(node, names))


def _is_guarded_agent(node: object) -> bool:
    """It has a `QuotaMiddleware`, which gave its own warnings when the agent was made."""
    nodes = vars(node).get("nodes") if issubclass(type(node), Runnable) else None
    if not (isinstance(nodes, dict) and "model" in nodes):
        return False
    return GuardInstaller in map(type, _ends(nodes["model"], into_guarded_agents=True))


def _references(node: Any, names: Names) -> Iterator[tuple[object, Names]]:
    if type(node) is MethodType:
        yield node.__func__, None
        yield node.__self__, _mentions(inspect.unwrap(node.__func__).__code__)
    elif type(node) is FunctionType:
        mentioned = _mentions(node.__code__)
        cells = [cell.cell_contents for cell in node.__closure__ or ()]
        named = map(node.__globals__.get, mentioned)
        for part in (*cells, *named, node.__defaults__, node.__kwdefaults__):
            yield _used(part, mentioned)
    else:
        yield from (_used(part, names) for part in _parts(node, names))


def _used(part: object, names: Names) -> tuple[object, Names]:
    """Calling a runnable or a function may use any part of it."""
    return part, None if issubclass(type(part), Runnable | FunctionType) else names


def _parts(node: Any, names: Names) -> Iterable[object]:
    kind = type(node)
    if issubclass(kind, GuardedConfigurable):
        return [node.default]
    if issubclass(kind, functools.partial):
        return [node.func, *node.args, *node.keywords.values()]
    if issubclass(kind, dict):
        return list(node.values())[:_MOST_ITEMS]
    if issubclass(kind, list | tuple):
        return list(node[:_MOST_ITEMS])
    if names is None:
        return [] if kind is ModuleType else list(vars(node).values())
    # An application's object may hold a model that this code never touches.
    return [_attribute(node, name) for name in (*names, "__call__")]


def _attribute(node: object, name: str) -> object:
    """Without running any of the object's code."""
    value = inspect.getattr_static(node, name, None)
    function: Any = value.fget if type(value) is property else value
    is_method = type(function) is FunctionType and name not in vars(node)
    return MethodType(function, node) if is_method else value


def _mentions(code: CodeType) -> frozenset[str]:
    """The globals and attributes that `code` names, its inner functions included."""
    inner = (_mentions(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*inner)
