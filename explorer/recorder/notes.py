"""What the recorder remembers about live tensors, modules and nodes. Each note dies with the thing it is about."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from explorer.trace import ABSENT, NOWHERE

Kept = TypeVar("Kept")


class Notebook(Generic[Kept]):
    """Notes by object identity. A WeakKeyDictionary would call the tensors' `==`."""

    def __init__(self, make: Callable[[Any], Kept]) -> None:
        self._make = make
        self.by_id: dict[int, Kept] = {}

    def of(self, thing: object) -> Kept:
        if id(thing) not in self.by_id:
            self.by_id[id(thing)] = self._make(self._reference(thing))
        return self.by_id[id(thing)]

    @contextlib.contextmanager
    def released(self, thing: object) -> Iterator[None]:
        """Hold no weak reference to `thing` for a while."""
        note: Any = self.of(thing)
        note.ref = None
        try:
            yield
        finally:
            note.ref = self._reference(thing)

    def _reference(self, thing: object) -> Callable[[], Any]:
        """The callback runs no Python code, where a Ctrl-C would be swallowed."""
        return weakref.ref(thing, functools.partial(self.by_id.pop, id(thing)))


@dataclass(slots=True, eq=False)
class TensorNote:
    ref: Callable[[], Any]
    cuts: int = 0  # A bit for each cut that its values came through.
    bad_since: int = ABSENT  # The place where it became non-finite.
    broadcast: int = ABSENT
    unsqueezed: int = ABSENT  # The place that made it by adding a dimension.
    alias: tuple[Literal["values", "grad", "returned"], "TensorNote"] | None = None  # What of which leaf it shares.
    unchecked: bool = False  # Made by .data, so writes to it escape the version check.
    # The rest is for leaves.
    place: int = NOWHERE
    born: int = 0
    name: str = ""
    owner: str = ""
    registered: bool = False
    training: bool = True
    temporary: bool = False  # Made inside a pass, as a reentrant checkpoint's inputs are.
    index: int = ABSENT


@dataclass(slots=True, eq=False)
class ModuleNote:
    ref: Callable[[], Any]
    name: str = ""
    enrolled: bool = False  # Its parameters are in the table of leaves.


@dataclass(slots=True, eq=False)
class Call:
    """One call of a module."""

    parent: "Call | None"
    module: ModuleNote
    kind: str
    depth: int
    synchronized: bool | None  # Under DistributedDataParallel: whether the coming pass will all-reduce.


@dataclass(eq=False)
class Mark:
    """Left on every node that a pass ran, so it lives exactly as long as some of that graph does."""

    number: int
    place: int
    freed: bool


@dataclass(slots=True, eq=False)
class Origin:
    """Kept in a node's metadata."""

    place: int = NOWHERE
    call: Call | None = None
    serial: int = 0  # Counts operations, to order nodes across threads.
    first: int = 0  # The lowest sequence number among the nodes that the same operation made.
    order: int = 0
    name: str = ""
    role: Literal["written", "result", "inner"] = "inner"
    cuts: int = 0
    bad: tuple[int, int, int] | None = None
    broadcast: int = ABSENT
    steps: int = 0  # Passes that its history has been carried across.
    mark: Mark | None = None

    def inner(self) -> "Origin":
        return Origin(self.place, self.call, self.serial, self.first, self.order)


def bits(mask: int) -> tuple[int, ...]:
    return tuple(index for index in range(mask.bit_length()) if mask >> index & 1) if mask else ()
