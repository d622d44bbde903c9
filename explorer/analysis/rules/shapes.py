"""A loss that compares every example with every other by accident."""

from collections.abc import Iterator

from explorer.analysis.run import Finding, Run
from explorer.trace import ABSENT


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
            yield run.finding(
                "broadcast-loss",
                "note" if found.spelled_out else "warning",
                found.place,
                message,
                fix,
                flow.event,
                (culprit,),
            )
