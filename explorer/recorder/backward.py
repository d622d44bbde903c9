"""Records one backward() or autograd.grad() call, with any passes nested inside it."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import torch

from explorer.recorder import internals, summaries
from explorer.recorder.changes import Changes
from explorer.recorder.notes import Mark, Origin, bits
from explorer.recorder.registry import Registry
from explorer.recorder.walk import Found, Walk
from explorer.trace import ABSENT, BadValue, Firing, Graph, LeafGradient, Link, Pass, Saved, Summary, Term

Gradients = tuple[torch.Tensor | None, ...]
EDGE_VALUES = 2**17  # Values kept of all the edges of a pass together.
MOST_SHARES = 64  # A leaf with up to this many uses has each share sampled like the leaf.
SMALL_GRAPH = 400  # In a larger graph, saved tensors are listed without their values.
_FAILURES: dict[str, Literal["freed", "overwritten", "no-graph", "other"]] = {
    "a second time": "freed",
    "modified by an inplace": "overwritten",
    "does not require grad": "no-graph",
    "": "other",
}


class Backward:
    def __init__(
        self,
        registry: Registry,
        changes: Changes,
        mode: object,
        mark: Mark,
        create_graph: bool,
        guarded: Callable[..., None],
    ) -> None:
        self._registry, self._changes, self._mode, self._guarded = registry, changes, mode, guarded
        self.mark, self._create_graph = mark, create_graph
        self.walk = Walk(registry)
        self._table = summaries.Table()
        self._handles: list[Any] = []
        self._firings: list[tuple[Found, tuple[int, ...], tuple[int, ...]]] = []
        self._sent: dict[Found, tuple[tuple[int, int], int]] = {}
        self._saved: list[tuple[Found, tuple[str, int, int, bool]]] = []
        self._saved_bytes: dict[int, int] = {}
        self._counts: dict[Found, float] = {}
        self._earlier: dict[Found, Mark] = {}
        self._hosts: list[tuple[Found, int]] = []  # Python nodes now running, and their places among the firings.
        self._before: dict[int, Summary | None] = {}  # These three are by id(tensor).
        self._added: dict[int, list[int]] = {}
        self._local: dict[int, Summary | None] = {}
        self._loss: float | None = None
        self._root_cuts = 0
        self._order = 1
        self._edge_values = 1024
        self._synchronized: bool | None = None

    def attach(self, outputs: tuple[Any, ...]) -> None:
        """Hook every node behind `outputs`: the pass's own, or those of a pass nested in it."""
        _, new = self.walk.extend(outputs, self._hosts[-1][0] if self._hosts else None)
        if not self._handles:
            self._look_at_roots(outputs)
            self._edge_values = min(1024, max(16, 2 ** int(math.log2(max(1, EDGE_VALUES // (len(new) + 1))))))
            self._order = 1 + max((item.origin.order for item in new), default=0)
            synchronized = {call.synchronized for call in self.walk.calls()} - {None}
            self._synchronized = any(synchronized) if synchronized else None
        for item in new:
            if item.tensor is not None:
                self._attach_leaf(item, item.tensor)
                continue
            if item.origin.mark and item.origin.mark is not self.mark:
                self._earlier[item] = item.origin.mark
            self._note_saved(item)
            if isinstance(item.node, internals.PythonNode):
                self._handles.append(item.node.register_prehook(functools.partial(self._guarded, self._entered, item)))
            self._handles.append(item.node.register_hook(functools.partial(self._guarded, self._fired, item)))

    def _look_at_roots(self, outputs: tuple[Any, ...]) -> None:
        tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
        for tensor in tensors:
            if not tensor.requires_grad:
                self._root_cuts |= self._registry.tensors.of(tensor).cuts
        if len(tensors) == 1 and tensors[0].numel() == 1:
            values = summaries.summarize(tensors[0]).values()
            self._loss = float(values[0]) if len(values) == 1 else None

    def _attach_leaf(self, item: Found, tensor: torch.Tensor) -> None:
        if id(tensor) not in self._before:
            self._before[id(tensor)] = summaries.summarize_grad(tensor)
        self._handles.append(item.node.register_prehook(functools.partial(self._guarded, self._reached, item)))
        if self._synchronized:  # The last moment at which .grad is this rank's own.
            hook = functools.partial(self._guarded, self._accumulated)
            self._handles.append(tensor.register_post_accumulate_grad_hook(hook))

    def _note_saved(self, item: Found) -> None:
        small = len(self.walk.found) <= SMALL_GRAPH
        for name, tensor in internals.saved_tensors(item.node):
            address = internals.storage_address(tensor)
            if address and address not in self._saved_bytes:
                self._saved_bytes[address] = tensor.untyped_storage().nbytes()
            when, place, unchecked = self._changes.writes.get(address, (ABSENT, ABSENT, False))
            overwritten = place if when > internals.sequence_number(item.node) and not item.host else ABSENT
            index = self._table.add(tensor, 256) if small and address else self._table.add_outline(tensor)
            self._saved.append((item, (name, index, overwritten, unchecked and overwritten != ABSENT)))
            if name == "total_weight" and len(values := summaries.summarize(tensor).values()) == 1:
                self._counts[item] = float(values[0])

    def _entered(self, item: Found, _: Gradients) -> None:
        """A Python backward may run part of the forward again and a nested pass, as a checkpoint does."""
        self._hosts.append((item, len(self._firings)))
        item.origin.mark = self.mark
        self._registry.host = item.origin
        if internals.op_name(item.node) == "CompiledFunctionBackward":
            self._registry.notice("Code under torch.compile is one node: the operations inside it cannot be seen.")
        else:
            internals.add_mode(self._mode)  # The engine resets the stack after each node.

    def _incoming(self, item: Found, gradients: Gradients, most: int) -> tuple[int, ...]:
        sent, index = self._sent.pop(item, (None, ABSENT))
        if len(gradients) == 1 and gradients[0] is not None and internals.identity(gradients[0]) == sent:
            return (index,)  # Nothing was added to it and no hook changed it, so it has been measured.
        return tuple([self._table.add(gradient, most) for gradient in gradients])

    def _fired(self, item: Found, outgoing: Gradients, incoming: Gradients) -> None:
        item.origin.mark = self.mark
        position = len(self._firings)
        if self._hosts and self._hosts[-1][0] is item:
            position = self._hosts.pop()[1]
            self._registry.host = self._hosts[-1][0].origin if self._hosts else None
        arrived, sent = self._incoming(item, incoming, self._edge_values), []
        source = (incoming[0], arrived[0]) if len(incoming) == 1 and incoming[0] is not None else None
        for child, gradient in zip(item.children, outgoing):
            if child is None or gradient is None:
                sent.append(ABSENT)
                continue
            shared = child.tensor is not None and child.uses <= MOST_SHARES
            if not shared and len(incoming) == 1 and gradient is incoming[0]:
                sent.append(arrived[0])
            else:
                most = summaries.leaf_values(gradient.numel()) if shared else self._edge_values
                sent.append(self._table.add(gradient, most, source))
            if child.uses == 1:
                self._sent[child] = internals.identity(gradient), sent[-1]
            if self._create_graph:
                self._claim(gradient, item.origin)
        if self._create_graph:
            for gradient in incoming:
                self._claim(gradient, item.origin)
        self._firings.insert(position, (item, arrived, tuple(sent)))

    def _reached(self, item: Found, gradients: Gradients) -> None:
        assert item.tensor is not None
        arrived = self._incoming(item, gradients, summaries.leaf_values(item.tensor.numel()))
        self._firings.append((item, arrived, ()))
        self._added.setdefault(id(item.tensor), []).extend(index for index in arrived if index != ABSENT)
        self._claim(gradients[0], Origin(self.mark.place))

    def _accumulated(self, tensor: torch.Tensor) -> None:
        self._local[id(tensor)] = summaries.summarize_grad(tensor)

    def _claim(self, gradient: torch.Tensor | None, forward: Origin) -> None:
        """Nodes that this pass made take the line of the node that they differentiate."""
        nodes: list[internals.Node] = [gradient.grad_fn] if gradient is not None else []
        while nodes:
            node = nodes.pop()
            if node is None or isinstance(node, internals.LeafNode) or self._registry.key in node.metadata:
                continue
            origin = Origin(forward.place, None, next(self._registry.clock), order=self._order)
            node.metadata[self._registry.key] = origin
            nodes += [child for child, _ in node.next_functions]

    def returned(self, inputs: tuple[Any, ...], results: Gradients) -> None:
        """autograd.grad hands gradients back instead of running the leaves' nodes."""
        leaves = {id(item.tensor): item for item in self.walk.leaves()}
        for tensor, gradient in zip(inputs, results):
            if id(tensor) in leaves and id(tensor) not in self._added:
                self._reached(leaves[id(tensor)], (gradient,))
            self._claim(gradient, Origin(self.mark.place))

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()
        self._registry.host = None

    def finish(self, kind: Literal["backward", "grad"], error: BaseException | None, alive: int) -> tuple[Graph, Pass]:
        graph, tensors = self.walk.graph(), self._table.finish()
        self._complete_hosts()
        firings = tuple([Firing(item.index, incoming, outgoing) for item, incoming, outgoing in self._firings])
        nodes = self.walk.found.values()
        linked = {child for item in nodes if item not in self._earlier for child in item.children if child}
        links = [
            Link(item.index, mark.number, mark.place, mark.freed)
            for item, mark in self._earlier.items()
            if item in linked or item in self.walk.roots
        ]
        return graph, Pass(
            self.mark.number,
            kind,
            self.mark.place,
            ABSENT,
            self._create_graph,
            self._loss,
            tensors,
            firings,
            self._leaf_gradients(tensors),
            saved=tuple([Saved(item.index, *facts) for item, facts in self._saved]),
            saved_bytes=sum(self._saved_bytes.values()),
            terms=self._terms(tensors),
            bad_values=tuple(BadValue(item.index, *item.origin.bad) for item in nodes if item.origin.bad),
            links=tuple(links[:MOST_SHARES]),
            carried=len(self._earlier),
            alive=alive,
            root_cuts=bits(self._root_cuts),
            failure=next(name for words, name in _FAILURES.items() if words in str(error)) if error else "",
            transformed=internals.inside_transform(),
            no_sync=self._synchronized is False,
        )

    def _complete_hosts(self) -> None:
        """A node that ran a nested pass has further edges, to that pass's roots."""
        arrived = {item: incoming for item, incoming, _ in self._firings}
        for position, (item, incoming, outgoing) in enumerate(self._firings):
            if len(outgoing) < len(item.children):
                extra = [
                    (arrived.get(root) or (ABSENT,))[0] if root else ABSENT for root in item.children[len(outgoing) :]
                ]
                self._firings[position] = item, incoming, (*outgoing, *extra)

    def _leaf_gradients(self, tensors: tuple[Summary, ...]) -> tuple[LeafGradient, ...]:
        gradients = {}
        for item in sorted(self.walk.leaves(), key=lambda item: item.index):
            if (tensor := item.tensor) is None:
                continue
            added = summaries.total([tensors[index] for index in self._added.get(id(tensor), ())])
            after = self._local[id(tensor)] if id(tensor) in self._local else summaries.summarize_grad(tensor)
            leaf = self._registry.leaf_id(tensor)
            gradients[leaf] = LeafGradient(leaf, self._before.get(id(tensor)), added, after)
        return tuple(gradients[leaf] for leaf in sorted(gradients))

    def all_reduced(self) -> list[torch.Tensor]:
        return [
            item.tensor for item in self.walk.leaves() if item.tensor is not None and id(item.tensor) in self._local
        ]

    def _terms(self, tensors: tuple[Summary, ...]) -> tuple[Term, ...]:
        """The reductions that the root reaches through single numbers alone."""
        terms, scalar = [], set(self.walk.roots)
        for item, incoming, outgoing in self._firings:
            if item not in scalar or not incoming or incoming[0] == ABSENT or tensors[incoming[0]].size != 1:
                continue
            op, reduction = internals.op_name(item.node), internals.saved_setting(item.node, "reduction")
            if not (op.startswith(("MeanBackward", "SumBackward")) or reduction in (1, 2)):
                scalar.update(child for child in item.children if child)
                continue
            sent = next((tensors[index] for index in outgoing if index != ABSENT), None)
            if sent and len(values := tensors[incoming[0]].values()) and (count := self._counts.get(item, sent.size)):
                mean = op.startswith("Mean") or reduction == 1
                weight = float(values[0]) / count if mean else float(values[0])
                terms.append(Term(item.index, mean, count, weight, sent.shape[0] if sent.shape else 1))
        return tuple(sorted(terms, key=lambda term: term.node)[:MOST_SHARES])
