"""A forward that ended in NaN or infinity and never got its pass, as when the program's own check stops it first."""

from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.operations import tensors_in
from explorer.recorder.probe import NewNodes, Operation, Probe
from explorer.recorder.probes.bad_leaves import BadLeaves
from explorer.recorder.probes.non_finite import NonFiniteValues
from explorer.recorder.scene import Scene
from explorer.recorder.suspects import Result, behind, birth_of
from explorer.trace.model import BadForward, ResultUse

MOST_ENDS = 16
_TESTS = ("isnan", "isinf", "isfinite")


class LastForward(Probe):
    def __init__(self, scene: Scene, non_finite: NonFiniteValues, bad_leaves: BadLeaves) -> None:
        self._scene = scene
        self._non_finite = non_finite
        self._bad_leaves = bad_leaves
        self._after_pass = 0
        self._ends: list[Result] = []  # Those that no later operation of the graph has taken.

    def made_nodes(self, operation: Operation, nodes: NewNodes) -> None:
        if not self._non_finite.any_marked:
            return
        found = (self._non_finite.result_of(node) for _, node in nodes)
        results = list(dict.fromkeys(filter(None, found)))
        if self._ends:
            self._drop_ends(results[0].inputs if results else self._non_finite.operands(operation, nodes[0][1]))
        if results:
            self._ends += results
            self._after_pass = self._scene.retention.last_pass

    def made_constants(self, operation: Operation) -> None:
        if self._ends:
            tested = [tensor for tensor in operation.sources if operation.name in _TESTS or _is_figure(tensor)]
            self._note_use(tested, "tested")

    def refused(self, args: tuple[Any, ...]) -> None:
        self._note_use(tensors_in(args), "refused")

    def recording_ended(self) -> None:
        self._drop_ends([])
        self._non_finite.fetch_behind(self._ends)
        latest_first = self._ends[::-1]
        used = [result for result in behind(latest_first, only_bad=True) if result.use != "none"]
        with_nans = [end for end in latest_first if end.counts.nans]
        if end := next(iter(used + with_nans), None):
            self._scene.log.set("bad_forward", self._record(end))

    def _note_use(self, tensors: list[torch.Tensor], use: ResultUse) -> None:
        for node in map(internals.node_of, tensors):
            if result := self._non_finite.result_of(node):
                result.use = use

    def _drop_ends(self, taken: list[Result]) -> None:
        """A pass has followed all that came before it."""
        if self._after_pass != self._scene.retention.last_pass:
            self._ends = []
        self._ends = [end for end in self._ends[-MOST_ENDS:] if end not in taken]

    def _record(self, end: Result) -> BadForward:
        birth = birth_of(end)
        leaves = [self._scene.leaves.tensor_of(known) for known in birth.leaves]
        weights = self._bad_leaves.among([leaf for leaf in leaves if leaf is not None])
        return BadForward(
            place=self._non_finite.maker_of_constant(birth.suspect) or birth.place,
            ended_in_nan=bool(end.counts.nans),
            use=end.use,
            weight=weights[0] if weights else None,
        )


def _is_figure(tensor: torch.Tensor) -> bool:
    """Unlike one element of a larger tensor, it can be tested in any way, also as a float."""
    return tensor.numel() == 1 and internals.base_of(tensor) is None
