"""Where a node came from: its line, its name, and the modules that were running."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

from explorer.trace.model import NOWHERE, PlaceId


@dataclass(slots=True, eq=False)
class KnownModule:
    identity: int
    name: str = ""
    enrolled: bool = False  # Its parameters are in the table of leaves.


class Call(Struct, eq=False, gc=False):
    """One call of a module."""

    parent: "Call | None"
    module: KnownModule
    kind: str
    depth: int
    synchronized: bool | None  # Under DistributedDataParallel: whether the coming pass will all-reduce.
    inputs: Sequence[tuple[weakref.ref[Any], int]] | None = ()  # Each one's storage and size. None if not all are seen.


class Origin(Struct, eq=False, gc=False):
    """Kept in a node's metadata, so that it dies with the node."""

    place: PlaceId = NOWHERE
    call: Call | None = None
    time: int = 0  # On the scene's clock, which all threads share. It is 0 if the node's making was not seen.
    first: int = 0  # The lowest sequence number among the nodes that the same operation made.
    order: int = 0  # Of differentiation.
    name: str = ""
    role: Literal["written", "result", "inner"] = "inner"
    may_unpack: bool = False  # See internals.saved_tensors.

    def inner(self) -> "Origin":
        """For another node of the same operation."""
        if self.role == "inner":
            return self
        return Origin(
            place=self.place,
            call=self.call,
            time=self.time,
            first=self.first,
            order=self.order,
            may_unpack=self.may_unpack,
        )


class Stretch(Struct, eq=False):
    """A call of compiled code, or the part of one that lies between two passes."""

    origin: Origin
    end: int = 0  # Its nodes' sequence numbers are from `origin.first` up to this.
