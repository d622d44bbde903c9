"""Findings as the viewer shows them. All that depends on a finding's kind is decided here."""

from collections.abc import Sequence

from explorer.analysis.run import Finding as Found
from explorer.analysis.run import Severity
from explorer.draw.data.schema import Shown
from explorer.trace.model import ABSENT, Pass, Trace

_NON_FINITE = "non-finite"  # It is about one pass's numbers, where any other is about a graph.
_MISMATCH = "accumulation-mismatch"
_SEEN_AT_NODE = (_NON_FINITE, "wrong-backward")
_SEEN_OVER_RUN = ("no-update",)


class Finding(Shown, frozen=True):
    kind: str  # To show, never to act on.
    severity: Severity
    message: str
    fix: str
    place: int
    stop: int
    nodes: tuple[int, ...]  # The culprit first.
    leaves: tuple[int, ...]
    cut: int
    library: str  # The library's own line, where one did it on the user's behalf.
    tab: str  # That explains it.
    inspected: bool  # A node's own numbers show it best.
    over_run: bool  # The Training tab shows it best.
    urgent: bool  # The page opens on the first that is.


def finding_data(trace: Trace, finding: Found, stop_of: dict[int, int], judged: bool) -> Finding:
    """`judged` says that the page has verdicts on accumulation."""
    return Finding(
        kind=finding.kind,
        severity=finding.severity,
        message=finding.message,
        fix=finding.fix,
        place=finding.place,
        stop=stop_of.get(id(finding.event), ABSENT),
        nodes=finding.nodes,
        leaves=finding.leaves,
        cut=finding.cut,
        library=trace.places[finding.place].library,
        tab="full-batch" if finding.kind == _MISMATCH and judged else "gradient",
        inspected=finding.kind in _SEEN_AT_NODE and bool(finding.nodes),
        over_run=finding.kind in _SEEN_OVER_RUN,
        urgent=finding.severity != "note" or finding.kind == _MISMATCH,
    )


def marked_in(event: Pass, findings: Sequence[Found]) -> list[int]:
    """The findings whose nodes are marked while this pass is on show."""

    def applies(finding: Found) -> bool:
        if finding.kind == _NON_FINITE:
            return finding.event is event
        return finding.event is not None and finding.event.graph == event.graph

    return [index for index, finding in enumerate(findings) if applies(finding)]


def tainted_in(trace: Trace, event: Pass, findings: Sequence[Found]) -> tuple[tuple[int, ...], str]:
    """The nodes, and a tag for the first. One that was given a bad constant or weight did not make the NaN."""
    found = next((finding for finding in findings if finding.kind == _NON_FINITE and finding.event is event), None)
    if found is None or not found.nodes:
        return (), ""
    first = found.nodes[0]
    from_constant = any(value.node == first and value.constant != ABSENT for value in event.bad_values)
    from_weight = event.bad_leaves and found.place != trace.graphs[event.graph].nodes[first].place
    return found.nodes, "enters here" if from_constant or from_weight else "born here"
