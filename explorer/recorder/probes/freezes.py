"""Modules that are frozen, and attempts to freeze that had no effect."""

import re
from typing import Literal, NamedTuple

import torch
from torch import nn

from explorer.recorder.probe import Operation, Probe
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.trace.model import NOWHERE, FailedFreeze, Frozen, LeafId, PlaceId

FIRST_STEPS, STEPS_BETWEEN_LOOKS = 3, 16
# Setting one of these to False reads like freezing, and PyTorch takes no notice of it.
_MODULE_FLAGS = ("requires_grad", "require_grad", "trainable")
_PARAMETER_FLAGS = (
    "require_grad",
    "required_grad",
    "requires_grads",
    "requires_gradient",
    "requires_grad_",
    "trainable",
)


class _Attempt(NamedTuple):
    place: PlaceId
    how: Literal["module", "attribute", "copy", "kept-grad"]
    attribute: str


class Freezes(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._frozen_at: Tags[PlaceId] = scene.tags()
        self._attempts: Tags[_Attempt] = scene.tags()  # By parameter.
        self._copies: Tags[int] = scene.tags()  # The id of the parameter that each was detached from.
        self._originals: Tags[bool] = scene.tags()
        self._failed: dict[_Attempt, tuple[int, set[LeafId]]] = {}
        self._listed: set[str] = set()
        self._models: Tags[bool] = scene.tags()  # That have run, and whether their frozen parts are listed.
        self._steps: Tags[int] = scene.tags()  # By optimizer.
        self._effective: set[PlaceId] = set()

    def made_alias(self, operation: Operation) -> None:
        if isinstance(operation.inputs[0], nn.Parameter):
            self._copies.set(operation.outputs[0], id(operation.inputs[0]))
            self._originals.set(operation.inputs[0], True)

    def froze(self, tensor: torch.Tensor) -> None:
        place = self._scene.here()
        self._effective.add(place)
        if isinstance(tensor, nn.Parameter):
            if self._frozen_at.get(tensor) is None:
                self._frozen_at.set(tensor, place)
                for tag in list(self._models.by_id.values()):
                    tag.value = False
            return
        original = self._originals.bearer(self._copies.get(tensor) or 0, True)
        if original is not None and self._scene.places.called_directly():
            self._attempts.set(original, _Attempt(place, "copy", "requires_grad"))

    def made_leaf(self, tensor: torch.Tensor, sources: list[torch.Tensor]) -> None:
        self._attempts.pop(tensor)

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        steps = self._steps.get(optimizer) or 0
        self._steps.set(optimizer, steps + 1)
        if steps < FIRST_STEPS or not steps % STEPS_BETWEEN_LOOKS:
            self._look_for_idle_flags(leaves, place)
        if not self._attempts.by_id and not self._frozen_at.by_id:
            return
        for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
            if parameter.grad is None:
                continue
            if parameter.requires_grad and (attempt := self._attempts.get(parameter)):
                self._fail(attempt, parameter)
            elif not parameter.requires_grad and (frozen_at := self._frozen_at.get(parameter)) is not None:
                self._fail(_Attempt(frozen_at, "kept-grad", "requires_grad"), parameter)

    def module_entered(self, module: nn.Module) -> None:
        if not self._models.get(module):
            self._models.set(module, True)
            self._list_frozen(module)

    def _look_for_idle_flags(self, leaves: list[torch.Tensor], step: PlaceId) -> None:
        """No hook sees these attributes set, and a patch that did would be seen by torch.compile."""
        stepped = {id(leaf) for leaf in leaves if leaf.grad is not None}
        models = [model for tag in list(self._models.by_id.values()) if (model := tag()) is not None]
        modules = [module for model in models for module in model.modules()]
        for owner in (*modules, *leaves):
            is_module = isinstance(owner, nn.Module)
            for name in _MODULE_FLAGS if is_module else _PARAMETER_FLAGS:
                if vars(owner).get(name) is not False:
                    continue
                attempt = _Attempt(self._line_that_sets(name) or step, "module" if is_module else "attribute", name)
                for parameter in owner.parameters() if isinstance(owner, nn.Module) else [owner]:
                    if id(parameter) in stepped:
                        self._fail(attempt, parameter)

    def _line_that_sets(self, name: str) -> PlaceId:
        """The first in the user's files, leaving out those that were seen to set it on a tensor."""
        places = self._scene.places
        assignment = re.compile(rf"[^#]*(\.{name}\s*=[^=]|setattr\(.*[\"']{name}[\"'])")
        for place in places.lines_matching(assignment):
            if not any(places.same_line(place, seen) for seen in self._effective):
                return place
        return NOWHERE

    def _fail(self, attempt: _Attempt, parameter: torch.Tensor) -> None:
        index, leaves = self._failed.setdefault(attempt, (len(self._failed), set()))
        leaf = self._scene.leaves.id_of(parameter)
        if leaf not in leaves:
            leaves.add(leaf)
            self._scene.log.put("failed_freezes", index, FailedFreeze(*attempt, tuple(sorted(leaves))))

    def _list_frozen(self, module: nn.Module) -> None:
        """Lists the largest modules that are wholly frozen, and any other's own frozen parameters."""
        everything = list(module.parameters())
        frozen = [parameter for parameter in everything if not parameter.requires_grad]
        if frozen and len(frozen) < len(everything):
            frozen = [parameter for parameter in module.parameters(recurse=False) if not parameter.requires_grad]
            for child in module.children():
                self._list_frozen(child)
        if not frozen:
            return
        leaves = self._scene.leaves
        leaves.find_names(frozen, [])
        names = tuple(leaves.known(parameter).name for parameter in frozen)
        if not self._listed.issuperset(names):
            self._listed.update(names)
            name = leaves.names.module(module).name or type(module).__name__
            self._scene.log.append("frozen", Frozen(name, self._frozen_at.get(frozen[0]) or NOWHERE, names))
