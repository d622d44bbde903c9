"""Which operations may mix the examples of a batch."""

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.cuts import Cuts
from explorer.recorder.scene import Scene
from explorer.recorder.tags import Tags
from explorer.recorder.walk import Found

# Nodes that combine values along their `dim`. Those that only select along it are left out.
_COMBINING = {
    *("Sum", "Nansum", "Mean", "Prod", "Std", "Var", "StdMean", "VarMean", "Norm", "LinalgVectorNorm", "Logsumexp"),
    *("Max", "Min", "Amax", "Amin", "Median", "Nanmedian", "Mode", "Kthvalue", "Topk", "Sort"),
    *("Cumsum", "Cumprod", "Cummax", "Cummin", "Logcumsumexp", "Softmax", "LogSoftmax"),
}
_SHIFTING = {"RollBackward0", "FlipBackward0"}  # Along their `dims`, to pair each row with another.
_TOTALS = ("mean", "nanmean", "sum", "nansum", "prod", "std", "var", "std_mean", "var_mean", "logsumexp", "batch_norm")
_EXTREMES = ("max", "min", "amax", "amin", "aminmax", "median", "nanmedian")
_ACROSS = ("softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp", "flip", "flipud", "roll")
_WITH_A_SETTING = ("norm", "linalg_norm", "linalg_vector_norm", "quantile", "nanquantile", "roll")  # It precedes `dim`.
_STATISTICS = {*_TOTALS, *_EXTREMES, *_ACROSS, *_WITH_A_SETTING}
MOST_SEARCHED = 16  # Nodes behind a detached tensor. A statistic is used soon after it is taken.
MOST_NUMBERS = 256
EPSILON = 2e-5  # More than is usually added to a divisor.


class _Number(NamedTuple):
    """A statistic that became a float."""

    rows: int
    line: Hashable


class BatchStatistics(Probe):
    def __init__(self, scene: Scene, cuts: Cuts) -> None:
        self._cuts = cuts
        self._scene = scene
        self._key = object()
        self._pooled: Tags[int] = scene.tags()  # For a constant that came from a statistic: the rows it was over.
        self._any_marked = False
        self._batch_norm_key = object()
        self._statistic_key = object()  # On a statistic in the graph, which may yet be detached: its rows.
        self._any_in_graph = False
        self._numbers: dict[float, _Number] = {}  # Since the last pass.

    def made_constants(self, operation: Operation) -> None:
        rows = operation.name in _STATISTICS and self._may_mix(operation) and _rows_pooled(operation)
        if not rows and (self._pooled.by_id or self._numbers):
            rows = self._inherited(operation)
        if not rows and self._any_in_graph and operation.sources:
            rows = self._behind(operation.sources)
        if not rows:
            return
        for tensor in operation.outputs:
            self._pooled.set(tensor, rows)
        if _is_telling(operation.result) and len(self._numbers) < MOST_NUMBERS:
            self._numbers[operation.result] = _Number(rows, self._line())

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        for _, node in nodes if operation.name == "batch_norm" else ():
            node.metadata[self._batch_norm_key] = True
        if operation.name in _STATISTICS and (rows := _rows_pooled(operation)) and _may_hold_examples(operation):
            nodes[0][1].metadata[self._statistic_key] = rows
            self._any_in_graph = True
        if (self._pooled.by_id or self._numbers) and (rows := self._inherited(operation)):
            self._any_marked = True
            for _, node in nodes:
                node.metadata[self._key] = rows

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for live in nodes if self._any_marked else ():
            if self._key in live.metadata:
                backward.node_facts[live]["pooled_rows"] = live.metadata[self._key]
        for live in nodes.like(_combines):
            backward.node_facts[live]["along"] = _dimensions(internals.saved_setting(live.node, "dim"))
        for live in nodes.like(_shifts):
            backward.node_facts[live]["along"] = _dimensions(internals.saved_setting(live.node, "dims"))
        for live in nodes.like(_is_batch_norm):
            if internals.saved_setting(live.node, "training"):
                # Instance norm runs as batch norm over a batch of one, and does not mix examples.
                rows = [len(tensor) for name, tensor in live.saved_tensors() if name == "input" and tensor is not None]
                backward.node_facts[live]["batch_statistics"] = rows != [1] or self._batch_norm_key in live.metadata

    def pass_filed(self, backward: Backward) -> None:
        self._numbers.clear()

    def _may_mix(self, operation: Operation) -> bool:
        """A softmax or a flip may also be of a fixed table, of an image, or of a policy's odds in a rollout."""
        if operation.name not in _ACROSS or not operation.inputs:
            return True
        if not torch.is_grad_enabled() and _dim_given(operation) == -1:
            return self._cuts.is_from_node(operation.inputs[0])
        return self._cuts.is_from_graph(operation.inputs[0])

    def _behind(self, tensors: list[torch.Tensor]) -> int:
        """The rows of a statistic that they were just computed from, or 0."""
        nodes = [internals.node_of(tensor) for tensor in tensors]
        for node in itertools.islice(filter(None, nodes), MOST_SEARCHED):  # Grows as it goes.
            if rows := node.metadata.get(self._statistic_key):
                return int(rows)
            nodes += [child for child, _ in node.next_functions]
        return 0

    def _inherited(self, operation: Operation) -> int:
        found = [self._pooled.get(tensor) for tensor in operation.inputs if not tensor.requires_grad]
        if self._numbers:
            found += map(self._computed_from, filter(_is_telling, (*operation.args, *operation.kwargs.values())))
        return min(filter(None, found), default=0)

    def _computed_from(self, argument: float) -> int:
        """The rows of a statistic that Python may have made this float of, or 0."""
        line = self._line()
        for value, number in self._numbers.items():
            if abs(argument - value) < min(EPSILON, abs(value) / 100) or number.line == line:
                return number.rows
        return 0

    def _line(self) -> Hashable:
        """With the library's own, since all that a trainer does is on one line of the user's."""
        place = self._scene.places.places[self._scene.here()]
        return place.source, place.line, place.library


