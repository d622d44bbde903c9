"""What each group of a finished folding holds, and how its parts are linked. Many foldings share their groups."""

from collections.abc import Sequence

from explorer.analysis.folding.groups import Group, Part
from explorer.draw.graph.fitting import OUTSIDE


class Levels:
    def __init__(self, ends: Sequence[tuple[int, int]], boxes: int) -> None:
        """`ends` has the source and the target of each link."""
        self._targets: list[list[int]] = [[] for _ in range(boxes)]
        self._arrivals: list[list[tuple[int, int]]] = [[] for _ in range(boxes)]  # Each link, with its source.
        for link, (source, target) in enumerate(ends):
            self._targets[source].append(target)
            self._arrivals[target].append((link, source))
        self._nodes: dict[Group, list[int]] = {}
        self._inside: dict[Group, frozenset[tuple[int, int]]] = {}
        self._entries: dict[Part, list[int]] = {}

    def nodes(self, part: Part) -> list[int]:
        if isinstance(part, int):
            return [part]
        if part not in self._nodes:
            self._nodes[part] = [node for inner in part.parts for node in self.nodes(inner)]
        return self._nodes[part]

    def inside(self, group: Group) -> frozenset[tuple[int, int]]:
        """The links between its parts, by their positions, and those that enter and leave it."""
        if group not in self._inside:
            at = {node: position for position, part in enumerate(group.parts) for node in self.nodes(part)}
            links = set()
            for node, position in at.items():
                for target in self._targets[node]:
                    if (other := at.get(target, OUTSIDE)) != position:
                        links.add((position, other))
                for _, source in self._arrivals[node]:
                    if source not in at:
                        links.add((OUTSIDE, position))
            self._inside[group] = frozenset(links)
        return self._inside[group]

    def exits(self, group: Group) -> int:
        return sum(target == OUTSIDE for _, target in self.inside(group))

    def entries(self, part: Part) -> list[int]:
        """The links that enter it."""
        if part not in self._entries:
            held = set(self.nodes(part))
            arrivals = (arrival for node in held for arrival in self._arrivals[node])
            self._entries[part] = sorted(link for link, source in arrivals if source not in held)
        return self._entries[part]
