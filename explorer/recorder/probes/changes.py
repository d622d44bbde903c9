"""What the program itself does with gradients between passes: clearing, edits, reading, and hand-written steps."""

import functools
from typing import Literal, NamedTuple

import torch

from explorer.recorder import internals, variables
from explorer.recorder.backward import Backward
from explorer.recorder.change_queue import LeafChange, Settings
from explorer.recorder.moves import Movement
from explorer.recorder.names import KnownLeaf
from explorer.recorder.operations import ALIASES
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.trace.model import ABSENT, ChangeKind, LeafId, PlaceId

_SUMS = {"add", "add_", "__radd__"}


class _Alias(NamedTuple):
    """What of which leaf a tensor shares its memory with."""

    part: Literal["values", "grad", "returned"]
    leaf: KnownLeaf


class Changes(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._leaves = scene.leaves
        self._aliases: Tags[_Alias] = scene.tags()
        self._read: set[LeafId] = set()  # These three are since the last pass.
        self._read_own: set[LeafId] = set()  # Their .grad itself was read, since it was last written.
        self._stepped: set[LeafId] = set()
        self.optimized: set[LeafId] = set()
        # Any other leaf whose gradient the program asks for may be about to get a hand-written step.
        self._movements: dict[LeafId, Movement] = {}
        self._written: set[LeafId] = set()  # Since the last pass, before its values could be taken.
        self._written_first: set[LeafId] = set()  # Ever, as for weight decay. These are taken when a pass ends.
        self._buffer_names: dict[tuple[PlaceId, LeafId], str] = {}

    def grad_read(self, tensor: torch.Tensor, grad: torch.Tensor | None) -> None:
        if grad is not None and tensor.is_leaf:
            self._lend(grad, _Alias("grad", self._leaves.known(tensor)), tensor)

    def grads_assigned(self, leaves: list[torch.Tensor]) -> None:
        place = self._scene.here()
        for leaf in leaves:
            known = self._leaves.known(leaf)
            if leaf.grad is not None:
                self._note_hand_over(leaf.grad, known, place)
            self._grad_changed(known, "edit", place)

    def clipped(self, tensors: list[torch.Tensor], most: float, norm: torch.Tensor) -> None:
        place = self._scene.here()
        settings = functools.partial(_clip_settings, float(most), self._scene.meter.leaf(norm))
        clipped = [tensor for tensor in tensors if tensor.is_leaf and tensor.grad is not None]
        for leaf, tensor in zip(self._leaves.ids_of(clipped), clipped):
            reading = self._scene.meter.clipped_grad(tensor)
            self._scene.changes.add(LeafChange("clip", place, leaf, reading, settings=settings))
        if not clipped:
            self._scene.changes.add(LeafChange("clip", place, ABSENT, None, settings=settings))

    def data_assigned(self, leaf: torch.Tensor, data: torch.Tensor) -> None:
        self._values_changed(self._leaves.known(leaf))

    def made_leaf(self, tensor: torch.Tensor, sources: list[torch.Tensor]) -> None:
        self._aliases.pop(tensor)

    def wrote(self, operation: Operation) -> None:
        self._used(operation)
        settings = None
        if operation.name == internals.UNSCALE:
            settings = functools.partial(_unscale_settings, self._scene.meter.leaf(operation.inputs[-1]))
        for tensor in operation.written:
            alias = self._aliases.get(tensor)
            if alias and alias.part == "grad":
                self._grad_changed(alias.leaf, _kind_of_write(operation), self._scene.here(), settings)
            elif alias and alias.part == "values":
                self._values_changed(alias.leaf)
            elif not alias and (known := self._leaves.names.leaves.get(tensor)):
                self._values_changed(known)

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if not operation.written:
            self._used(operation)

    def made_constants(self, operation: Operation) -> None:
        if operation.written or not operation.inputs:
            return
        source = operation.inputs[0]
        if not self._aliases.by_id and not source.requires_grad:
            return
        if operation.name not in ALIASES:
            self._used(operation)
        alias = self._aliases.get(source)
        if not alias and source.requires_grad and internals.is_leaf(source):
            alias = _Alias("values", self._leaves.known(source))
            if operation.name == "data":
                self._expect_step(alias.leaf.index, source)
        for view in operation.outputs if alias else ():
            if alias and view is not source and (operation.name in ALIASES or internals.base_of(view) is not None):
                self._aliases.set(view, alias)

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        ids = [self._leaves.known(leaf).index for leaf in leaves]
        self._stepped.update(ids)
        self.optimized.update(ids)

    def pass_began(self, backward: Backward) -> None:
        self._read.clear()
        self._read_own.clear()
        self._stepped.clear()
        self._movements.clear()
        self._written.clear()

    def pass_ended(self, backward: Backward) -> None:
        for live in backward.walk.nodes.values() if self._written_first else ():
            if live.tensor is not None and (index := self._leaves.known(live.tensor).index) in self._written_first:
                self._expect_step(index, live.tensor)

    def pass_filed(self, backward: Backward) -> None:
        for tensor, gradient in () if internals.inside_transform() else backward.call.returned():
            if (known := self._leaves.names.leaves.get(tensor)) and known.index != ABSENT:
                self._lend(gradient, _Alias("returned", known), tensor)

    def _lend(self, gradient: torch.Tensor, alias: _Alias, leaf: torch.Tensor) -> None:
        self._aliases.set(gradient, alias)
        self._expect_step(alias.leaf.index, leaf)

    def _note_hand_over(self, grad: torch.Tensor, taker: KnownLeaf, place: PlaceId) -> None:
        """`a.grad = b.grad` uses b's gradient, though no operation does."""
        giver = self._aliases.get(grad)
        if giver and giver.part == "grad" and giver.leaf is not taker and giver.leaf.index != ABSENT:
            self._scene.changes.add(LeafChange("read", place, giver.leaf.index, None))

    def _expect_step(self, index: LeafId, leaf: torch.Tensor) -> None:
        if index == ABSENT or index in self.optimized or index in self._written or index in self._movements:
            return
        self._movements[index] = Movement(self._scene.meter, leaf)

    def _used(self, operation: Operation) -> None:
        """An operation may have had a gradient among its inputs."""
        aliases = self._aliases.by_id
        for tensor in operation.inputs:
            if id(tensor) not in aliases:
                continue
            part, leaf = aliases[id(tensor)].value
            if part == "values" or leaf.index == ABSENT:
                continue
            if part == "grad":
                self._read_own.add(leaf.index)
            if operation.name in _SUMS and self._is_buffer(operation.outputs[0], tensor):
                self._collected(leaf.index, operation.outputs[0])
                continue
            only_written = any(tensor is written for written in operation.written)
            if leaf.index not in self._read and not only_written and not internals.inside_clipping():
                self._read.add(leaf.index)
                self._scene.changes.add(LeafChange("read", self._scene.here(), leaf.index, None))

    def _is_buffer(self, total: torch.Tensor, gradient: torch.Tensor) -> bool:
        return not total.requires_grad and not self._aliases.get(total) and total.shape == gradient.shape

    def _collected(self, leaf: LeafId, buffer: torch.Tensor) -> None:
        """The user added a gradient to a tensor of their own."""
        site, _ = self._scene.site()
        if (site.place, leaf) not in self._buffer_names:
            name = site.name or variables.name_of(buffer, self._scene.places.user_frames())
            self._buffer_names[site.place, leaf] = name.partition("[")[0] or "buffer"
        self._read.add(leaf)
        reading = self._scene.meter.leaf(buffer)
        self._scene.changes.add(LeafChange("collect", site.place, leaf, reading, self._buffer_names[site.place, leaf]))

    def _grad_changed(
        self, known: KnownLeaf, kind: ChangeKind, place: PlaceId, settings: Settings | None = None
    ) -> None:
        """An edit that leaves nothing counts as a clearing, once it has been measured."""
        self._read_own.discard(known.index)
        tensor = self._leaves.tensor_of(known)
        if tensor is None or (known.index == ABSENT and not _is_trained(tensor)):
            return
        grad = self._scene.meter.grad(tensor, sketch=self._scene.meter.may_be_final)
        self._scene.changes.add(LeafChange(kind, place, self._leaves.id_of(tensor), grad, settings=settings))

    def _values_changed(self, known: KnownLeaf) -> None:
        """Changing a leaf after reading its gradient is a hand-written step."""
        if known.index != ABSENT and known.index not in self._movements:
            self._written.add(known.index)
            self._written_first.add(known.index)
        tensor = self._leaves.tensor_of(known) if known.index in self._read else None
        if tensor is None:
            return
        movement = self._movements.get(known.index)
        if movement:
            movement.end(self._scene.meter, tensor)  # A step may write to a leaf several times.
        if known.index not in self._stepped:
            self._stepped.add(known.index)
            grad = self._scene.meter.grad(tensor, sketch=True) if known.index in self._read_own else None
            self._scene.changes.add(LeafChange("step", self._scene.here(), known.index, grad, movement=movement))


def _is_trained(leaf: torch.Tensor) -> bool:
    """Not a stand-in with no values, such as a tracer makes of a parameter."""
    return leaf.grad is not None and leaf.requires_grad and internals.is_readable(internals.unwrapped(leaf))


def _kind_of_write(operation: Operation) -> ChangeKind:
    if operation.name == internals.UNSCALE:
        return "unscale"
    return "clip" if internals.inside_clipping() else "edit"


def _clip_settings(limit: float, norm: Reading) -> dict[str, float | None]:
    """The factor is what clip_grad_norm_ makes of the norm that it found."""
    found = norm.number()
    return {"limit": limit, "factor": None if found is None else min(limit / (found + 1e-6), 1.0)}


def _unscale_settings(inverse_scale: Reading) -> dict[str, float | None]:
    return {"factor": inverse_scale.number()}
