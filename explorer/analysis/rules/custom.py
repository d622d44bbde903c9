"""A hand-written backward that is not the derivative of its forward."""

from collections.abc import Iterator

from explorer.analysis.custom_backwards import judged
from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run

KIND = "wrong-backward"


def wrong_backward(run: Run) -> Iterator[Finding]:
    for one in judged(run):
        if not one.differs:
            continue
        row, wrong = one.row, one.answer == "wrong"
        correction = f"return, for {row.input}, the incoming gradient times the forward's derivative."
        yield run.finding(
            KIND,
            "warning" if wrong else "note",
            row.returns,
            f"{one.why} It was applied at {run.trace.where(row.place)}.",
            f"Make backward {correction}" if wrong else f"Nothing, if that is meant. Otherwise {correction}",
            one.flow.event if one.flow else None,
            one.nodes,
        )


WRONG_BACKWARD = Rule(KIND, "wrong custom backwards (with --check)", (wrong_backward,))
