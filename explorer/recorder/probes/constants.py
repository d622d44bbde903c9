"""The tensors that enter the graph and need no gradient, such as inputs and targets."""

import torch
from msgspec import Struct

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.operands import name_of_operand
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.values import SMALL
from explorer.recorder.readings import Postponed
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import Constant, PlaceId


class _Given(Struct, eq=False, gc=False):
    name: str
    place: PlaceId
    value: Postponed


class _Uses(Struct, eq=False, gc=False):
    """Of one tensor. Each name is a constant of its own, so that no line gets another line's word for it."""

    state: tuple[object, ...]  # While this stays the same, so does its value.
    value: Postponed
    by_name: dict[str, _Given]


class Constants(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._key = object()
        self._uses: Tags[_Uses] = scene.tags()
        self._names: dict[tuple[object, ...], str | None] = {}
        self._passes = 0
        self._users: dict[_Given, list[LiveNode]] = {}

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if len(operation.sources) == len(operation.inputs):
            return
        result, node = nodes[0]
        origin = self._scene.origin(node)
        if origin is None:
            return
        module = origin.call.module if origin.call else None
        found = []
        for position, tensor in enumerate(operation.inputs):
            if tensor.requires_grad:
                continue
            key = origin.place, module, operation.name, position
            if key not in self._names:
                owner = self._scene.leaves.names.module_of(module) if module else None
                self._names[key] = self._name(tensor, operation, origin.place, owner)
            if (name := self._names[key]) is not None:
                found.append(self._constant(tensor, name, origin.place, result))
        for _, node in nodes if found else ():  # The pass may reach only some of them.
            node.metadata[self._key] = found

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for live in nodes:
            for given in live.metadata.get(self._key, ()):
                self._users.setdefault(given, []).append(live)

    def pass_ended(self, backward: Backward) -> None:
        found, self._users = self._users, {}
        users = {given: tuple(sorted({live.index for live in lives})) for given, lives in found.items()}
        ordered = sorted(users, key=users.__getitem__)
        constants = tuple([Constant(given.name, given.place, users[given]) for given in ordered])
        self._passes += 1
        positions = [backward.keep(self._scene.meter.claim(given.value)) for given in ordered]
        backward.facts["constants"] = tuple(positions)
        backward.graph_facts["constants"] = constants

    def _constant(self, tensor: torch.Tensor, name: str, place: PlaceId, result: torch.Tensor) -> _Given:
        state = (self._passes, *internals.identity(tensor))
        uses = self._uses.get(tensor)
        # Memory that NumPy was lent can be written with no new version.
        if uses is None or uses.state != state or internals.borrows_memory(tensor):
            meter = self._scene.meter
            affordable = tensor.numel() <= SMALL or tensor.numel() <= 16 * result.numel()
            uses = _Uses(state, meter.value(tensor) if affordable else meter.unread(tensor), {})
            self._uses.set(tensor, uses)
        name = name or next(iter(uses.by_name), "")
        return uses.by_name.setdefault(name, _Given(name, place, uses.value))

    def _name(
        self, tensor: torch.Tensor, operation: Operation, place: PlaceId, module: torch.nn.Module | None
    ) -> str | None:
        """None for a layer's own buffer or frozen parameter, which is no input."""
        places = self._scene.places
        name = name_of_operand(tensor, operation, places.places[place].code, places.user_frames())
        if name or module is None:
            return name
        own = (*module.named_parameters(), *module.named_buffers())
        return None if any(tensor is other for _, other in own) else ""
