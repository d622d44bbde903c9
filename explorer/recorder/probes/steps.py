"""Each optimizer step: the gradients that it uses, its learning rate, and what it does to the weights."""

import functools

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.change_queue import LeafChange
from explorer.recorder.moves import Movement
from explorer.recorder.probe import Probe
from explorer.recorder.rates import largest_rate, learning_rates
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.trace.model import PlaceId


class Steps(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._under_way: dict[int, list[tuple[Movement, torch.Tensor]]] = {}  # By the optimizer's id.

    def step_began(self, optimizer: torch.optim.Optimizer, leaves: list[torch.Tensor], place: PlaceId) -> None:
        scene, meter = self._scene, self._scene.meter
        if internals.skips_itself(optimizer):
            return
        # Steps from a pass's hooks, one for each parameter, are together one step.
        if not internals.inside_backward():
            scene.changes.end_batch()
        scale = internals.loss_scale(optimizer)
        settings = functools.partial(
            _settings, learning_rates(meter, optimizer), None if scale is None else meter.leaf(scale)
        )
        name, movements = type(optimizer).__name__, self._under_way.setdefault(id(optimizer), [])
        at_rest = [g for g in optimizer.param_groups if not isinstance(g.get("lr"), torch.Tensor) and g.get("lr") == 0]
        resting = {id(tensor) for group in at_rest for tensor in group["params"]}
        for leaf, tensor in zip(scene.leaves.ids_of(leaves), leaves):
            # The pass read this weight too, but TorchScript or another thread can since have written to it unseen.
            movement = Movement(meter, tensor, resting=id(tensor) in resting)
            movements.append((movement, tensor))
            grad = meter.grad(tensor, sketch=True)
            scene.changes.add(LeafChange("step", place, leaf, grad, name, movement, settings))
        meter.may_be_final = False

    def step_ended(self, optimizer: torch.optim.Optimizer) -> None:
        self._end(id(optimizer))

    def pass_began(self, backward: Backward) -> None:
        """An optimizer that calls its closure again, as LBFGS does, has moved the weights in between."""
        for optimizer in list(self._under_way):
            self._end(optimizer)

    def _end(self, optimizer: int) -> None:
        for movement, tensor in self._under_way.pop(optimizer, ()):
            movement.end(self._scene.meter, tensor)


def _settings(rates: list[Reading | float], scale: Reading | None) -> dict[str, float | None]:
    divisor = scale.number() if scale else None
    return {"lr": largest_rate(rates), "factor": 1 / divisor if divisor else None}
