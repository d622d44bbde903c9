"""The terms of a summed loss: each one's name, weight and value, and when asked, its own gradient."""

import itertools
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.operations import ADDITIONS
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.loss_scaling import LossScaling
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.terms import obstacles, sums
from explorer.recorder.terms.figures import Figures, Piece
from explorer.recorder.terms.names import TermNames
from explorer.recorder.terms.passes import TermPasses
from explorer.recorder.terms.sums import Edge, Part
from explorer.recorder.walk import LiveNode
from explorer.trace.model import PlaceId, TermSample
from explorer.trace.term_history import TermHistory

MOST_TERMS = 12  # Any more count as one.
MOST_RESULTS = 64  # Of one call, for their values to be read. More are a batch's items.
_ADDERS = ADDITIONS | {"stack", "cat"}


_Terms = dict[tuple[str, PlaceId], list[Piece]]


class LossTerms(Probe):
    """It reads the facts of the probes that come before it."""

    def __init__(self, scene: Scene, scaling: LossScaling) -> None:
        self._scene = scene
        self._scaling = scaling
        self._names = TermNames(scene)
        self._history = TermHistory(scene.log)
        self._passes = TermPasses(scene) if scene.options.terms else None
        # In a node's metadata:
        self._totals_key = object()
        self._results_key = object()
        self._adds_terms: dict[PlaceId, bool] = {}  # An addition that was in no loss is not looked at again.
        self._tried: set[PlaceId] = set()
        self._terms: _Terms = {}
        self._totals: dict[Edge, Reading] = {}
        self._scaler: LiveNode | None = None

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if operation.name in _ADDERS:
            self._added(operation, *nodes[0])
        elif operation.name == "apply" and self._passes:
            obstacles.note_custom_call(operation)
        if 1 < len(nodes) <= MOST_RESULTS:
            self._note_results(nodes)

    def _note_results(self, nodes: NewNodes) -> None:
        """A node with several results has no forward value, and each single number among them may be a term."""
        for tensor, node in nodes:
            if tensor.numel() == 1 and not internals.has_one_result(node):
                results = node.metadata.setdefault(self._results_key, {})
                results[tensor.output_nr] = self._scene.meter.value(tensor)

    def _added(self, operation: Operation, result: torch.Tensor, node: internals.Node) -> None:
        origin = self._scene.origin(node) if not result.is_nested and sums.could_be_loss(result.shape) else None
        if origin is None or not self._adds_terms.get(origin.place, True):
            return
        self._tried.add(origin.place)
        self._names.added(node, origin)
        if operation.name in ADDITIONS and result.dim() > 0 and len(operation.sources) == 2:
            self._note_totals(operation, node)

    def _note_totals(self, operation: Operation, node: internals.Node) -> None:
        """For terms with a value for each item, since only a sample of those values is kept."""
        totals = node.metadata[self._totals_key] = {}
        for slot, tensor in enumerate(operation.sources):
            overwritten = slot == 0 and operation.written
            if overwritten or not internals.is_ordinary(tensor) or internals.is_capturing(tensor.device):
                continue
            with internals.measuring():
                total = tensor.detach().sum(dtype=torch.promote_types(tensor.dtype, torch.float32))
            totals[slot] = self._scene.meter.value(total)

    def nodes_found(self, backward: Backward, nodes: list[LiveNode]) -> None:
        call, roots, loss = backward.call, backward.walk.roots, backward.call.loss()
        if backward.nested or len(roots) != 1 or loss is None or loss.is_complex() or internals.inside_transform():
            return
        if call.kind == "grad" and call.create_graph:  # A derivative inside the loss, as in a PINN.
            return
        while self._tried:
            self._adds_terms.setdefault(self._tried.pop(), False)
        found = sums.take_apart(roots[0])
        if not found:
            return
        self._adds_terms |= {part.edge.parent.origin.place: True for part in found.parts}
        leaves = [live.tensor for live in nodes if live.tensor is not None]
        self._scene.leaves.find_names(leaves, list(backward.walk.calls))  # One may be a term itself.
        terms = self._grouped(found.parts)
        computed = [pieces for pieces in terms.values() if pieces[0].named.edge.child.tensor is None]
        # Arithmetic on single numbers, as in a first lesson, is full of sums that nobody calls a loss.
        if len(computed) < 2 or (not self._passes and all(map(sums.is_number, nodes))):
            return
        self._terms = terms
        on_the_way = (roots[0], *found.above, *(part.edge.child for part in found.parts))
        self._scaler = next(filter(self._scaling.scales, on_the_way), None)
        for piece in itertools.chain.from_iterable(terms.values()):
            self._claim_total(piece.part.edge)
            self._claim_total(piece.named.edge)
        if self._passes:
            edges = [[piece.part.edge for piece in pieces] for pieces in terms.values()]
            self._passes.run_if_due(backward, (call.place, *terms), edges, found.above)

    def _claim_total(self, edge: Edge) -> None:
        of_operand = edge.parent.metadata.get(self._totals_key, {}).get(edge.slot)
        of_result = edge.child.metadata.get(self._results_key, {}).get(edge.result)
        if total := of_operand or of_result:
            self._totals[edge] = self._scene.meter.claim(total)

    def _grouped(self, parts: list[Part]) -> _Terms:
        terms: _Terms = {}
        for part in parts:
            named = self._names.name(part)
            terms.setdefault((named.name, named.place), []).append(Piece(part, named))
        if len(terms) > MOST_TERMS:
            rest = [terms.pop(key) for key in list(terms)[MOST_TERMS - 1 :]]
            terms[f"{len(rest)} other terms", rest[0][0].named.place] = [piece for each in rest for piece in each]
        return terms

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        found, self._terms = self._terms, {}
        totals, self._totals = self._totals, {}
        scaler, self._scaler = self._scaler, None
        gradients = self._passes.take(backward) if self._passes else ()
        if not found or backward.call.failure:
            return {}
        figures = Figures(backward, totals)
        terms = tuple(figures.term(name, place, pieces) for (name, place), pieces in found.items())
        call, loss = backward.call, backward.facts["loss"]
        scale = figures.factor(scaler) if scaler else None
        self._history.add(TermSample(call.number, call.place, loss, scale, terms))
        return {"loss_terms": terms, "term_gradients": gradients}
