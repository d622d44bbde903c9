"""A loss that compares every example with every other by accident."""

from collections.abc import Hashable, Iterator

from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run, Severity
from explorer.trace.model import ABSENT, Pass
from explorer.trace.rounds import Round


def broadcast_loss(run: Run) -> Iterator[Finding]:
    for flow in run.distinct:
        for index, node in enumerate(flow.nodes):
            if node.broadcast == ABSENT:
                continue
            found = run.trace.broadcasts[node.broadcast]
            message = (
                f"Shapes {found.left} and {found.right} broadcast to {found.result} here, and the loss at "
                f"{run.trace.where(node.place)} reduces all of that: every example is paired with every other."
            )
            fix = "Give both the same shape, with squeeze(-1) on one or unsqueeze(-1) on the other."
            culprit = next((i for i, other in enumerate(flow.nodes) if other.place == found.place), index)
            severity: Severity = "note" if found.spelled_out else "warning"
            yield run.finding("broadcast-loss", severity, found.place, message, fix, flow.event, (culprit,))


def _broadcasts(event: Pass, marked: Round) -> Hashable:
    return frozenset([node.broadcast for node in marked.graph.nodes])


BROADCAST_LOSS = Rule("broadcast-loss", "broadcast losses", (broadcast_loss,), outline=_broadcasts)
