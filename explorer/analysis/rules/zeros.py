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
_DEAD = "Every input is in its flat region: check the bias, the scale of the inputs and the learning rate."
_ZERO_FIXES = {
    **dict.fromkeys(("round", "floor", "ceil", "sign", "trunc"), _FLAT),
    **dict.fromkeys((*PRODUCTS, "mul"), "The other factor is all zeros: start one of the two from random values."),
    **dict.fromkeys(("softmax", "log_softmax"), "Check `dim`: over one element, or saturated, softmax is constant."),
}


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
    level, seen = [flow.leaf_nodes[leaf]], set()
    for node in level:  # Grows as it goes.
        sent = flow.shares(node)
        if any(gradient.norm != 0 for _, gradient in sent):
            return None
        for parent, _ in sent:
            if flow.arriving(parent) > 0:
                return parent if flow.arriving(parent) > UNDERFLOW else None
            if parent not in seen:
                seen.add(parent)
                level.append(parent)
    return None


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


def zero_gradient(run: Run) -> Iterator[Finding]:
    for place, deaths in _deaths_by_place(run).items():
        flow, node, _, from_the_start = deaths[0]
        leaves = tuple(death.leaf for death in deaths)
        when = "in every pass" if from_the_start else f"from pass {flow.event.number:,} on"
        message = (
            f"{words.leaves(run.trace, leaves)} got a gradient of exactly 0 {when}: {flow.describe(node)} "
            f"received norm {words.number(flow.arriving(node))} and passed on zeros."
        )
        # One factor at zero is a usual start (LoRA), and the first step cures it. A weight of 0 is a switch.
        product = flow.ops[node] in (*PRODUCTS, "mul")
        untested = len(run.steps) < 2 and any(gradient.norm > 0 for gradient in flow.outgoing(node))
        switched_off = flow.ops[node] == "mul" and flow.is_linear(node) and flow.incoming(node)[0].size == 1
        meant = switched_off or (product and untested) or flow.event.loss == 0 or not (run.trained or flow.event.terms)
        fix = _ZERO_FIXES.get(flow.ops[node], _DEAD)
        severity: Severity = "note" if meant else "warning"
        yield run.finding("zero-gradient", severity, place, message, fix, flow.event, (node,), leaves)


def _any_zero(event: Pass, marked: Round) -> Hashable:
    return frozenset([gradient.added.norm == 0 for gradient in event.leaves if gradient.added])


def _which_zero(event: Pass, marked: Round) -> Hashable:
    return frozenset([gradient.leaf for gradient in event.leaves if gradient.added and gradient.added.norm == 0])


ZERO_GRADIENT = Rule("zero-gradient", "zero gradients", (zero_gradient,), outline=_any_zero, detail=_which_zero)
