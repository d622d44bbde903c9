"""Folds a graph into groups: by expression, or by module and repeat, and then if need be by line or by count.

Every group is a run of nodes that were made one after another, plus the leaves that only they use. So no path can
leave a group and come back, and the folded graph has no cycles.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Hashable

from explorer.analysis import words
from explorer.analysis.flow import RESHAPES, Flow
from explorer.analysis.folding.groups import Group, GroupKind, Part
from explorer.analysis.folding.nesting import by_module
from explorer.analysis.folding.repeats import find_repeats
from explorer.analysis.folding.results import first_result
from explorer.trace.model import ABSENT, NOWHERE, Graph, Node

MOST_PARTS = 24  # In one group.
MOST_SINKS = 5  # More than these share a box.
COMFORTABLE = 12  # Up to this many parts read well as they are.

Users = dict[int, list[int]]  # The operations that use each sink: a leaf, a constant or a severed end.


def flat(operations: list[int], users: Users) -> Group:
    return Group("root", "", [*sorted([*operations, *users])])


def by_expression(graph: Graph, operations: list[int], users: Users) -> Group:
    """One part for each operation that was called, however many nodes PyTorch made for it. Leaves stay outside."""
    runs: list[list[int]] = []
    for index in operations:
        if runs and same_call(graph.nodes[runs[-1][-1]], graph.nodes[index]):
            runs[-1].append(index)
        else:
            runs.append([index])
    parts = [_unwrapped(Group("expression", "", [*run])) for run in runs]
    return Group("root", "", [*users, *parts])


def same_call(earlier: Node, later: Node) -> bool:
    unfinished = earlier.role == "inner" and earlier.place != NOWHERE
    return unfinished and (earlier.place, earlier.scope, earlier.order) == (later.place, later.scope, later.order)


def by_structure(flow: Flow, operations: list[int], users: Users, outermost: Collection[int]) -> Group:
    """Nested groups, however large the graph. The sinks in `outermost` stay outside them all."""
    root = by_module(flow, operations)
    _Folder(flow).tidy(root)
    _place_sinks(root, flow.graph, {sink: nodes for sink, nodes in users.items() if sink not in outermost})
    root.parts = [*outermost, *root.parts]
    for group in reversed(list(root.groups())):
        group.parts = [_unwrapped(part) for part in group.parts]
    for group in root.groups():
        for inner in group.inner:
            inner.within = group.title if group.kind == "module" else group.within
    return root


class _Folder:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._trace = flow.trace
        self._nodes = flow.nodes
        self._ops = flow.ops

    def _signature(self, part: Part) -> Hashable:
        return part.signature if isinstance(part, Group) else (self._nodes[part].op, self._nodes[part].place)

    def tidy(self, root: Group) -> None:
        for group in reversed(list(root.groups())):
            # Not its whole content: a loop's first round often lacks a node or two.
            group.signature = (group.detail, *map(self._signature, group.parts[-1:]))
            if len(group.parts) > COMFORTABLE or group.inner:
                group.parts = self._repeats(group.parts)
            if group is root or group.inner:
                group.parts = self._by_line(group.parts)
            group.parts = self._narrowed(group.parts)

    def _repeats(self, parts: list[Part]) -> list[Part]:
        signatures = [self._signature(part) for part in parts]
        folded: list[Part] = []
        done = 0
        for rounds in find_repeats(signatures, lambda at: isinstance(parts[at], Group)):
            folded += parts[done : rounds[0].start]
            folded.append(self._repeat([parts[span] for span in rounds]))
            done = rounds[-1].stop
        return folded + parts[done:]

    def _repeat(self, rounds: list[list[Part]]) -> Group:
        modules = [part for part in rounds[-1] if isinstance(part, Group)]
        only_modules = len(modules) == len(rounds[-1])
        # Layers are different modules in each round. Steps call the same ones again.
        before = rounds[-2][0]
        same_module = only_modules and isinstance(before, Group) and before.title == modules[0].title
        layers = only_modules and not same_module
        name = " + ".join(module.detail for module in modules) if layers and len(modules) <= 3 else "step"
        detail = "" if layers else " ".join(dict.fromkeys(module.detail for module in modules))
        items: list[Part] = []
        for number, parts in enumerate(rounds, start=1):
            if layers and len(parts) == 1:
                items += parts
            else:
                inner = self._repeats(parts) if len(parts) > COMFORTABLE else parts
                items.append(Group("step", f"{name} {number:,}", self._narrowed(inner), detail))
        # Opened, it shows its last round, which is the first to run backward, beside one box for the others.
        *others, last = items
        first = _first_number(items)
        title = f"{name} {first:,}–{first + len(others) - 1:,}"
        earlier = Group("earlier", title, _in_ranges(others, COMFORTABLE, name, first=first), detail, repeats=others)
        return Group("repeat", f"{name} ×{len(rounds):,}", [earlier, last], detail, repeats=items)

    def _narrowed(self, parts: list[Part]) -> list[Part]:
        if len(parts) > COMFORTABLE + 4:
            parts = self._by_line(parts)
        return _in_ranges(parts, MOST_PARTS, "parts")

    def _by_line(self, parts: list[Part]) -> list[Part]:
        def line(part: Part) -> object:
            return part if isinstance(part, Group) else self._trace.where(self._nodes[part].place)

        runs = [(key, list(run)) for key, run in itertools.groupby(parts, line)]
        if len(runs) < 2:
            return parts
        return [run[0] if len(run) == 1 else self._line(str(key), run) for key, run in runs]

    def _line(self, where: str, run: list[Part]) -> Group:
        nodes = [part for part in run if isinstance(part, int)]
        last = self._nodes[nodes[-1]]
        code = self._trace.places[last.place].code
        parts = _in_ranges(run, MOST_PARTS, "parts")
        if code and (last.role == "written" or last.scope == ABSENT):
            title = words.assignment(last.name, code)
            first = self._trace.places[self._nodes[first_result(self._flow, nodes)].place].code
            return Group("line", f"{first} … {code}" if first and first != code else title, parts, where)
        # The user's line only called the library that did this.
        ops = [self._ops[node] for node in nodes]
        telling = [op for op in ops if op not in RESHAPES] or ops
        return Group("line", ", ".join(dict.fromkeys(telling)), parts)


def _first_number(rounds: list[Part]) -> int:
    """Layers that their own names number in order go by those numbers. Other rounds are counted from 1."""
    ends = [part.title.rpartition(".")[2] if isinstance(part, Group) else "" for part in rounds]
    first = int(ends[0]) if ends[0].isdecimal() else 1
    return first if ends == [str(first + position) for position in range(len(ends))] else 1


def _in_ranges(parts: list[Part], most: int, noun: str, kind: GroupKind = "range", first: int = 1) -> list[Part]:
    """Group by tens until no more than `most` are left."""
    total = len(parts)
    span = 1
    while len(parts) > most:
        span *= 10
        titles = [f"{noun} {first + low:,}–{first + min(low + span, total) - 1:,}" for low in range(0, total, span)]
        tens = [parts[at : at + 10] for at in range(0, len(parts), 10)]
        parts = [Group(kind, title, ten) for title, ten in zip(titles, tens)]
    return parts


def _place_sinks(root: Group, graph: Graph, users: Users) -> None:
    """Each goes into the smallest group that holds all of its users."""
    parent = {part: group for group in root.groups() for part in group.parts}

    def around(part: Part) -> list[Group]:
        groups = [parent[part]]
        while groups[-1] is not root:
            groups.append(parent[groups[-1]])
        return groups

    def home(nodes: list[int]) -> Group:
        around_last = set(around(max(nodes)))
        return next(group for group in around(min(nodes)) if group in around_last)

    homes: dict[Group, list[int]] = defaultdict(list)
    for sink, nodes in users.items():
        homes[home(nodes) if nodes else root].append(sink)
    for group, sinks in homes.items():
        leaves: list[Part] = [sink for sink in sinks if sink < len(graph.nodes)]
        others: list[Part] = [sink for sink in sinks if sink >= len(graph.nodes)]
        most = 1 if group.repeats else MOST_SINKS  # Every round has an edge to each that they share.
        group.parts = [*_bundled(others, "constant", most), *_bundled(leaves, "leaf", most), *group.parts]


def _bundled(sinks: list[Part], noun: str, most: int) -> list[Part]:
    if len(sinks) <= most:
        return sinks
    return [Group("leaves", words.count(len(sinks), noun), _in_ranges(sinks, MOST_PARTS, "tensors", "leaves"))]


def _unwrapped(part: Part) -> Part:
    """A group of one is no help. A numbered step keeps its number."""
    if isinstance(part, Group) and len(part.parts) == 1:
        only = part.parts[0]
        if part.kind == "step" and isinstance(only, Group):
            part.parts = only.parts
        else:
            return only
    return part
