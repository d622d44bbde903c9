"""What of a run was not seen. Only when that is nothing may a report say that there are no faults."""

from explorer.analysis import words
from explorer.analysis.custom_backwards import unchecked
from explorer.trace.model import Gap, Trace


def unseen(trace: Trace) -> list[str]:
    """Each is a phrase that can follow "Not seen:"."""
    gaps = [event for event in trace.events if isinstance(event, Gap)]
    light = sum(gap.light for gap in gaps)
    left_out = sum(gap.passes for gap in gaps) - light
    found = []
    if trace.broke_off:
        found.append("the rest of the run")
    if light:
        found.append(f"the inside of {words.count(light, 'lightly watched pass')}")
    if light and any(not step.optimizer for step in trace.steps):
        found.append("hand-written steps in lightly watched passes")
    if left_out:
        found.append(f"the inside of {words.count(left_out, 'pass')} kept as norms")
    found += unchecked(trace)
    if trace.notices:
        found.append("what the notices name")
    return found
