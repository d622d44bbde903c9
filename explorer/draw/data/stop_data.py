"""The events on the viewer's timeline."""

from collections.abc import Sequence
from typing import Literal

from explorer.analysis.run import Finding
from explorer.analysis.training import Position
from explorer.draw.data import finding_data
from explorer.draw.data.schema import Row, Rows, Shown, rows
from explorer.draw.data.tensor_data import Tensors
from explorer.draw.graph.edge_widths import size_range
from explorer.draw.wording import text
from explorer.trace.model import ABSENT, NOWHERE, Change, ChangeKind, Event, Firing, Gap, Pass, Results, Trace

_MARK_NAMES = {
    "pass forward": "forward",
    "pass": "backward",
    "clear": "cleared",
    "step": "step",
    "collect": "to buffer",
    "all-reduce": "all-reduce",
    "edit": "edit",
    "clip": "clip",
    "unscale": "unscale",
}


class Saved(Row, frozen=True):
    node: int
    name: str
    tensor: int


class PassStop(Shown, frozen=True, tag_field="kind", tag="pass"):
    """Its tensors' ids count from `firstTensor`: read them with `store.tensor`."""

    caption: str
    place: int
    number: int
    no_sync: bool
    raised: bool
    graph: int
    first_tensor: int
    forward_caption: str
    forward: list[int]  # The nodes that its forward pass made, in order.
    firings: Rows[Firing]
    saved: Rows[Saved]
    values: tuple[int, ...]  # Each node's forward value. Empty if none was measured.
    constants: tuple[int, ...]  # The same for each of the graph's constants.
    results: Rows[Results]
    bad_values: list[int]  # Nodes whose forward result was not finite.
    findings: list[int]  # Those that mark its nodes.
    tainted: tuple[int, ...]  # The nodes that a NaN or an infinity went through, in order.
    taint_tag: str
    size_range: tuple[float, float]


class OtherStop(Shown, frozen=True):
    kind: ChangeKind | Literal["gap"]
    caption: str
    place: int
    label: str = ""  # For a gap that holds passes.


Stop = PassStop | OtherStop


def stop_data(trace: Trace, event: Event, at: Position, findings: Sequence[Finding], tensors: Tensors) -> Stop:
    if isinstance(event, Pass):
        return _pass(trace, event, findings, tensors)
    return _gap(trace, event) if isinstance(event, Gap) else _change(trace, event, at)


def event_key(events: Sequence[Event]) -> list[tuple[str, str]]:
    """The class and the name of each mark on the track."""
    passes = [event for event in events if isinstance(event, Pass)]
    kinds = {"pass forward", "pass", *(event.kind for event in events if isinstance(event, Change))}
    key = [(kind, name) for kind, name in _MARK_NAMES.items() if kind in kinds]
    return [*key, ("pass no-sync", "no_sync")] if any(event.no_sync for event in passes) else key


def opening_stop(events: Sequence[Event]) -> int:
    """The last result: a clearing or a step after it would show nothing of the gradient."""
    results = [
        stop
        for stop, event in enumerate(events)
        if isinstance(event, Pass) or (isinstance(event, Change) and event.kind == "collect")
    ]
    return max(results, default=0)


def _forward(trace: Trace, event: Pass) -> list[int]:
    """Leaves were there before, and so was whatever an earlier pass had run or made."""
    nodes = trace.graphs[event.graph].nodes
    earlier = {reentry.node for reentry in event.reentries}
    for index in reversed(range(len(nodes))):
        if index in earlier or nodes[index].order:
            earlier.update((index, *nodes[index].edges))
    return [index for index, node in enumerate(nodes) if node.leaf == ABSENT and index not in earlier]


def _gap(trace: Trace, gap: Gap) -> OtherStop:
    label = f"{gap.passes:,} {text.fate_of(gap)}" if gap.passes else ""
    return OtherStop("gap", text.describe(trace, gap), NOWHERE, label)


def _change(trace: Trace, change: Change, at: Position) -> OtherStop:
    caption = text.describe(trace, change)
    if change.kind == "step":
        caption = f"{text.what_changed(change)} {at.step_number:,} · {trace.where(change.place)}"
    return OtherStop(change.kind, caption, change.place)


def _pass(trace: Trace, event: Pass, findings: Sequence[Finding], tensors: Tensors) -> PassStop:
    first_tensor = len(tensors.rows)
    for summary in event.tensors:
        tensors.add(summary)
    sent = {index for firing in event.firings for index in firing.outgoing if index >= 0}
    tainted, taint_tag = finding_data.tainted_in(trace, event, findings)
    return PassStop(
        caption=text.describe(trace, event),
        place=event.place,
        number=event.number,
        no_sync=event.no_sync,
        raised=bool(event.failure),
        graph=event.graph,
        first_tensor=first_tensor,
        forward_caption=f"Pass {event.number:,}: forward",
        forward=_forward(trace, event),
        firings=rows(event.firings),
        saved=rows([Saved(saved.node, saved.name, saved.tensor) for saved in event.saved]),
        values=event.values,
        constants=event.constants,
        results=rows(event.results),
        bad_values=[value.node for value in event.bad_values],
        findings=finding_data.marked_in(event, findings),
        tainted=tainted,
        taint_tag=taint_tag,
        size_range=size_range([event.tensors[index] for index in sent]),
    )
