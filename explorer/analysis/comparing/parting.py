"""The nodes at which the same pass of two runs parts: through the forward, and then through the backward."""

import itertools
import math
import struct
from collections import Counter
from collections.abc import Iterator

from explorer.analysis import words
from explorer.analysis.comparing.distance import APART, Basis, Distance, contrast, distance
from explorer.analysis.comparing.pass_pair import PassPair, constant_of, value_of
from explorer.analysis.comparing.sites import (
    FORWARD,
    Kind,
    Parting,
    Site,
    both_names,
    call_name,
    cut_site,
    node_site,
    result_name,
)
from explorer.analysis.comparing.structure import fork_remark, other_results, swapped
from explorer.analysis.flow import Flow
from explorer.trace.model import ABSENT, Summary

Tally = Counter[Basis]
_REDUCTIONS: dict[object, str] = {0: "none", 1: "mean", 2: "sum"}  # By PyTorch's codes.


class Search:
    """`seen` counts what agreed, or could not be compared, before the search stopped."""

    def __init__(self, pair: PassPair, tolerance: float, seen: Tally) -> None:
        self._pair, self._a, self._b = pair, pair.a, pair.b
        self._tolerance = tolerance
        self._seen = seen
        self._compared_inputs: set[tuple[int, int]] = set()

    def each(self) -> Iterator[Parting]:
        """In running order."""
        return itertools.chain(self._forward(), self._backward(), self._raised(), self._accumulated())

    def weights(self) -> Parting | None:
        """The one thing that passes over different data still share."""
        leaves = [node for node in self._pair.partners if self._a.nodes[node].leaf != ABSENT]
        return next((parting for node in leaves for parting in self._value(node)), None)

    def _parts(self, apart: Distance) -> bool:
        if not apart.exceeds(self._tolerance):
            self._seen[apart.basis] += 1
        return apart.exceeds(self._tolerance)

    def _parting(self, kind: Kind, message: str, a: Site, b: Site, apart: Distance) -> Parting:
        own, theirs = self._a.event.number, self._b.event.number
        number = f"pass {own:,}" if own == theirs else f"pass {own:,} of A and {theirs:,} of B"
        half = "forward" if kind in FORWARD else "backward"
        return Parting(kind, f"{number}, {half}", message, a, b, apart)

    def _sites(self, node: int) -> tuple[Site, Site]:
        return node_site(self._a, node), node_site(self._b, self._pair.partners[node])

    def _forward(self) -> Iterator[Parting]:
        for node in self._pair.partners:
            yield from self._inputs(self._a.call_results[node])  # They are kept there, but come before its inside.
            yield from self._value(node)
        yield from self._operands(ABSENT)
        yield from self._loss()

    def _inputs(self, node: int) -> Iterator[Parting]:
        for own, theirs in self._pair.constants.get(node, ()):
            if (own, theirs) in self._compared_inputs:
                continue
            self._compared_inputs.add((own, theirs))
            if self._parts(apart := self._pair.constant_distance(own, theirs)):
                a, b = _constant_site(self._a, own), _constant_site(self._b, theirs)
                figures = contrast(constant_of(self._a, own), constant_of(self._b, theirs), apart)
                message = f"The input {both_names(a, b)} of {call_name(self._a, node)} differs: {figures}."
                yield self._parting("input", message, a, b, apart)

    def _value(self, node: int) -> Iterator[Parting]:
        apart = self._pair.value_distance(node)
        if not apart.agrees(self._tolerance):
            yield from self._operands(node)
        both = self._a.nodes[node], self._b.nodes[self._pair.partners[node]]
        if apart.basis == "unmeasured" and all(each.role == "inner" and each.leaf == ABSENT for each in both):
            return  # The result of its call stands for it.
        if not self._parts(apart):
            return
        a, b = self._sites(node)
        figures = contrast(*self._pair.values(node), apart)
        if a.leaf == ABSENT:
            message = f"The value of {both_names(a, b)} differs: {figures}.{self._settings(node)}"
            if rewiring := next(other_results(self._pair, node), None):
                message += f" {rewiring.message}"
            yield self._parting("value", message, a, b, apart)
        else:
            verb = "starts differently" if self._a.event.number == 1 else "differs"
            noun = "weight" if self._a.trace.leaves[a.leaf].parameter else "leaf"
            yield self._parting("weight", f"The {noun} {both_names(a, b)} {verb}: {figures}.", a, b, apart)

    def _operands(self, node: int) -> Iterator[Parting]:
        """An operation that was inserted, removed or replaced has no counterpart, but what it feeds has."""
        for own, theirs in self._pair.changed_operands(node):
            values = value_of(self._a, own), value_of(self._b, theirs)
            if not (apart := distance(*values)).exceeds(self._tolerance):
                continue
            if swap := swapped(self._pair, node, theirs):
                message = f"{swap.message} So the input of the first differs: {contrast(*values, apart)}."
                yield self._parting("value", message, swap.a, swap.b, apart)
                continue
            a, b = node_site(self._a, own), node_site(self._b, theirs)
            paired = own in self._pair.partners, theirs in self._pair.partners_of_b
            takes_a, takes_b = (f"{'computes' if site.leaf == ABSENT else 'uses'} {site.name}" for site in (a, b))
            user = "The loss is" if node == ABSENT else f"{both_names(*self._sites(node))} is given"
            what = {
                (False, False): f"A {takes_a} where B {takes_b}",
                (False, True): f"Only A {takes_a}, and B goes on with {b.name}",
                (True, False): f"Only B {takes_b}, and A goes on with {a.name}",
                (True, True): f"{user} {a.name} in A, and {b.name} in B",
            }[paired]
            remark = fork_remark(self._pair, self._pair.fork_behind(own, theirs))
            yield self._parting("value", f"{what}: {contrast(*values, apart)}.{remark}", a, b, apart)

    def _loss(self) -> Iterator[Parting]:
        """All that a trace without forward values knows of them."""
        own, theirs = self._a.event, self._b.event
        if (own.values and theirs.values) or own.loss is None or theirs.loss is None:
            return
        values = _number(own.loss), _number(theirs.loss)
        if (apart := distance(*values)).exceeds(self._tolerance):
            message = f"The loss differs: {words.number(own.loss)} in A, {words.number(theirs.loss)} in B."
            yield self._parting(
                "value", message, Site("loss", own.place, own), Site("loss", theirs.place, theirs), apart
            )

    def _settings(self, node: int) -> str:
        theirs = dict(self._b.nodes[self._pair.partners[node]].settings)
        return "".join(
            f" Its {name} is {_setting(name, value)} in A, and {_setting(name, theirs[name])} in B."
            for name, value in self._a.nodes[node].settings
            if name in theirs and _setting(name, theirs[name]) != _setting(name, value)
        )

    def _backward(self) -> Iterator[Parting]:
        pair = self._pair
        only_in_b = (pair.partners_of_b.get(firing.node, ABSENT) for firing in self._b.event.firings)
        for node in dict.fromkeys([*self._a.fired, *only_in_b]):
            if node not in pair.partners:
                continue
            if (node in self._a.fired) != (pair.partners[node] in self._b.fired):
                yield from self._raised(node)
            yield from self._arriving(node)
            yield from self._sent(node)

    def _arriving(self, node: int) -> Iterator[Parting]:
        at = self._pair.gradients(node)
        if not (at.a or at.b) or not self._parts(apart := self._pair.between_gradients(at.a, at.b)):
            return
        a, b = self._sites(node)
        name = result_name(both_names(a, b), at.result)
        message = f"The gradient that reaches {name} differs: {contrast(at.a, at.b, apart)}."
        own = _unpaired_sender(self._a, node, self._pair.partners)
        theirs = _unpaired_sender(self._b, b.node, self._pair.partners_of_b)
        routes = [f"through {site.name} in {run}" for run, site in (("A", own), ("B", theirs)) if site]
        if routes:
            message += f" It comes {' and '.join(routes)}{' alone' if len(routes) == 1 else ''}."
        yield self._parting("gradient", message, own or a, theirs or b, apart)

    def _sent(self, node: int) -> Iterator[Parting]:
        pair, other = self._pair, self._pair.partners[node]
        for slots, (own, theirs) in zip(pair.slots(node), pair.operands(node)):
            sent_a = self._a.sent(node, slots[0]) if own != ABSENT else None
            sent_b = self._b.sent(other, slots[1]) if theirs != ABSENT else None
            if not (sent_a or sent_b) or (sent_a and sent_b and pair.partners.get(own) != theirs):
                continue  # Gradients of different operands are compared where their paths meet again.
            if not self._parts(apart := pair.between_gradients(sent_a, sent_b)):
                continue
            a, b = self._sites(node)
            operand = _operand_name(self._a, node, slots[0]) if sent_a else _operand_name(self._b, other, slots[1])
            if sent_a and sent_b:
                message = (
                    f"{both_names(a, b)} sends a different gradient to {operand}: {contrast(sent_a, sent_b, apart)}."
                )
                message += self._settings(node)
            else:
                cut = cut_site(self._b, other) if sent_a else cut_site(self._a, node)
                name = a.name if sent_a else b.name
                a, b = (a, cut or b) if sent_a else (cut or a, b)
                going, stopped = "AB" if sent_a else "BA"
                message = f"Only in {going} does {name} send a gradient to {operand}."
                message += f" In {stopped}, {cut.name} cuts it off." if cut else ""
            yield self._parting("gradient", message, a, b, apart)

    def _raised(self, node: int = ABSENT) -> Iterator[Parting]:
        own, theirs = self._a.event, self._b.event
        if bool(own.failure) == bool(theirs.failure):
            return
        a, b = Site("backward", own.place, own), Site("backward", theirs.place, theirs)
        message = f"The pass raises only in {'A' if own.failure else 'B'}"
        if node != ABSENT:
            a, b = self._sites(node)
            message += f", and does not get past {both_names(a, b)}"
        yield self._parting("raised", f"{message}.", a, b, APART)

    def _accumulated(self) -> Iterator[Parting]:
        theirs = {gradient.leaf: gradient for gradient in self._b.event.leaves}
        for own in self._a.event.leaves:
            node = self._a.leaf_nodes.get(own.leaf, ABSENT)
            other = theirs.get(self._b.nodes[self._pair.partners[node]].leaf) if node in self._pair.partners else None
            if not (other and own.after and other.after):
                continue
            if self._parts(apart := self._pair.between_gradients(own.after, other.after)):
                name = both_names(*self._sites(node))
                message = f"The .grad of {name} differs after the pass: {contrast(own.after, other.after, apart)}."
                message += f" Before it, that was {words.size(own.before)} in A, and {words.size(other.before)} in B."
                a, b = _pass_site(self._a, node), _pass_site(self._b, self._pair.partners[node])
                yield self._parting("accumulated", message, a, b, apart)


