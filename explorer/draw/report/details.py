"""What follows the answer: the sections on one process."""

from collections.abc import Iterator

from explorer.analysis import words
from explorer.analysis.run import Run
from explorer.analysis.stops import Stop, stops
from explorer.draw.report import course, custom
from explorer.draw.report.leaves import leaves, without_indices
from explorer.draw.report.lines import Line, Toned, grouped, section, shortened
from explorer.draw.report.memory import memory
from explorer.draw.report.terms import loss_terms
from explorer.draw.wording import text
from explorer.trace.model import ABSENT, NOWHERE, Trace


def title(run: Run) -> Line:
    trace = run.trace
    name = trace.title if trace.rank is None else f"{trace.title}, rank {trace.rank}"
    parts = [words.count(trace.pass_count, "pass")]
    if run.step_count:
        parts.append(run.all_steps("step"))
    parts.append(words.count(len(trace.leaves), "leaf"))
    if trace.ending == "stopped":
        parts.append("then stopped")
    return Toned(f"{name}: {', '.join(parts)}", "heading")


def details(run: Run, with_tree: bool, everything: bool) -> list[list[Line]]:
    """In paragraphs, of which some may be empty."""
    happened = course.every_event(run) if everything else course.passes(run) + course.clips(run)
    happened += course.steps(run, everything)
    happened += course.accumulation(run, everything)
    happened += _stops(run, everything)
    happened += custom.backwards(run, everything)
    happened += memory(run, everything)
    return [happened, loss_terms(run, everything), leaves(run.trace, everything), *(_trees(run) if with_tree else ())]


def _stops(run: Run, everything: bool) -> list[Line]:
    trace, found = run.trace, stops(run)
    heading = "Where gradient was stopped"
    if everything:
        return section(heading, [_every_name(trace, stop) for stop in found])
    groups = grouped(found, lambda stop: (stop.how, _where(trace, stop)))
    return section(heading, shortened([(_some_names(trace, group), len(group)) for group in groups], "stop"))


def _where(trace: Trace, stop: Stop) -> str:
    """Where a module was frozen may not have been seen."""
    if stop.place == ABSENT or (stop.module and stop.place == NOWHERE):
        return stop.how
    return f"{stop.how} · {trace.where(stop.place)}"


def _every_name(trace: Trace, stop: Stop) -> str:
    return " · ".join(filter(None, [_where(trace, stop), stop.module, ", ".join(stop.leaves)]))


def _some_names(trace: Trace, group: list[Stop]) -> str:
    names = [stop.module for stop in group if stop.module]
    behind = list(dict.fromkeys(name for stop in group for name in stop.leaves))
    alike = grouped(names or behind, without_indices)
    listed = words.listing((same[0] if len(same) == 1 else f"{len(same):,} like {same[0]}" for same in alike), 2)
    if names or len(alike) > 3:
        listed += f" ({words.count(len(behind), 'parameter' if names else 'leaf')})"
    return " · ".join(filter(None, [_where(trace, group[0]), listed]))


def _trees(run: Run) -> Iterator[list[Line]]:
    for sharing in grouped(run.trace.passes, lambda event: event.graph):
        heading = f"Graph of pass {sharing[-1].number:,}"
        if len(sharing) > 1:
            heading += ", the last with this graph"
        yield section(heading, list(text.tree_lines(run.flow(sharing[-1]))))
