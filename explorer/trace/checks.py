"""Checks a trace that was read from a file, so that later stages can trust it."""

import math
from collections.abc import Iterable, Sequence, Sized
from typing import Any

from explorer.trace.model import (
    ABSENT,
    CHECK_OUTCOMES,
    BadLeaf,
    Change,
    Firing,
    Gap,
    Graph,
    Memory,
    Node,
    Pass,
    Summary,
    Trace,
    matrix_shape,
)

MOST_PASSES = 1024
MOST_NESTING = 100
MOST_WORKERS = 4096


def require_trace(given: object, function: str) -> None:
    if not isinstance(given, Trace):
        raise TypeError(f"{function}() takes a trace, such as recording.trace, not {type(given).__name__}.")


class TraceFileError(ValueError):
    """A file is not a trace that this version can open. The message is one line."""

    @classmethod
    def damaged(cls, cause: Exception) -> "TraceFileError":
        return cls(f"The trace file is damaged: {str(cause)[:120]!r}.")

    @classmethod
    def too_large(cls, most_bytes: int) -> "TraceFileError":
        return cls(f"The trace unpacks to more than the limit of {most_bytes // 2**20} MB.")


def _require(condition: object, what: str) -> None:
    if not condition:
        raise TraceFileError(f"The trace is inconsistent: {what}.")


def _refer(ids: Iterable[int], table: Sized, what: str, lowest: int = 0) -> None:
    ids = list(ids)
    _require(not ids or (min(ids) >= lowest and max(ids) < len(table)), f"it refers to a {what} that it does not have")


def check(trace: Trace) -> None:
    """msgspec has checked the types. This checks that ids and sizes agree, so that later stages can trust them."""
    _refer((place.source for place in trace.places), trace.sources, "source", ABSENT)
    placed = (*trace.leaves, *trace.optimizers, *trace.cuts, *trace.broadcasts, *trace.non_leaf_uses, trace.error)
    places = [trace.holder, *(item.place for item in placed if item), *(use.made for use in trace.non_leaf_uses)]
    _refer(places, trace.places, "place")
    _refer((leaf for optimizer in trace.optimizers for leaf in optimizer.leaves), trace.leaves, "leaf")
    _refer((leaf for cut in trace.cuts for leaf in cut.leaves), trace.leaves, "leaf")
    _refer((leaf for span in trace.history for leaf in span.norms), trace.leaves, "leaf")
    _require(all(span.passes > 0 for span in trace.history), "bad history")
    _require(0 <= trace.workers <= MOST_WORKERS, "an impossible number of workers")
    _check_training(trace)
    _check_custom_backwards(trace)
    for sample in trace.term_history:
        _refer([sample.place, *(term.place for term in sample.terms)], trace.places, "place")
    if forward := trace.bad_forward:
        _refer([forward.place], trace.places, "place")
        _check_bad_leaves(trace, [forward.weight] if forward.weight else [])
    _refer((death.leaf for death in trace.deaths), trace.leaves, "leaf")
    _refer((stall.place for stall in trace.stalls), trace.places, "place")
    for light in (*trace.light_passes, *(stall.first_light for stall in trace.stalls if stall.first_light)):
        _refer([light.place], trace.places, "place")
        _refer([light.step], trace.places, "place", ABSENT)
        _refer([*light.norms, *light.stale], trace.leaves, "leaf")
    _check_summaries(leaf.value for leaf in trace.leaves)
    for graph in trace.graphs:
        check_graph(trace, graph)
    for event in trace.events:
        if isinstance(event, Pass):
            _refer([event.graph], trace.graphs, "graph")
            check_pass(trace, trace.graphs[event.graph], event)
        elif isinstance(event, Change):
            _refer([event.place, *event.other_places.values()], trace.places, "place")
            _refer((leaf for leaf, _ in event.grads), trace.leaves, "leaf")
            _refer((move.leaf for move in event.moves), trace.leaves, "leaf")
            _check_summaries(summary for _, summary in event.grads)
            _check_summaries(summary for move in event.moves for summary in (move.weight, move.update))
        else:
            _check_gap(trace, event)


