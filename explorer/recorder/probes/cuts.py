"""Follows values that left the graph, to see whether they come back into a loss as constants.

There is one cut for each place, however often it runs. A set of cuts is an int with a bit for each.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from msgspec.structs import replace

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.freeing import ease_freeing
from explorer.recorder.names import KnownLeaf
from explorer.recorder.operations import CONSTRUCTORS, ESCAPES, EXPLICIT_CUTS
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.escapes import Escapes
from explorer.recorder.probes.grad_switch import GradSwitch
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found
from explorer.trace.model import ABSENT, Cut, CutId, LeafId, PlaceId

_KNOWN_CONSTANTS = ("detach", "data", "sign")  # Whoever writes one of these expects no gradient through it.
_LEGACY_CONSTRUCTOR = re.compile(r"[\w.]*Tensor\(")  # A mode sees only its float() of each element.


@dataclass(eq=False)
class _LiveCut:
    index: CutId
    key: object = field(default_factory=object)  # Marks the nodes that have been searched for its leaves.
    waiting: set[KnownLeaf] = field(default_factory=set)  # Leaves that have no id yet.
    leaves: set[LeafId] = field(default_factory=set)


class Cuts(Probe):
    def __init__(self, scene: Scene, switch: GradSwitch, has_run: Callable[[internals.Node], bool]) -> None:
        self._scene = scene
        self._switch = switch
        self._has_run = has_run
        self._key = object()
        self._indices_key = object()  # On the node of a call's values, the cut of its indices.
        self._cuts: dict[tuple[PlaceId, str], _LiveCut] = {}
        self._carried: Tags[int] = scene.tags()  # The cuts that a constant's values came through.
        self._escapes = Escapes(scene.places)
        self._of_gradients = 0
        self._of_indices = 0
        self._of_nodes = 0  # Not only of leaves, as when a whole model runs under no_grad.
        self._root_cuts = 0
        self._since_step = 0  # The cuts that have run since an optimizer last stepped their leaves.
        self._lasting = 0

    def is_from_graph(self, tensor: torch.Tensor) -> bool:
        return tensor.requires_grad or bool(self._carried.get(tensor))

    def is_from_node(self, tensor: torch.Tensor) -> bool:
        if tensor.requires_grad:
            return not internals.is_leaf(tensor)
        return bool(self._of_nodes and self._of_nodes & (self._carried.get(tensor) or 0))

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        cuts = self._carried_by(operation)
        if self._escapes.recent:
            cuts |= self._escapes.behind_number(operation)
        if cuts:
            for _, node in nodes:
                node.metadata[self._key] = cuts

    def made_constants(self, operation: Operation) -> None:
        name, inputs, outputs = operation.name, operation.inputs, operation.outputs
        cuts = self._carried_by(operation)
        if operation.sources:
            if _hands_back_a_source(operation):
                self._carry_to_new_constants(operation, cuts)
                return
            cuts |= self._cut(name, operation.sources, operation.caller)
        if name in ESCAPES:
            self._escapes.add(cuts & ~self._of_gradients, operation)
            return
        if name in CONSTRUCTORS and not inputs:
            cuts = self._escapes.wrapped_again(operation)
        if cuts & self._of_gradients and self._is_knowingly_constant(operation):
            cuts &= ~self._of_gradients
        if cuts or operation.written:
            for tensor in outputs:
                self._carried.set(tensor, cuts)

    def made_indices(self, operation: Operation) -> None:
        values, indices = operation.outputs
        cut = self._cut(operation.name, operation.sources, operation.caller)
        self._carried.set(indices, cut | self._carried_by(operation))
        self._of_indices |= cut
        if (node := internals.node_of(values)) is not None:
            node.metadata[self._indices_key] = cut

    def detaching(self, tensor: torch.Tensor) -> None:
        if tensor.requires_grad:
            self._carried.set(tensor, self._cut("detach_", [tensor]))

    def made_leaf(self, tensor: torch.Tensor, sources: list[torch.Tensor]) -> None:
        """nn.Parameter(x) starts a new graph, whatever x was part of."""
        if attached := [source for source in sources if not internals.is_leaf(source)]:
            self._carried.set(tensor, self._cut("Parameter", attached))
        elif self._escapes.recent and not self._carried.get(tensor) and (cuts := self._escapes.among_values(tensor)):
            self._carried.set(tensor, cuts)

    def grad_read(self, tensor: torch.Tensor, grad: torch.Tensor | None) -> None:
        if grad is None or not tensor.is_leaf or grad.requires_grad or not torch.is_grad_enabled():
            return
        if self._scene.places.called_directly():
            self._carried.set(grad, self._gradient_cut(self._scene.here(), ".grad", []))

    def pass_began(self, backward: Backward) -> None:
        self._root_cuts = 0
        for output in backward.call.outputs:
            if isinstance(output, torch.Tensor) and not output.requires_grad:
                self._root_cuts |= self._carried.get(output) or 0

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        bridged = self._bridged(nodes)
        for live in nodes if self._cuts else ():
            cuts = live.metadata.get(self._key) if live.tensor is None else self._carried.get(live.tensor)
            if cuts:
                cuts &= ~bridged
            if cuts and not (live.tensor is not None and self._scene.leaves.known(live.tensor).temporary):
                backward.node_facts[live]["cuts"] = _members(cuts)
                self._note_lasting(cuts & ~self._since_step)

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        if not self._since_step:
            return
        stepped = {self._scene.leaves.known(leaf).index for leaf in leaves}
        for cut in self._cuts.values():
            if not cut.leaves.isdisjoint(stepped):
                self._since_step &= ~(1 << cut.index)

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        return {"root_cuts": _members(self._root_cuts)}

    def pass_filed(self, backward: Backward) -> None:
        call = backward.call
        if call.kind == "backward":
            self._escapes.recent.clear()
        elif not call.create_graph and not internals.inside_transform():
            tensors = [live.tensor for live in backward.walk.nodes.values() if live.tensor is not None]
            leaves = [self._scene.leaves.known(tensor) for tensor in tensors]
            for _, gradient in call.returned():
                self._carried.set(gradient, self._gradient_cut(call.place, "autograd.grad", leaves))
        self._file_leaves()

    def recording_ended(self) -> None:
        self._file_leaves()

    def _bridged(self, nodes: Found) -> int:
        """Indices stop nothing in a pass that runs through their values, as with a mixture's router."""
        cuts = 0
        for live in nodes if self._of_indices else ():
            cuts |= live.metadata.get(self._indices_key, 0)
        return cuts

    def _note_lasting(self, cuts: int) -> None:
        for index in _members(cuts & ~self._lasting):
            self._amend(index, lasting=True)
        self._lasting |= cuts

    def _amend(self, index: CutId, **fields: object) -> None:
        log = self._scene.log
        log.put("cuts", index, replace(log.rows["cuts"][index], **fields))

    def _carried_by(self, operation: Operation) -> int:
        cuts, tags = 0, self._carried.by_id
        for tensor in operation.inputs:
            if operation.sources and tensor.requires_grad:
                continue
            if (tag := tags.get(id(tensor))) is not None:
                cuts |= tag.value
            elif self._escapes.recent and torch.is_grad_enabled() and operation.name not in ESCAPES:
                self._carried.set(tensor, found := self._escapes.behind_unseen(tensor))
                cuts |= found
        return cuts

    def _carry_to_new_constants(self, operation: Operation, cuts: int) -> None:
        for tensor in operation.outputs if cuts else ():
            if not tensor.requires_grad and all(tensor is not given for given in operation.inputs):
                self._carried.set(tensor, cuts)

    def _is_knowingly_constant(self, operation: Operation) -> bool:
        """Whether the author evidently takes a gradient as a plain number here."""
        if not torch.is_grad_enabled() or not operation.outputs[0].is_floating_point():
            return True
        return operation.name in _KNOWN_CONSTANTS and self._scene.places.called_directly()

    def _running(self, place: PlaceId, how: str) -> _LiveCut:
        cut = self._cuts.get((place, how))
        if cut is None:
            cut = self._cuts[place, how] = _LiveCut(self._scene.log.append("cuts", Cut(place, how, ())))
        self._since_step |= 1 << cut.index
        return cut

    def _cut(self, name: str, tensors: list[torch.Tensor], caller: FrameType | None = None) -> int:
        """`name` made a constant out of `tensors`. A graph that a pass has already run has lost nothing by that."""
        leaves, nodes = [], []
        for tensor in tensors:
            if (node := internals.node_of(tensor)) is None:
                leaves.append(tensor)
            elif not self._has_run(node):
                nodes.append(node)
        if not leaves and not nodes:
            return 0
        place, how = self._where_and_how(name, caller)
        cut = self._running(place, how)
        if nodes:
            self._of_nodes |= 1 << cut.index
        while nodes:
            node = nodes.pop()
            if isinstance(node, internals.LeafNode):
                leaves.append(node.variable)
            elif node is not None and cut.key not in node.metadata:
                node.metadata[cut.key] = True
                ease_freeing(node)
                nodes += [child for child, _ in node.next_functions]
        for leaf in leaves:
            cut.waiting.add(self._scene.leaves.names.leaf(leaf))
        return 1 << cut.index

    def _where_and_how(self, name: str, caller: FrameType | None) -> tuple[PlaceId, str]:
        places = self._scene.places
        site, _ = places.site(start=caller)
        if name == "__float__" and _LEGACY_CONSTRUCTOR.match(places.places[site.place].code):
            return site.place, "torch.Tensor()"
        if name in EXPLICIT_CUTS:
            return site.place, EXPLICIT_CUTS[name]
        if torch.is_inference_mode_enabled():
            return site.place, "inference_mode"
        if torch.is_grad_enabled():
            return site.place, f"{name.strip('_')}()"
        if self._switch.place:
            return self._switch.place, "set_grad_enabled()"
        return site.place, "no_grad"

    def _gradient_cut(self, place: PlaceId, how: str, leaves: list[KnownLeaf]) -> int:
        """A gradient computed without create_graph is a constant too."""
        cut = self._running(place, how)
        cut.waiting.update(leaves)
        self._of_gradients |= 1 << cut.index
        return 1 << cut.index

    def _file_leaves(self) -> None:
        """Leaves that are made at every step must not pile up here."""
        for cut in self._cuts.values():
            new = {known.index for known in cut.waiting} - cut.leaves - {ABSENT}
            if new:
                cut.leaves |= new
                self._amend(cut.index, leaves=tuple(sorted(cut.leaves)))
            unnumbered = (known for known in cut.waiting if known.index == ABSENT)
            cut.waiting = {known for known in unnumbered if self._scene.leaves.tensor_of(known) is not None}


def _hands_back_a_source(operation: Operation) -> bool:
    """As `broadcast_tensors` does with one that has the shape already. That stops no gradient."""
    for output in operation.outputs:
        for source in operation.sources:
            if output is source:
                return True
    return False


def _members(cuts: int) -> tuple[CutId, ...]:
    return tuple(CutId(index) for index in range(cuts.bit_length()) if cuts >> index & 1)
