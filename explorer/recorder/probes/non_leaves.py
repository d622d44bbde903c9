"""Tensors that were taken for leaves and are not."""

from typing import Literal

import torch

from explorer.recorder import internals, variables
from explorer.recorder.probe import Probe
from explorer.recorder.scene import Scene
from explorer.trace.model import NOWHERE, NonLeafUse, PlaceId


class NonLeaves(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._seen: set[tuple[PlaceId, PlaceId]] = set()

    def grad_read(self, tensor: torch.Tensor, grad: torch.Tensor | None) -> None:
        is_lost = grad is None and not internals.is_leaf(tensor) and not tensor.retains_grad
        if is_lost and self._scene.places.called_directly():
            self._used("read", tensor)

    def optimizer_given(self, optimizer: torch.optim.Optimizer, tensors: list[torch.Tensor]) -> None:
        for tensor in tensors:
            if not tensor.is_leaf:
                self._used("optimizer", tensor)

    def _used(self, how: Literal["read", "optimizer"], tensor: torch.Tensor) -> None:
        scene = self._scene
        origin, place = scene.origin(tensor.grad_fn), scene.places.here()
        made = origin.place if origin else NOWHERE
        if (made, place) not in self._seen:
            self._seen.add((made, place))
            name = variables.name_of(tensor, scene.places.user_frames())
            use = NonLeafUse(how=how, place=place, made=made, op=internals.op_name(tensor.grad_fn), name=name)
            scene.log.append("non_leaf_uses", use)
