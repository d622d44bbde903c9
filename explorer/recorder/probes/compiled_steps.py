"""That an optimizer stepped inside compiled code, where a hook that measured would change what is compiled."""

from explorer.recorder.backward import Backward
from explorer.recorder.probe import Probe
from explorer.recorder.scene import Scene

_NOTICE = "An optimizer stepped under torch.compile: those steps cannot be seen. Run it uncompiled to check them."


class CompiledSteps(Probe):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._filed = False

    def pass_filed(self, backward: Backward) -> None:
        self._file()

    def recording_ended(self) -> None:
        self._file()

    def _file(self) -> None:
        if self._scene.stepped_compiled and not self._filed:
            self._filed = True
            self._scene.miss_part_of_loop(_NOTICE)
