"""Tells the probes what the program does, and files what they find of each pass."""

import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from msgspec.structs import replace

from explorer.recorder import internals
from explorer.recorder.backward import Backward, EngineCall
from explorer.recorder.change_queue import LeafChange
from explorer.recorder.freeing import ease_freeing
from explorer.recorder.graphs import graph_of
from explorer.recorder.operations import ALIASES, ESCAPES, WITH_INDICES, Function, tensors_in
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.bad_leaves import BadLeaves
from explorer.recorder.probes.batch_statistics import BatchStatistics
from explorer.recorder.probes.broadcasts import Broadcasts
from explorer.recorder.probes.changes import Changes
from explorer.recorder.probes.compiled_code import CompiledCode
from explorer.recorder.probes.constants import Constants
from explorer.recorder.probes.custom_backwards import CustomBackwards
from explorer.recorder.probes.cuts import Cuts
from explorer.recorder.probes.divergences import Divergences
from explorer.recorder.probes.edges import Edges
from explorer.recorder.probes.freezes import Freezes
from explorer.recorder.probes.grad_switch import GradSwitch
from explorer.recorder.probes.higher_order import HigherOrder
from explorer.recorder.probes.inner_values import InnerValues
from explorer.recorder.probes.last_forward import LastForward
from explorer.recorder.probes.leaf_gradients import LeafGradients
from explorer.recorder.probes.lifetime import Lifetime
from explorer.recorder.probes.loss_scaling import LossScaling
from explorer.recorder.probes.loss_terms import LossTerms
from explorer.recorder.probes.models import Models
from explorer.recorder.probes.non_finite import NonFiniteValues
from explorer.recorder.probes.non_leaves import NonLeaves
from explorer.recorder.probes.none_reads import NoneReads
from explorer.recorder.probes.optimizers import Optimizers
from explorer.recorder.probes.origins import Origins
from explorer.recorder.probes.python_nodes import PythonNodes
from explorer.recorder.probes.reductions import Reductions
from explorer.recorder.probes.saved import SavedTensors
from explorer.recorder.probes.settings import Settings
from explorer.recorder.probes.steps import Steps
from explorer.recorder.probes.unwrapping import Unwrapping
from explorer.recorder.probes.values import ForwardValues
from explorer.recorder.probes.writes import Writes
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Walk
from explorer.trace import checks
from explorer.trace.model import ABSENT, Graph, Pass
from explorer.trace.records import fold

_requires_grad = operator.attrgetter("requires_grad")


def all_probes(scene: Scene, watch_this_thread: Callable[[], object]) -> list[Probe]:
    lifetime, writes, changes = Lifetime(scene), Writes(scene), Changes(scene)
    values = ForwardValues(scene, writes)
    inner_values = InnerValues(scene, values)
    non_finite = NonFiniteValues(scene, values)
    bad_leaves = BadLeaves(scene, writes)
    scaling, switch = LossScaling(), GradSwitch(scene)
    cuts = Cuts(scene, switch, lifetime.has_run)
    return [
        Origins(scene),
        PythonNodes(scene, watch_this_thread),
        CustomBackwards(scene),
        values,
        inner_values,
        Constants(scene),
        Reductions(scene),
        writes,
        SavedTensors(scene, writes),
        Settings(),
        bad_leaves,
        Edges(scene),
        HigherOrder(scene, values, inner_values),
        LeafGradients(scene),
        scaling,
        LossTerms(scene, scaling),
        Models(scene),
        non_finite,
        LastForward(scene, non_finite, bad_leaves),
        Broadcasts(scene),
        BatchStatistics(scene, cuts),
        Divergences(),
        Optimizers(scene),
        Steps(scene),
        CompiledCode(scene, changes),
        Freezes(scene),
        Unwrapping(scene),
        NoneReads(scene),
        changes,
        NonLeaves(scene),
        lifetime,
        switch,
        cuts,
    ]


