"""Accumulation that does not add up to the full batch."""

from collections.abc import Iterator

from explorer.analysis.run import Finding, Run
from explorer.analysis.verdicts import verdicts


def accumulation_mismatch(run: Run) -> Iterator[Finding]:
    seen = set()
    for verdict in verdicts(run):
        for cause in verdict.causes:
            if cause.name not in seen:
                seen.add(cause.name)
                message = f"{cause.message} {verdict.figures_in_words()}".strip()
                at = (cause.event or verdict.window.passes[-1], cause.nodes)
                yield run.finding("accumulation-mismatch", cause.severity, cause.place, message, cause.fix, *at)