def _check_training(trace: Trace) -> None:
    placed: tuple[Any, ...] = (*trace.steps, *trace.none_reads, *trace.frozen, *trace.failed_freezes)
    _refer((item.place for item in placed), trace.places, "place")
    _refer([trace.unwrapping, *(optimizer.scheduler for optimizer in trace.optimizers)], trace.places, "place", ABSENT)
    _refer((leaf for optimizer in trace.optimizers for leaf in optimizer.given), trace.leaves, "leaf")
    _refer((leaf for freeze in trace.failed_freezes for leaf in freeze.leaves), trace.leaves, "leaf")
    _refer((read.leaf for read in trace.none_reads), trace.leaves, "leaf", ABSENT)
    for step in trace.steps:
        _refer([*step.weight_norms, *step.update_norms, *step.sampled], trace.leaves, "leaf")
        _require(step.among > 0 and step.weight_norms.keys() == step.update_norms.keys(), "a bad step")


def _check_bad_leaves(trace: Trace, leaves: Sequence[BadLeaf]) -> None:
    _refer((bad.leaf for bad in leaves), trace.leaves, "leaf")
    _refer((bad.written for bad in leaves), trace.places, "place", ABSENT)


def _check_custom_backwards(trace: Trace) -> None:
    for row in trace.custom_backwards:
        _refer([row.place, row.returns], trace.places, "place")
        differs = CHECK_OUTCOMES.index(row.outcome) > CHECK_OUTCOMES.index("agrees")
        _require(row.elements or not differs, "a custom backward differs at no element")
        _require(min(row.ignored_outputs, default=0) >= 0, "a custom backward ignores an impossible output")


def check_limits(trace: Trace, most_nodes: int) -> None:
    """A small file can describe a great deal of work, by using one graph many times."""
    if max(len(trace.passes), len(trace.history), len(trace.light_passes)) > MOST_PASSES:
        raise TraceFileError(f"The trace has more than the limit of {MOST_PASSES:,} full passes.")
    if sum(len(trace.graphs[event.graph].nodes) for event in trace.passes) + len(trace.leaves) > most_nodes:
        raise TraceFileError(f"The trace's passes have more than the limit of {most_nodes:,} nodes.")


def _check_gap(trace: Trace, gap: Gap) -> None:
    _refer((repeated.place for repeated in gap.pending or ()), trace.places, "place")
    _require(all(repeated.times > 0 for repeated in gap.pending or ()), "a gap repeats a pass no times")


def check_graph(trace: Trace, graph: Graph) -> None:
    _refer(graph.roots, graph.nodes, "node")
    _refer((node.place for node in graph.nodes), trace.places, "place")
    _refer((node.scope for node in graph.nodes), graph.scopes, "module", ABSENT)
    _refer((node.leaf for node in graph.nodes), trace.leaves, "leaf", ABSENT)
    _refer((node.broadcast for node in graph.nodes), trace.broadcasts, "broadcast", ABSENT)
    _refer((cut for node in graph.nodes for cut in node.cuts), trace.cuts, "cut")
    _refer((constant.place for constant in graph.constants), trace.places, "place")
    _refer((user for constant in graph.constants for user in constant.users), graph.nodes, "node")
    _refer((edge.node for edge in graph.later_results or ()), graph.nodes, "node", ABSENT)
    for edge in graph.later_results or ():
        _refer([edge.slot], graph.roots if edge.node == ABSENT else graph.nodes[edge.node].edges, "slot")
    _require(all(constant.users for constant in graph.constants), "a constant is not used")
    in_order = all(ABSENT <= edge < index for index, node in enumerate(graph.nodes) for edge in node.edges)
    _require(in_order, "an edge does not lead to an earlier node")
    _require(not any(node.edges for node in graph.nodes if node.leaf != ABSENT), "a leaf has inputs")
    depths: list[int] = []
    for scope in graph.scopes:
        _require(ABSENT <= scope.parent < len(depths), "a module comes before its parent")
        depths.append(1 if scope.parent == ABSENT else depths[scope.parent] + 1)
    if max(depths, default=0) > MOST_NESTING:
        raise TraceFileError(f"The trace nests modules deeper than the limit of {MOST_NESTING}.")


