"""The graph of one run, coloured by how far its values or its gradients are from another run's."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from explorer.analysis.comparing.distance import Distance, contrast
from explorer.analysis.comparing.pass_pair import PassPair, constant_of
from explorer.analysis.comparing.sites import Site
from explorer.analysis.comparing.step_parting import row_distance, row_in_words
from explorer.analysis.flow import Flow
from explorer.draw.comparing.compared import Compared
from explorer.draw.data.graph_data import Graph
from explorer.draw.data.lens_data import Amount, Lens, LensPass, Note, Scale
from explorer.draw.data.schema import rows
from explorer.draw.data.tab_data import Section
from explorer.trace.model import ABSENT, Pass

Quantity = Literal["value", "gradient"]
MOST_NODES = 12_000  # In all the passes that are coloured.
_AGREEMENT = {
    "whole": "agrees",
    "sample": "agrees in its sample",
    "norm": "agrees in its norm, which is all that is known",
}


class _Measure(NamedTuple):
    box: int
    apart: Distance
    figures: str  # Only where they differ.


def constant_box(graph: Graph, constant: int) -> int:
    return len(graph.nodes.rows) - len(graph.constants) + constant


def box_of(site: Site, graphs: Mapping[int, Graph]) -> int:
    if not isinstance(site.event, Pass):
        return ABSENT
    graph = graphs[site.event.graph]
    return graph.ends.get(site.cut, site.node) if site.constant == ABSENT else constant_box(graph, site.constant)


def difference_lenses(compared: Compared, graphs: Mapping[int, Graph], sections: list[Section]) -> list[Lens]:
    opening = "value" if compared.parts_in_forward else "gradient"
    pairs = _affordable(compared)
    tolerance = compared.comparison.tolerance
    faintest = min(math.log10(max(tolerance, 1e-8)), -1)
    lenses = []
    quantities: tuple[Quantity, ...] = ("value", "gradient")
    for quantity in quantities:
        passes = [_node_by_node(compared, pair, quantity, graphs) for pair in pairs]
        passes += _by_step(compared, pairs) if quantity == "gradient" else []
        if passes or quantity == opening:
            lens = Lens(
                key=f"{quantity}-difference",
                title=f"Δ {quantity}",
                passes=passes,
                absent=f"This pass has no counterpart in {compared.other_letter}, or is one of too many to colour.",
                scale=Scale(f"largest relative error inside (0: within {tolerance:g})", "max", log_range=(faintest, 0)),
                outlines=[("bold", "first difference"), ("dashed", f"only in {compared.shown}")],
                tab="A and B",
                sections=sections,
                opening=quantity == opening,
            )
            lenses.append(lens)
    return lenses


def _affordable(compared: Compared) -> list[PassPair]:
    """Those nearest to where the runs part."""
    runs, parting = compared.comparison.runs, compared.parting
    centre = compared.stop(compared.site(parting).event if parting else None)
    if centre == ABSENT:  # The page opens at its end.
        centre = len(compared.trace.events)
    ordered = sorted(runs.passes, key=lambda pair: abs(compared.stop(compared.flow(pair).event) - centre))
    chosen, nodes = [], 0
    for pair in ordered:
        if nodes < MOST_NODES:
            chosen.append(pair)
            nodes += len(pair.a.nodes)
    return chosen


def _node_by_node(compared: Compared, pair: PassPair, quantity: Quantity, graphs: Mapping[int, Graph]) -> LensPass:
    flow, other = compared.flow(pair), compared.other(pair.a, pair.b)
    measures = _values(compared, pair, graphs) if quantity == "value" else _gradients(compared, pair)
    known = [measure for measure in measures if measure.apart.basis != "unmeasured"]
    notes = {measure.box: _note(compared, measure, quantity) for measure in known}
    amounts = {measure.box: _amount(compared, measure) for measure in known}
    paired = compared.own(pair.partners, pair.partners_of_b)
    for node in range(len(flow.nodes)):
        if node not in paired:
            notes[node] = Note(node, f"{compared.other_letter} has no such node.", "dashed")
    parting = compared.parting
    if parting and (site := compared.site(parting)).event is flow.event and (box := box_of(site, graphs)) != ABSENT:
        matters = parting is compared.comparison.divergence.first
        notes[box] = Note(box, parting.message, "bold" if matters else "", "parts here" if matters else "differs here")
        # What differs there may be an operand, what it sends or its .grad, and not the node's own figure.
        if (quantity == "value") == compared.parts_in_forward and math.isfinite(parting.distance.error):
            amounts[box] = Amount(box, parting.distance.error)
    caption = f"The graph of {compared.shown}: how far each {quantity} is from {compared.other_letter}'s"
    caption += "" if flow.event.number == other.event.number else f" in its pass {other.event.number:,}"
    caption += "." if amounts.keys() >= set(range(len(flow.nodes))) else ". A box with no figure was not compared."
    return LensPass([compared.stop(flow.event)], caption, rows(list(amounts.values())), rows(list(notes.values())))


def _values(compared: Compared, pair: PassPair, graphs: Mapping[int, Graph]) -> Iterator[_Measure]:
    for a, b in pair.partners.items():
        apart = pair.value_distance(a)
        yield _Measure(compared.own(a, b), apart, contrast(*pair.values(a), apart) if apart.error else "")
    graph = graphs[compared.flow(pair).event.graph]
    for a, b in dict.fromkeys(both for given in pair.constants.values() for both in given):
        apart = pair.constant_distance(a, b)
        figures = contrast(constant_of(pair.a, a), constant_of(pair.b, b), apart)
        yield _Measure(constant_box(graph, compared.own(a, b)), apart, figures)


def _gradients(compared: Compared, pair: PassPair) -> Iterator[_Measure]:
    for a, b in pair.partners.items():
        at = pair.gradients(a)
        apart = pair.between_gradients(at.a, at.b)
        where = "" if at.result is None else f"at output {at.result}, "
        yield _Measure(compared.own(a, b), apart, where + contrast(at.a, at.b, apart) if apart.error else "")


def _amount(compared: Compared, measure: _Measure) -> Amount:
    return Amount(measure.box, measure.apart.error if measure.apart.exceeds(compared.comparison.tolerance) else 0)


def _note(compared: Compared, measure: _Measure, quantity: str) -> Note:
    if measure.apart.exceeds(compared.comparison.tolerance):
        return Note(measure.box, f"The {quantity} differs: {measure.figures}.")
    return Note(measure.box, f"The {quantity} {_AGREEMENT[measure.apart.basis]}.")


def _by_step(compared: Compared, coloured: list[PassPair]) -> Iterator[LensPass]:
    """Where the passes do not correspond, the gradients that they add up to still do."""
    comparison = compared.comparison
    taken = {compared.flow(pair).event.number for pair in coloured}
    for number, both in comparison.runs.rounds.items():
        if not comparison.runs.is_split_differently(*both):
            continue
        one = compared.own(*both)
        measured = [row for row in comparison.rows if (row.step or 1) == number and row.compared]
        moment = f"at step {number:,}" if one.steps else "at the end"
        caption = (
            f"The graph of {compared.shown}: how far each leaf's .grad {moment} is from {compared.other_letter}'s."
        )
        caption += f" A takes {both[0].size} and B {both[1].size}, so no other node is compared."
        by_graph: dict[int, list[Pass]] = {}
        for event in one.passes:
            if event.number not in taken:
                by_graph.setdefault(event.graph, []).append(event)
        for events in by_graph.values():
            nodes = Flow(compared.trace, events[0]).leaf_nodes
            measures = [
                _Measure(nodes[compared.own(*row.leaves)], row_distance(row), row_in_words(row))
                for row in measured
                if compared.own(*row.leaves) in nodes
            ]
            amounts = [_amount(compared, measure) for measure in measures]
            notes = [_note(compared, measure, f".grad {moment}") for measure in measures]
            yield LensPass([compared.stop(event) for event in events], caption, rows(amounts), rows(notes))
