"""Values attached to live objects. Each dies with the object that it is about."""

import weakref
from types import MethodType
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class _Tag(weakref.ref, Generic[Value]):
    __slots__ = ("value",)
    value: Value


class Tags(Generic[Value]):
    """By identity. A WeakKeyDictionary would call the tensors' `==`."""

    def __init__(self) -> None:
        self.by_id: dict[int, _Tag[Value]] = {}
        self._forget = self.by_id.pop

    def get(self, thing: object) -> Value | None:
        tag = self.by_id.get(id(thing))
        return None if tag is None else tag.value

    def set(self, thing: object, value: Value) -> None:
        identity = id(thing)
        # The callback runs no Python code, where a Ctrl-C would be swallowed. A method is made faster than a partial.
        tag: _Tag[Value] = _Tag(thing, MethodType(self._forget, identity))
        tag.value = value
        self.by_id[identity] = tag

    def pop(self, thing: object) -> Value | None:
        tag = self.by_id.pop(id(thing), None)
        return None if tag is None else tag.value

    def bearer(self, identity: int, value: Value) -> Any:
        """The object that had this id and this value, while it lives."""
        tag = self.by_id.get(identity)
        return tag() if tag is not None and tag.value is value else None

    def values(self) -> list[Value]:
        return [tag.value for tag in list(self.by_id.values())]