def check_pass(trace: Trace, graph: Graph, event: Pass) -> None:
    nodes = graph.nodes
    at_nodes: tuple[Any, ...] = (*event.loss_terms, *event.saved, *event.terms, *event.bad_values, *event.reentries)
    _refer((item.node for item in at_nodes), nodes, "node")
    _refer([event.place, *(reentry.place for reentry in event.reentries)], trace.places, "place")
    maybe_places = [*(saved.overwritten for saved in event.saved), *(bad.constant for bad in event.bad_values)]
    _refer(maybe_places, trace.places, "place", ABSENT)
    _refer(event.empty_losses, nodes, "node")
    _refer(event.root_cuts, trace.cuts, "cut")
    _refer((saved.tensor for saved in event.saved), event.tensors, "tensor")
    _check_firings(event.firings, nodes, event)
    _refer(event.values, event.tensors, "tensor", ABSENT)
    _refer((results.node for results in event.results), nodes, "node")
    _refer((index for results in event.results for index in results.tensors), event.tensors, "tensor", ABSENT)
    _require(all(set(results.tensors) - {ABSENT} for results in event.results), "a node's results are missing")
    _refer(event.constants, event.tensors, "tensor")
    _require(len(event.values) in (0, len(nodes)), "values do not match nodes")
    _require(len(event.constants) == len(graph.constants), "values do not match constants")
    _refer((gradient.leaf for gradient in event.leaves), trace.leaves, "leaf")
    _check_bad_leaves(trace, event.bad_leaves)
    _check_terms(trace, nodes, event)
    if event.memory:
        _check_memory(event.memory, nodes)
    _check_summaries(event.tensors)
    _check_summaries(s for g in event.leaves for s in (g.before, g.added, g.after, g.unrounded))


def _check_firings(firings: tuple[Firing, ...], nodes: tuple[Node, ...], event: Pass) -> None:
    _refer((firing.node for firing in firings), nodes, "node")
    _refer((i for firing in firings for i in firing.incoming + firing.outgoing), event.tensors, "tensor", ABSENT)
    _require(all(len(f.outgoing) == len(nodes[f.node].edges) for f in firings), "gradients do not match edges")


def _check_terms(trace: Trace, nodes: tuple[Node, ...], event: Pass) -> None:
    count = len(event.loss_terms)
    _refer((term.place for term in event.loss_terms), trace.places, "place")
    _require(len(event.term_gradients) in (0, count), "gradients do not match terms")
    for position, gradient in enumerate(event.term_gradients):
        _check_firings(gradient.firings, nodes, event)
        _refer(gradient.products, trace.leaves, "leaf")
        _require(all(len(row) == count for row in gradient.products.values()), "products do not match terms")
        _require(not any(row[position] < 0 for row in gradient.products.values()), "a norm is negative")


def _check_memory(memory: Memory, nodes: Sized) -> None:
    _refer([*memory.unread, *(node for storage in memory.storages for node in storage.holders)], nodes, "node")
    _refer((storage for inputs in memory.inputs for storage in inputs.saved), memory.storages, "storage")
    _require(all(storage.holders and storage.size >= 0 for storage in memory.storages), "a bad storage")


def _check_summaries(summaries: Iterable[Summary | None]) -> None:
    forms = {(s.shape, s.rows, s.columns, len(s.data), s.norm < 0) for s in summaries if s}
    for shape, rows, columns, length, negative in forms:
        _require(len(shape) <= 64 and min(shape, default=0) >= 0 and math.prod(shape) < 2**63, "an impossible shape")
        most_rows, most_columns = matrix_shape(shape)
        fits = 0 <= rows <= most_rows and 0 <= columns <= most_columns
        _require(fits and length in (4 * rows * columns, 8 * rows * columns), "a tensor's values do not fit its shape")
        _require(not negative, "a norm is negative")