class Dispatcher:
    """All its methods run under the scene's guard."""

    def __init__(self, scene: Scene, probes: list[Probe]) -> None:
        self._scene = scene
        self._listeners: dict[str, list[Callable[..., Any]]] = {
            name: [getattr(probe, name) for probe in probes if getattr(type(probe), name) is not default]
            for name, default in vars(Probe).items()
            if not name.startswith("_")
        }
        self._backward: Backward | None = None
        self._changes_before: list[list[LeafChange]] = []

    def tell(self, event: str, *args: Any) -> None:
        for listener in self._listeners[event]:
            try:
                listener(*args)
            except Exception as error:  # One probe's fault must not silence the others.
                self._scene.fault(error)

    def operation(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
        first: int,
        caller: FrameType,
    ) -> None:
        """A torch function has run. `first` was the next sequence number before it."""
        scene = self._scene
        scene.meter.just_clipped.clear()
        inside_derivative = scene.python_nodes and scene.python_node and not torch.is_grad_enabled()
        if inside_derivative and function.name != "set requires_grad":  # A checkpoint makes its inputs like that.
            return None  # A hand-written derivative, or FSDP's own handling of gradients.
        if function.attribute:
            return self._attribute(function.name, args[0], args[1] if len(args) > 1 else result)
        inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
        if function.inputs is not None:
            del inputs[function.inputs :]
        outputs = [result] if isinstance(result, torch.Tensor) else tensors_in((result,))
        written: list[torch.Tensor] = []
        if function.writes or (kwargs and kwargs.get("inplace")):
            outputs = written = tensors_in(args[:1]) or inputs[:1]
        elif kwargs and "out" in kwargs:
            written = tensors_in((kwargs["out"],))
        if not outputs and function.name not in ESCAPES:
            return None

        sources = []
        for tensor in inputs:  # For so few, a loop is faster than a filter or a comprehension.
            if tensor.requires_grad:
                sources.append(tensor)
        operation = Operation(
            function.name, args, kwargs, result, inputs, sources, outputs, written, first, caller, function.repeatable
        )
        if written:
            self.tell("wrote", operation)
        if len(outputs) == 1:
            in_graph = outputs[0].requires_grad
        else:
            in_graph = any(map(_requires_grad, outputs))
            if in_graph and function.name in WITH_INDICES:
                self.tell("made_indices", operation)
        if in_graph and internals.next_sequence_number() > first and (nodes := self._new_nodes(operation)) is not None:
            return self._tell_of_nodes(operation, nodes) if nodes else None
        for listener in self._listeners["made_constants"]:  # Not by `tell`: this runs for every call of a rollout.
            try:
                listener(operation)
            except Exception as error:
                scene.fault(error)
        if function.name in ALIASES:
            self.tell("made_alias", operation)
        if written:
            if not self._backward and scene.changes.full:
                scene.settle()
        elif in_graph:
            for tensor in outputs:
                if tensor.requires_grad and internals.base_of(tensor) is None and tensor.is_leaf:
                    self.tell("made_leaf", tensor, [])
        return None

    def begin_pass(self, call: EngineCall) -> None:
        self._scene.meter.just_clipped.clear()
        self._changes_before = self._scene.changes.take()
        self._backward = Backward(call, Walk(self._scene.origin_key, self._scene.compiled_origin))
        self.tell("pass_began", self._backward)
        nodes = self._backward.walk.extend(call.outputs, self._scene.python_node)
        self._scene.meter.detail.graph_found(len(nodes))
        self.tell("nodes_found", self._backward, nodes)

    def follow(self, outputs: tuple[Any, ...]) -> None:
        """Take in a pass that is nested in the one that is running."""
        if backward := self._backward:
            backward.nested = True
            self.tell("nodes_found", backward, backward.walk.extend(outputs, self._scene.python_node))

    def end_pass(self) -> None:
        scene, backward = self._scene, self._backward
        self._backward = None
        if backward is None:
            return
        for handle in backward.handles:
            handle.remove()
        graph = graph_of(backward.walk, scene.leaves, backward.node_facts)
        self.tell("pass_ended", backward)
        scene.meter.fetch()
        scene.leaves.file_values()
        scene.changes.file(self._changes_before)
        self._file(replace(graph, **backward.graph_facts), self._record_of(backward))
        scene.changes.file()  # From hooks, as when an optimizer steps inside backward.
        self.tell("pass_filed", backward)
        backward.walk.release()

    def _file(self, graph: Graph, event: Pass) -> None:
        if self._scene.faulted:  # Its facts may then disagree with each other, and no reader would open the file.
            so_far = fold(self._scene.log.rows)
            checks.check_graph(so_far, graph)
            checks.check_pass(so_far, graph, event)
        self._scene.retention.add_pass(graph, event)

    def _record_of(self, backward: Backward) -> Pass:
        call, facts = backward.call, backward.facts
        facts |= {"loss": None, "firings": (), "leaves": ()}
        for listener in self._listeners["pass_facts"]:
            try:
                facts |= listener(backward)
            except Exception as error:
                self._scene.fault(error)
        if internals.inside_transform():
            self._scene.log.notice("Inside torch.func, gradients carry vmap's batch dimension and are not diagnosed.")
        return Pass(
            number=call.number,
            kind=call.kind,
            place=call.place,
            graph=ABSENT,
            create_graph=call.create_graph,
            tensors=tuple([reading.summary for reading in backward.readings]),
            failure=call.failure,
            transformed=internals.inside_transform(),
            **facts,
        )

    def _tell_of_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        """Not by `tell`: a call with a fixed number of arguments is faster, and most of the probes listen."""
        for listener in self._listeners["made_nodes"]:
            try:
                listener(operation, nodes)
            except Exception as error:
                self._scene.fault(error)

    def _attribute(self, name: str, tensor: torch.Tensor, value: Any) -> None:
        if name == "grad":
            self.tell("grad_read", tensor, value)
        elif not internals.is_leaf(tensor):
            return
        elif name == "set grad":
            self.tell("grads_assigned", [tensor])
        elif name == "set data":
            self.tell("data_assigned", tensor, value)
        elif tensor.requires_grad:
            self.tell("made_leaf", tensor, [])
        else:
            self.tell("froze", tensor)

    def _new_nodes(self, operation: Operation) -> NewNodes | None:
        """None if no result of it is in the graph."""
        in_graph, new = False, []
        for tensor in operation.outputs:
            node = internals.node_of(tensor)
            if node is None:
                continue
            in_graph = True
            if self._scene.origin_key not in node.metadata and internals.sequence_number(node) >= operation.first:
                new.append((tensor, node))
                ease_freeing(node)
        return new if in_graph else None