def _is_telling(value: object) -> bool:
    """A round number, such as a count or an accuracy of 0.5, may equal a constant by chance."""
    return type(value) is float and value != round(value, 4)


def _may_hold_examples(operation: Operation) -> bool:
    """Not a parameter, nor a stack of several views or heads."""
    node = internals.node_of(operation.inputs[0])
    return node is not None and internals.op_name(node) != "StackBackward0"


@internals.cached_by_kind
def _combines(kind: type) -> bool:
    return kind.__name__.partition("Backward")[0] in _COMBINING


@internals.cached_by_kind
def _shifts(kind: type) -> bool:
    return kind.__name__ in _SHIFTING


@internals.cached_by_kind
def _is_batch_norm(kind: type) -> bool:
    return "BatchNorm" in kind.__name__


def _dimensions(saved: Any) -> tuple[int, ...]:
    """No `dim` means all of them, and so the first. A negative one is saved as an unsigned number."""
    dims = (saved,) if isinstance(saved, int) else saved or (0,)
    return tuple(dim - 2**64 if dim >= 2**63 else dim for dim in dims)


def _rows_pooled(operation: Operation) -> int:
    """How many rows an operation outside the graph took a statistic over, or 0."""
    name = operation.name
    if not operation.inputs or not operation.outputs or operation.inputs[0].is_nested:
        return 0
    given = operation.inputs[0].shape
    if not given:
        return 0
    if name == "batch_norm":
        return given[0] if operation.kwargs.get("training") else 0
    if name in _EXTREMES and len(operation.inputs) > 1:
        return 0  # It compares two tensors value by value.
    if name in _EXTREMES + _ACROSS and not operation.inputs[0].is_floating_point():
        return 0  # It finds sizes or offsets, such as the longest sequence's length.
    return given[0] if _is_along_the_rows(_dim_given(operation), len(given)) else 0


def _dim_given(operation: Operation) -> Any:
    if operation.name == "flip" and len(operation.args) > 2:
        return operation.args[1:]
    position = 2 if operation.name in _WITH_A_SETTING else 1
    if len(operation.args) > position:
        return operation.args[position]
    return next((operation.kwargs[name] for name in ("dim", "dims", "axis") if name in operation.kwargs), None)


def _is_along_the_rows(dim: Any, dimensions: int) -> bool:
    """The result's shape cannot tell, for a single row or a square. A bool in the place of `dim` is `unbiased`."""
    dims = dim if isinstance(dim, tuple | list) else (dim,)
    return not dims or any(isinstance(one, bool) or one in (None, 0, -dimensions) for one in dims)
