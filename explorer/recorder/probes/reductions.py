"""The loss, and the reductions that it reaches through single numbers alone."""

from typing import Any

from explorer.recorder import internals
from explorer.recorder.backward import Backward, LiveFiring
from explorer.recorder.probe import Probe
from explorer.recorder.readings import Reading
from explorer.recorder.scene import Scene
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import ABSENT, Term

MOST_TERMS = 64
_MEAN, _SUM = 1, 2  # A loss's saved `reduction`.


class Reductions(Probe):
    def __init__(self, scene: Scene) -> None:
        self._meter = scene.meter
        self._loss: Reading | None = None
        self._counts: dict[LiveNode, Reading] = {}  # Of the items that a loss did not ignore.

    def pass_began(self, backward: Backward) -> None:
        loss = backward.call.loss()
        self._loss = None if loss is None else self._meter.leaf(loss)

    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        for live in nodes.like(_counts_items):
            count = dict(live.saved_tensors()).get("total_weight")
            if count is not None:
                self._counts[live] = self._meter.leaf(count)

    def pass_facts(self, backward: Backward) -> dict[str, Any]:
        counts, self._counts = self._counts, {}
        terms, scalar = [], set(backward.walk.roots)
        for firing in backward.firings:
            live = firing.live
            if live not in scalar or not firing.incoming or firing.incoming[0] == ABSENT:
                continue
            if backward.readings[firing.incoming[0]].summary.size != 1:
                continue
            reduction = _reduction(live)
            if reduction is None:
                scalar.update(child for child in live.children if child)
            elif term := _term(backward, firing, reduction == _MEAN, counts.get(live)):
                terms.append(term)
        terms.sort(key=lambda term: term.node)
        empty = [live.index for live, count in counts.items() if count.number() == 0 and _reduction(live)]
        loss = self._loss.number() if self._loss else None
        return {"terms": tuple(terms[:MOST_TERMS]), "empty_losses": tuple(empty), "loss": loss}


@internals.cached_by_kind
def _counts_items(kind: type) -> bool:
    return internals.kind_saves(kind, "total_weight")


def _reduction(live: LiveNode) -> int | None:
    if live.op.startswith(("MeanBackward", "SumBackward")):
        return _MEAN if live.op.startswith("Mean") else _SUM
    reduction = internals.saved_setting(live.node, "reduction")
    return reduction if reduction in (_MEAN, _SUM) else None


def _term(backward: Backward, firing: LiveFiring, mean: bool, counted: Reading | None) -> Term | None:
    sent = next((backward.readings[position].summary for position in firing.outgoing if position != ABSENT), None)
    arrived = backward.readings[firing.incoming[0]].number()
    if sent is None or arrived is None:
        return None
    count = counted.number() if counted else None
    items = sent.size if count is None else count
    if not items:
        return None
    return Term(
        node=firing.live.index,
        mean=mean,
        items=items,
        weight=arrived / items if mean else arrived,
        rows=sent.shape[0] if sent.shape else 1,
    )
