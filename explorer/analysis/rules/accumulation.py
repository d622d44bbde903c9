"""Accumulation that does not add up to the full batch."""

from collections.abc import Hashable, Iterator

from explorer.analysis.accumulating.verdicts import verdicts
from explorer.analysis.rule import Rule
from explorer.analysis.run import Finding, Run
from explorer.trace.model import Pass
from explorer.trace.rounds import Round

KIND = "accumulation-mismatch"


def accumulation_mismatch(run: Run) -> Iterator[Finding]:
    seen = {("stale", "warning")}  # The stale-gradient rule reports that.
    for verdict in verdicts(run):
        for cause in verdict.causes:
            if (cause.name, cause.severity) in seen:
                continue
            seen.add((cause.name, cause.severity))
            message = f"{cause.message} {verdict.figures_in_words()}".strip()
            event = cause.event or verdict.window.passes[-1]
            yield run.finding(KIND, cause.severity, cause.place, message, cause.fix, event, cause.nodes)


def _window(event: Pass, marked: Round) -> Hashable:
    return marked.since_step if marked.steps else 0


def _weights(event: Pass, marked: Round) -> Hashable:
    """They matter only where passes add up."""
    if marked.steps and all(gradient.before is None or not gradient.before.norm for gradient in event.leaves):
        return None
    return _window(event, marked), frozenset((f"{term.weight:.1e}", term.items) for term in event.terms if term.mean)


ACCUMULATION_MISMATCH = Rule(
    KIND,
    "accumulation against the full batch",
    (accumulation_mismatch,),
    outline=_window,
    detail=_weights,
    needs_whole_loop=True,
)
