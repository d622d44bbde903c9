"""What a pass's graph held for its backward: by node, module and line, and over the course of the pass."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from explorer.analysis.flow import Flow
from explorer.analysis.run import Run
from explorer.trace.model import ABSENT, Memory, Pass, Storage


@dataclass(frozen=True)
class ModuleMemory:
    """Over all its calls, with the modules inside it."""

    name: str
    kind: str
    size: int
    checkpoint_frees: int | None  # Negative if it would cost memory. None if that is not known.
    outermost: bool
    node: int  # The one in it that holds the most.


def saved_bytes(event: Pass) -> int | None:
    """None if it was not measured."""
    return sum(storage.size for storage in event.memory.storages) if event.memory else None


def fullest(run: Run) -> "Holdings | None":
    """Of the pass that held the most, if any held something."""
    event = max(run.trace.passes, key=lambda event: saved_bytes(event) or 0, default=None)
    if event and event.memory and (event.memory.storages or event.memory.unread):
        return Holdings(run.flow(event), event.memory)
    return None


class Holdings:
    def __init__(self, flow: Flow, memory: Memory) -> None:
        self.flow = flow
        self.memory = memory
        self.owners = [self._last_holder(storage) for storage in memory.storages]  # Each storage counts there alone.
        self.total = sum(storage.size for storage in memory.storages)
        self.by_node: Counter[int] = Counter()
        self.freed: Counter[int] = Counter()  # As each node fires.
        for owner, storage in zip(self.owners, memory.storages):
            self.by_node[owner] += storage.size
            self.freed[owner] += 0 if storage.outlived else storage.size

    @property
    def left(self) -> int:
        """What was still in memory when the pass had ended."""
        return self.total - self.freed.total()

    @property
    def casts(self) -> int:
        return sum(storage.size for storage in self.memory.storages if storage.cast)

    def by_device(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for storage in self.memory.storages:
            sizes[storage.device] += storage.size
        return sizes

    def by_line(self) -> Counter[int]:
        """Each line goes by the first of its places."""
        places = self.flow.trace.places
        first: dict[tuple[int, int], int] = {}
        sizes: Counter[int] = Counter()
        for node, size in sorted(self.by_node.items()):
            place = self.flow.nodes[node].place
            sizes[first.setdefault((places[place].source, places[place].line), place)] += size
        return sizes

    def by_module(self) -> list[ModuleMemory]:
        """The largest first."""
        nodes: dict[str, list[int]] = defaultdict(list)
        for node in self.by_node:
            for name in self._modules_around(node):
                nodes[name].append(node)
        scopes = {scope.name: scope for scope in self.flow.graph.scopes}
        frees = self._checkpoint_savings()
        modules = [
            ModuleMemory(
                name=name,
                kind=scope.kind,
                size=sum(self.by_node[node] for node in nodes[name]),
                checkpoint_frees=frees.get(name),
                outermost=scope.parent == ABSENT,
                node=max(nodes[name], key=self.by_node.__getitem__),
            )
            for name, scope in scopes.items()
            if name in nodes
        ]
        return sorted(modules, key=lambda module: -module.size)

    def course(self) -> tuple[list[int], list[int]]:
        """What is held as the forward pass makes each operation's node, and then as each fires."""
        made = [index for index, node in enumerate(self.flow.nodes) if node.leaf == ABSENT]
        fired = [firing.node for firing in self.flow.event.firings if self.flow.nodes[firing.node].leaf == ABSENT]
        rise = itertools.accumulate((self.by_node[node] for node in made), initial=0)
        fall = itertools.accumulate((-self.freed[node] for node in fired), initial=self.total)
        return list(rise), list(fall)

    def _last_holder(self, storage: Storage) -> int:
        """The one that frees it. A node that never fires goes on holding it."""
        return max(storage.holders, key=lambda node: self.flow.fired.get(node, math.inf))

    def _checkpoint_savings(self) -> dict[str, int]:
        """A checkpoint drops what only the module's own nodes hold, and holds on to the module's inputs instead.

        It is not known where those inputs or some of what it saved were not seen, or where the pass did not show what
        else holds a storage.
        """
        if self.memory.retained or self.flow.event.failure:
            return {}
        given = {inputs.module: set(inputs.saved) for inputs in self.memory.inputs}
        savings = {inputs.module: -inputs.unsaved for inputs in self.memory.inputs}
        for index, storage in enumerate(self.memory.storages):
            if storage.outlived:
                continue
            for name in frozenset.intersection(*map(self._modules_around, storage.holders)):
                if name in given and index not in given[name]:
                    savings[name] += storage.size
        unread = {name for node in self.memory.unread for name in self._modules_around(node)}
        return {name: size for name, size in savings.items() if name not in unread}

    def _modules_around(self, node: int) -> frozenset[str]:
        return self._names_by_scope[self.flow.nodes[node].scope]

    @functools.cached_property
    def _names_by_scope(self) -> dict[int, frozenset[str]]:
        names: dict[int, frozenset[str]] = {ABSENT: frozenset()}
        for index, scope in enumerate(self.flow.graph.scopes):
            names[index] = names[scope.parent] | {scope.name}
        return names
