"""The values of the nodes inside one call that nothing saved, such as the `bmm` of a batched `@`."""

import math
from collections import Counter
from collections.abc import Hashable
from types import EllipsisType, NoneType

import numpy as np
import torch

from explorer.recorder import internals
from explorer.recorder.aside.repeat import RealCall, results_inside
from explorer.recorder.backward import Backward, Gradients
from explorer.recorder.detail import SMALL_GRAPH
from explorer.recorder.operations import RANDOM_INSIDE, tensors_in
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.values import SMALL, ForwardValues
from explorer.recorder.scene import Scene
from explorer.recorder.terms.replay import run_native
from explorer.recorder.walk import LiveNode, nodes_inside

MOST_REPEATS = 1024  # In a recording, so that a long run pays for them only at its start.
MOST_ALIKE = 8  # For one place and pass. A loop's graph is not known to be large until it is too late.
_RESHAPES = ("ViewBackward", "UnsafeViewBackward", "ReshapeAliasBackward", "SqueezeBackward", "UnsqueezeBackward")
_NUMBERS = (int, float, np.number)
_PLAIN = (torch.Tensor, *_NUMBERS, str, NoneType, EllipsisType, torch.dtype, torch.device, torch.memory_format)


class InnerValues(Probe):
    def __init__(self, scene: Scene, values: ForwardValues) -> None:
        self._scene = scene
        self._detail = scene.meter.detail
        self._values = values
        self._repeats_left = MOST_REPEATS
        self._repeats_alike: Counter[Hashable] = Counter()
        self._fruitless: set[Hashable] = set()  # Calls that hide no value, or could not be repeated.
        self._random_state: torch.Tensor | None = None

    def drawing(self) -> None:
        self._random_state = torch.get_rng_state() if self._detail.with_values and self._repeats_left else None

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if not self._detail.with_values or not self._repeats_left:
            return
        count = internals.next_sequence_number() - operation.first
        origin = self._scene.origin(nodes[0][1])
        key = origin and origin.place, operation.name, count
        if not 1 < count <= SMALL_GRAPH or not self._is_worth_a_look(key):
            return
        function, args, kwargs = operation.repeatable, operation.args, operation.kwargs
        given = (*args, *kwargs.values())
        if function is None or operation.written or not _is_plain(given):
            return
        if _may_read([*tensors_in(given), *operation.outputs]):
            call = RealCall(
                again=lambda: tensors_in((function(*args, **kwargs),)),
                outputs=operation.outputs,
                nodes=nodes_inside([node for _, node in nodes], operation.first),
                random_state=self._random_state if operation.name in RANDOM_INSIDE else None,
            )
            self._measure(key, call)

    def differentiated(
        self, live: LiveNode, incoming: Gradients, outgoing: Gradients, made: list[internals.Node]
    ) -> None:
        """A node has just run under create_graph, and `made` new ones."""
        if not self._detail.with_values or not self._repeats_left:
            return
        key = live.origin.place, live.op, len(made)
        if not made or not self._is_worth_a_look(key) or _runs_others_code(live):
            return
        saved = [tensor for _, tensor in live.saved_tensors()]
        if _may_read(tensors_in((incoming, outgoing, saved))):
            self._measure(key, RealCall(lambda: run_native(live.node, incoming), outgoing, made))

    def pass_began(self, backward: Backward) -> None:
        self._repeats_alike.clear()

    def _measure(self, key: Hashable, call: RealCall) -> None:
        if not all(map(_is_small, call.nodes)):
            return
        unseen = self._values.unseen_among(call.nodes)
        found = _reshaped(call, unseen) if unseen else {}
        if len(found) < len(unseen):
            self._repeats_left -= 1
            self._repeats_alike[key] += 1
            found |= results_inside(call, [node for node in unseen if node not in found])
        for node, results in found.items():
            self._values.note_all(results, node)
        if not found:
            self._fruitless.add(key)

    def _is_worth_a_look(self, key: Hashable) -> bool:
        return key not in self._fruitless and self._repeats_alike[key] < MOST_ALIKE


def _reshaped(call: RealCall, unseen: list[internals.Node]) -> dict[internals.Node, list[torch.Tensor]]:
    """What went into a reshape has the values that came out. That spares most matrix products a repeat."""
    saved = internals.results_saved_by(call.nodes).values()
    found = {}
    for tensor in (*tensors_in(call.outputs), *saved):
        node: internals.Node = tensor.grad_fn
        while node in call.nodes and internals.op_name(node).startswith(_RESHAPES):
            node = node.next_functions[0][0]
            if node in unseen and internals.has_one_result(node):
                found[node] = [tensor.detach().reshape(internals.gradient_shape(node, 0))]
    return found


def _is_plain(argument: object) -> bool:
    """Using any other object may run the program's code."""
    if isinstance(argument, slice):
        return _is_plain((argument.start, argument.stop, argument.step))
    if type(argument) in (tuple, list, torch.Size):
        return all(map(_is_plain, argument))  # type: ignore[call-overload]
    return isinstance(argument, _PLAIN)


def _runs_others_code(live: LiveNode) -> bool:
    if internals.is_foreign(live.node.__class__):
        return True
    if live.op == "CopySlices":  # It hides the node of a write to a view, which may be of any kind.
        return True
    return internals.unpacks_by_hook(live.node, live.origin.may_unpack)


def _may_read(tensors: list[torch.Tensor]) -> bool:
    """On a device, checking the repeat against the real call would wait for it."""
    return all(internals.is_ordinary(tensor) and tensor.is_cpu and tensor.numel() <= SMALL for tensor in tensors)


def _is_small(node: internals.Node) -> bool:
    return all(shape is not None and math.prod(shape) <= SMALL for shape in internals.result_shapes(node))
