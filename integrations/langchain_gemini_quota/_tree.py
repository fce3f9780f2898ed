"""Copying a runnable with some of its parts replaced. Runnables are pydantic models."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

Model = TypeVar("Model", bound=BaseModel)

_DATA = (Document, BaseMessage)
_DEEPEST = 200
"""Each level takes four stack frames, so this stays within Python's recursion limit of 1,000."""


def copy_with(original: Model, /, **fields: Any) -> Model:
    """A copy with these fields changed, and without the original's cached properties."""
    copy = original.model_copy(update=fields)
    for name in copy.__dict__.keys() - type(copy).model_fields.keys():
        if isinstance(getattr(type(copy), name, None), cached_property):
            del copy.__dict__[name]
    return copy


def rewrite(node: Any, replace: Callable[[Any], Any], above: tuple[int, ...] = ()) -> Any:
    """A copy of `node` with parts replaced. Whatever holds no replaced part is shared with it.

    `replace` returns a part's replacement, or `None` to have that part's fields searched.
    """
    if id(node) in above or len(above) > _DEEPEST or isinstance(node, _DATA):
        return node
    if (replacement := replace(node)) is not None:
        return replacement
    return rewrite_parts(node, replace, above)


def rewrite_parts(node: Any, replace: Callable[[Any], Any], above: tuple[int, ...] = ()) -> Any:
    parts: dict[Any, Any]
    if isinstance(node, BaseModel):
        parts = {name: node.__dict__.get(name) for name in type(node).model_fields}
    elif type(node) is dict:
        parts = node
    elif type(node) in (list, tuple):
        parts = dict(enumerate(node))
    else:
        return node
    above = (*above, id(node))
    rewritten = ((key, rewrite(part, replace, above)) for key, part in parts.items())
    changes = {key: new for key, new in rewritten if new is not parts[key]}
    if not changes:
        return node
    if isinstance(node, BaseModel):
        return copy_with(node, **changes)
    return parts | changes if type(node) is dict else type(node)((parts | changes).values())
