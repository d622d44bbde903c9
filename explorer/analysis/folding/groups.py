"""A folded graph is a tree of groups, with nodes at its tips."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

GroupKind = Literal["root", "expression", "module", "repeat", "earlier", "step", "line", "stage", "range", "leaves"]


@dataclass(eq=False)
class Group:
    kind: GroupKind
    title: str
    parts: list["Group | int"] = field(default_factory=list)
    detail: str = ""
    signature: Hashable = None
    repeats: list["Group | int"] = field(default_factory=list)
    within: str = ""  # The module around it, whose frame is on show whenever its own box is.

    @property
    def is_series(self) -> bool:
        """Whether it holds many things of one sort, whose sizes are worth comparing."""
        return self.kind in ("repeat", "earlier", "leaves")

    @property
    def inner(self) -> list["Group"]:
        return [part for part in self.parts if isinstance(part, Group)]

    def groups(self) -> Iterator["Group"]:
        """Itself and all inside it, parents first."""
        found = [self]
        for group in found:
            found += group.inner
        return iter(found)

    def nodes(self) -> list[int]:
        return [part for group in self.groups() for part in group.parts if isinstance(part, int)]


Part = Group | int