def _operand_name(flow: Flow, node: int, slot: int) -> str:
    operand = flow.nodes[node].edges[slot]
    result = flow.later_results.get((node, slot), 0) if operand in flow.with_several_results else None
    return result_name(node_site(flow, operand).name, result)


def _number(value: float) -> Summary:
    nans, infs = int(math.isnan(value)), int(math.isinf(value))
    return Summary((), "float64", abs(value), nans, infs, rows=1, columns=1, data=struct.pack("<d", value))


def _setting(name: str, value: object) -> str:
    if name == "reduction":
        return _REDUCTIONS.get(value, str(value))
    return words.number(value, 7) if isinstance(value, float) else str(value)


def _constant_site(flow: Flow, index: int) -> Site:
    constant = flow.graph.constants[index]
    return Site(f"`{constant.name}`" if constant.name else "tensor", constant.place, flow.event, constant=index)


def _pass_site(flow: Flow, node: int) -> Site:
    return Site(flow.describe(node), flow.event.place, flow.event, node, leaf=flow.nodes[node].leaf)


def _unpaired_sender(flow: Flow, node: int, paired: dict[int, int]) -> Site | None:
    senders = [parent for parent, slot in flow.parents[node] if parent not in paired and flow.sent(parent, slot)]
    return node_site(flow, senders[0]) if senders else None
