"""Follows the program into a backward that is written in Python, which may run a forward and a pass of its own."""

import threading
from collections.abc import Callable

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.probe import Probe
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found, LiveNode


class PythonNodes(Probe):
    def __init__(self, scene: Scene, watch_this_thread: Callable[[], object]) -> None:
        self._scene = scene
        self._watch_this_thread = watch_this_thread
        self._kinds: Tags[bool] = scene.tags()  # Classes that earlier passes had.
        self._any_new_kind = False

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for live in nodes.in_python:
            if not self._kinds.get(type(live.node)):
                self._kinds.set(type(live.node), True)
                self._any_new_kind = True
            backward.handles.append(live.node.register_prehook(self._scene.hook(self._entered, live)))
            backward.handles.append(live.node.register_hook(self._scene.hook(self._left)))

    def pass_ended(self, backward: Backward) -> None:
        self._scene.python_nodes.clear()

    def pass_filed(self, backward: Backward) -> None:
        if self._any_new_kind:
            self._any_new_kind = False
            internals.forget_kinds()

    def _entered(self, live: LiveNode, _: object) -> None:
        self._scene.python_nodes.setdefault(threading.get_ident(), []).append(live)
        if live.op != "CompiledFunctionBackward":
            self._watch_this_thread()  # The engine resets the stack of modes after each node.

    def _left(self, *_: object) -> None:
        self._scene.python_nodes[threading.get_ident()].pop()
