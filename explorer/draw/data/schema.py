"""What the viewer's data is made of. After a change to any such structure, run `python -m scripts.viewer_types`."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


class Shown(msgspec.Struct, frozen=True, rename="camel"):
    """Sent as an object."""


class Row(msgspec.Struct, frozen=True, rename="camel", array_like=True):
    """Sent without its fields' names, so only inside `Rows`."""


class Rows(msgspec.Struct, Generic[T], frozen=True):
    """A long list that names its fields once. viewer/rows.js turns it into a plain list of objects."""

    fields: tuple[str, ...] = msgspec.field(name="$fields")
    rows: Sequence[T]


def rows(items: Sequence[T]) -> Rows[T]:
    """Of `Row`s or named tuples."""
    return Rows(field_names(type(items[0])) if items else (), items)


def field_names(kind: Any) -> tuple[str, ...]:
    """As the viewer spells them."""
    return tuple(kind.__struct_encode_fields__ if issubclass(kind, msgspec.Struct) else kind._fields)
