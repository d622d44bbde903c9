"""Why a .grad that the script read was None."""

from collections import defaultdict
from collections.abc import Iterator

from explorer.analysis import words
from explorer.analysis.flow import additions
from explorer.analysis.rule import Rule
from explorer.analysis.rules.cuts import cut_off
from explorer.analysis.rules.grad_inputs import none_returned
from explorer.analysis.run import Finding, Run
from explorer.trace.model import ABSENT, Change, NoneRead, Pass

_READ_EARLIER = "Read it before zero_grad()."


def none_grad(run: Run) -> Iterator[Finding]:
    explained = cut_off(run)
    by_line: dict[int, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    first_places: dict[str, int] = {}  # One line can read several.
    for read in run.trace.none_reads:
        if read.leaf not in explained and (reason := _reason(run, read)):
            place = first_places.setdefault(run.trace.where(read.place), read.place)
            by_line[place][reason].append(read.name or "a tensor")
    for place, reasons in by_line.items():
        sentences = [
            f"The .grad of {words.listing(dict.fromkeys(names))} is None: {why}." for (why, _), names in reasons.items()
        ]
        fixes = dict.fromkeys(fix for _, fix in reasons)
        yield run.finding("none-grad", "note", place, " ".join(sentences), " ".join(fixes))


def _reason(run: Run, read: NoneRead) -> tuple[str, str] | None:
    """None where the line only guards against a .grad that is not there yet, or not any more."""
    if not read.requires_grad and read.parameter:
        return "that is frozen, with requires_grad=False", "Call requires_grad_() on it if it should train."
    if not read.requires_grad:
        return "it does not require grad", "Make it with requires_grad=True, before it is used."
    earlier = [event for event in run.trace.passes if event.number <= read.passes]
    reached = [event for event in earlier if read.leaf in additions(event)]
    if not reached and _reached_unseen(run, read):
        return None if read.guard else ("no backward() has filled it since it was cleared", _READ_EARLIER)
    if read.leaf == ABSENT or not earlier:
        return None if read.guard else ("no pass had been recorded yet", "Read it after backward().")
    if read.guard and read.leaf in run.handed_gradients:
        return None
    if not reached:
        return "no loss had been computed from it", "Use it in the forward pass, before the backward()."
    if all(event.kind == "grad" for event in reached):
        return "autograd.grad returns gradients, and never writes .grad", "Use what it returns."
    return None if read.guard else (_cleared(run, read, reached[-1]), _READ_EARLIER)


def _reached_unseen(run: Run, read: NoneRead) -> bool:
    """By a pass of which only the norms were kept."""
    return any(read.leaf in span.norms for span in run.trace.history if span.first + span.passes <= read.passes + 1)


def _cleared(run: Run, read: NoneRead, last: Pass) -> str:
    events = run.trace.events
    start = next(position for position, event in enumerate(events) if event is last)
    for event in events[start:]:
        if isinstance(event, Change) and event.kind == "clear" and any(leaf == read.leaf for leaf, _ in event.grads):
            return f"it was cleared at {run.trace.where(event.place)}, after pass {last.number:,}"
    return f"it was cleared some time after pass {last.number:,}"


NONE_GRAD = Rule("none-grad", "a .grad that is None", (none_grad, none_returned))
