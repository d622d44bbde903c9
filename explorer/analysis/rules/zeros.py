"""Gradients that die: a node turns them into exact zeros."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from explorer.analysis import words
from explorer.analysis.flow import PRODUCTS, Flow, additions
from explorer.analysis.rule import LASTING, Rule
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import Pass
from explorer.trace.rounds import Round

UNDERFLOW = 1e-30  # A gradient below this has faded away, and no one node killed it.
_FLAT = "Its derivative is 0 everywhere: use a smooth stand-in, or the straight-through form x + (f(x) - x).detach()."
_DEAD = (
    "Every input whose result got a gradient is in its flat region: "
    "check the bias, the scale of the inputs and the learning rate."
)
_UNUSED_PART = "Check that the loss uses that part: look at what indexes, splits or masks the result."
_UNPICKED = "It only picks values: check that its mask or index picks these, and that the loss uses them."
_UNUSED_RESULT = "Check that the loss uses every output that it should."
_HOOKED = "A hook runs after it, and may have made the zeros: check what the hook returns."
_UNSEEN = "The cause was not seen: check that the loss changes when this operation's input does."
_JOINS = ("cat", "stack")
_SPLITS = ("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
_PICKS = (
    *("where", "masked_fill", "masked_scatter", "index_put", "index_put_impl", "index_fill", "index_copy", "scatter"),
    *("select_scatter", "slice_scatter", "tril", "triu", "constant_pad_nd", "embedding"),
)
_WITH_FLAT_REGION = (
    *("relu", "threshold", "hardtanh", "clamp", "clamp_min", "clamp_max", "hardsigmoid", "hardswish", "hardshrink"),
    *("softshrink", "sigmoid", "log_sigmoid", "tanh", "erf", "exp", "softplus", "elu", "celu", "gelu", "silu", "mish"),
)
_ZERO_FIXES = {
    **dict.fromkeys(_WITH_FLAT_REGION, _DEAD),
    **dict.fromkeys(_PICKS, _UNPICKED),
    **dict.fromkeys(("round", "floor", "ceil", "sign", "trunc"), _FLAT),
    **dict.fromkeys((*PRODUCTS, "mul"), "The other factor is all zeros: start one of the two from random values."),
    **dict.fromkeys(("softmax", "log_softmax"), "Check `dim`: over one element, or saturated, softmax is constant."),
}


_Edge = tuple[int, int]  # A node and a slot.


class _Death(NamedTuple):
    flow: Flow  # The first of the passes that gave the leaf zeros.
    node: int
    leaf: int
    from_the_start: bool


def added_norms(run: Run) -> dict[int, list[tuple[Flow, float]]]:
    """What each pass added, for the leaves that matter."""
    norms: dict[int, list[tuple[Flow, float]]] = defaultdict(list)
    for flow in run.backwards:
        for leaf, added in additions(flow.event).items():
            if added.size and run.matters(leaf):
                norms[leaf].append((flow, added.norm))
    return norms


def killer(flow: Flow, leaf: int) -> int | None:
    """The node that turned a gradient into the zeros that this leaf got. None if shares merely cancelled."""
    found = _first_zeros(flow, flow.parents[flow.leaf_nodes[leaf]])
    while found and (earlier := _first_zeros(flow, _uses_of_piece(flow, *found))):
        found = earlier
    return found[0] if found else None


def _first_zeros(flow: Flow, uses: list[_Edge]) -> _Edge | None:
    """Up from the uses of one value, the nearest edge with zeros from a node that had a gradient."""
    level = [uses]
    seen: set[int] = set()
    for edges in level:  # Grows as it goes.
        sent = {edge: gradient for edge in edges if (gradient := flow.sent(*edge))}
        if any(gradient.norm != 0 for gradient in sent.values()):
            return None
        for parent, slot in sent:
            if flow.arriving(parent) > 0:
                return (parent, slot) if flow.arriving(parent) > UNDERFLOW else None
            if parent not in seen:
                seen.add(parent)
                level.append(flow.parents[parent])
    return None


def _uses_of_piece(flow: Flow, join: int, slot: int) -> list[_Edge]:
    """Where a join is only taken apart again into the same pieces, the uses of the piece that went in at `slot`."""
    users = [user for user, _ in flow.shares(join)]
    if flow.graph.later_results is None or len(users) != 1 or not _undoes(flow, users[0], join):
        return []
    return [edge for edge in flow.parents[users[0]] if flow.later_results.get(edge, 0) == slot]


def _undoes(flow: Flow, split: int, join: int) -> bool:
    """Their dimensions are not recorded, so the shapes must leave no choice."""
    if flow.ops[join] not in _JOINS:
        return False
    joined = [gradient.shape for gradient in flow.outgoing(join)]
    pieces = [gradient.shape for gradient in flow.incoming(split)]
    all_known = len(joined) == len(flow.nodes[join].edges) == len(flow.incoming_by_result(split))
    if not all_known or joined != pieces:
        return False
    if flow.ops[join] == "cat":
        return flow.ops[split] in _SPLITS
    [whole] = flow.incoming(join)
    return flow.ops[split] == "unbind" and whole.shape.count(len(pieces)) == 1


def _source_of_zeros(flow: Flow, node: int, killers: set[int]) -> int:
    """A dead activation also zeroes the weight gradient of the layer that it feeds. The activation is the cause."""
    for below in flow.children(node) if flow.ops[node] in PRODUCTS else ():
        while below not in killers and len(flow.children(below)) == 1:
            [below] = flow.children(below)
        if below in killers and flow.ops[below] not in PRODUCTS:
            return below
    return node


def _deaths(run: Run) -> Iterator[_Death]:
    for leaf, norms in added_norms(run).items():
        dead = next((count for count, (_, norm) in enumerate(reversed(norms)) if norm != 0), len(norms))
        from_the_start = dead == len(norms)
        solved = norms[-1][0].event.loss == 0
        if not from_the_start and (dead < LASTING or solved):
            continue
        flow = norms[-dead][0]
        if leaf in flow.leaf_nodes and (node := killer(flow, leaf)) is not None:
            yield _Death(flow, node, leaf, from_the_start)


def _deaths_by_place(run: Run) -> dict[int, list[_Death]]:
    by_pass: dict[Flow, list[_Death]] = defaultdict(list)
    for death in _deaths(run):
        by_pass[death.flow].append(death)
    by_place: dict[int, list[_Death]] = defaultdict(list)
    for flow, deaths in by_pass.items():
        killers = {death.node for death in deaths}
        for death in deaths:
            node = _source_of_zeros(flow, death.node, killers)
            by_place[flow.nodes[node].place].append(death._replace(node=node))
    return by_place


def _idle_results(flow: Flow, node: int) -> list[str]:
    """In words, each result that got no gradient, or zeros."""
    idle = []
    for result, gradient in enumerate(flow.incoming_by_result(node)):
        if gradient is None:
            idle.append(f"output {result} got no gradient")
        elif gradient.norm == 0:
            idle.append(f"output {result} got zeros")
    return idle


def _explained(flow: Flow, node: int) -> tuple[str, str]:
    """What was measured at a killer, and the fix."""
    op = flow.ops[node]
    received = f"{flow.describe(node)} received norm {words.number(flow.arriving(node))}"
    passed_on = f"{received} and passed on zeros."
    if flow.nodes[node].hooked:
        return passed_on, _HOOKED
    if op in _JOINS:
        return f"{received}, but only zeros in the part that leads there.", _UNUSED_PART
    if idle := _idle_results(flow, node):
        return f"{passed_on} Its {words.listing(idle)}.", _UNUSED_RESULT
    return passed_on, _ZERO_FIXES.get(op, _UNSEEN)


def zero_gradient(run: Run) -> Iterator[Finding]:
    for place, deaths in _deaths_by_place(run).items():
        flow, node, _, from_the_start = deaths[0]
        leaves = tuple(death.leaf for death in deaths)
        when = "in every pass" if from_the_start else f"from pass {flow.event.number:,} on"
        measured, fix = _explained(flow, node)
        message = f"{words.leaves(run.trace, leaves)} got a gradient of exactly 0 {when}: {measured}"
        # One factor at zero is a usual start (LoRA), and the first step cures it. A weight of 0 is a switch.
        product = flow.ops[node] in (*PRODUCTS, "mul")
        untested = len(run.steps) < 2 and any(gradient.norm > 0 for gradient in flow.outgoing(node))
        switched_off = flow.ops[node] == "mul" and flow.is_linear(node) and flow.incoming(node)[0].size == 1
        meant = switched_off or (product and untested) or flow.event.loss == 0 or not (run.trained or flow.event.terms)
        severity: Severity = "note" if meant else "warning"
        yield run.finding("zero-gradient", severity, place, message, fix, flow.event, (node,), leaves)


def _any_zero(event: Pass, marked: Round) -> Hashable:
    return frozenset([gradient.added.norm == 0 for gradient in event.leaves if gradient.added])


def _which_zero(event: Pass, marked: Round) -> Hashable:
    return frozenset([gradient.leaf for gradient in event.leaves if gradient.added and gradient.added.norm == 0])


ZERO_GRADIENT = Rule("zero-gradient", "zero gradients", (zero_gradient,), outline=_any_zero, detail=_which_zero)
