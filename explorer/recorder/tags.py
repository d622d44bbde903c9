"""Values attached to live objects. Each dies with the object that it is about."""

import functools
import weakref
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class _Tag(weakref.ref, Generic[Value]):
    __slots__ = ("value",)
    value: Value


class Tags(Generic[Value]):
    """By identity. A WeakKeyDictionary would call the tensors' `==`."""

    def __init__(self) -> None:
        self.by_id: dict[int, _Tag[Value]] = {}

    def get(self, thing: object) -> Value | None:
        tag = self.by_id.get(id(thing))
        return None if tag is None else tag.value

    def set(self, thing: object, value: Value) -> None:
        # The callback runs no Python code, where a Ctrl-C would be swallowed.
        tag: _Tag[Value] = _Tag(thing, functools.partial(self.by_id.pop, id(thing)))
        tag.value = value
        self.by_id[id(thing)] = tag

    def pop(self, thing: object) -> Value | None:
        tag = self.by_id.pop(id(thing), None)
        return None if tag is None else tag.value

    def bearer(self, identity: int, value: Value) -> Any:
        """The object that had this id and this value, while it lives."""
        tag = self.by_id.get(identity)
        return tag() if tag is not None and tag.value is value else None

    def values(self) -> list[Value]:
        return [tag.value for tag in list(self.by_id.values())]
