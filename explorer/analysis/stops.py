"""Every place where gradient was stopped on its way from a loss. These are facts: most stops are meant."""

from dataclasses import dataclass

from explorer.analysis.rules.cuts import GRADIENT_CUTS
from explorer.analysis.run import Run
from explorer.trace.model import ABSENT


@dataclass(frozen=True)
class Stop:
    how: str  # "detach", "no_grad", "item", "argmax", "frozen" and so on.
    place: int
    leaves: tuple[str, ...]  # The names of those behind it.
    module: str = ""  # The one that is frozen.
    cut: int = ABSENT


def stops(run: Run) -> list[Stop]:
    """A value that left the graph and never came back into a loss, as for logging, stopped nothing."""
    trace = run.trace
    joined = {cut for graph in trace.graphs for node in graph.nodes for cut in node.cuts}
    joined.update(cut for event in trace.passes for cut in event.root_cuts)
    found: dict[tuple[str, int, int], Stop] = {}
    for index in sorted(joined):
        cut = trace.cuts[index]
        if cut.how in GRADIENT_CUTS:
            continue
        how = cut.how.removesuffix("()").removeprefix(".")
        place = trace.places[cut.place]
        key = how, place.source, place.line
        names = [*found[key].leaves] if key in found else []
        names += [trace.leaves[leaf].name for leaf in cut.leaves]
        found[key] = Stop(how, cut.place, tuple(dict.fromkeys(names)), cut=index)
    frozen = [Stop("frozen", module.place, module.parameters, module.name) for module in trace.frozen]
    return [*found.values(), *frozen]
