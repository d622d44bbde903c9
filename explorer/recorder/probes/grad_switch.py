"""The line that has turned gradients off for good, as `torch.set_grad_enabled(False)` does outside a `with`."""

from types import FrameType

import torch

from explorer.recorder import internals
from explorer.recorder.probe import Probe
from explorer.recorder.scene import Scene
from explorer.trace.model import PlaceId


class GradSwitch(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.place: PlaceId | None = None

    def switching_grad(self, on: bool, caller: FrameType) -> None:
        if on or internals.enters_grad_block(caller):
            self.place = None
        elif torch.is_grad_enabled():
            self.place = self._scene.here() if internals.is_bare_grad_switch(caller) else None
