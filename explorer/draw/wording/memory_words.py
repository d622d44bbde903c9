"""The tables and sentences about memory that the page and the report share."""

from typing import NamedTuple

from explorer.analysis import words
from explorer.analysis.memory import Holdings, ModuleMemory
from explorer.draw.report.leaves import without_indices
from explorer.draw.report.lines import grouped
from explorer.draw.wording.text import cut
from explorer.trace.model import ABSENT

CHECKPOINTS = (
    "A checkpoint keeps its module's inputs, and makes the rest again when the backward pass gets there. "
    "So several small ones lower the peak, where one around everything does not."
)
LONGEST_CODE = 48


class ModuleRow(NamedTuple):
    """Modules that differ only in their indices share a row."""

    first: ModuleMemory
    times: int

    @property
    def name(self) -> str:
        return self.first.name if self.times == 1 else f"{self.times:,} like {self.first.name}"

    @property
    def size(self) -> str:
        return self._each(self.first.size)

    @property
    def frees(self) -> str:
        frees = self.first.checkpoint_frees
        return "not known" if frees is None else self._each(frees) if frees > 0 else "nothing"

    def _each(self, size: int) -> str:
        return words.byte_size(size) + " each" * (self.times > 1)


def module_rows(holdings: Holdings) -> list[ModuleRow]:
    """The largest first. A model that is all of the graph's modules gets no row beside its parts."""
    modules = holdings.by_module()
    if sum(module.outermost for module in modules) == 1:
        modules = [module for module in modules if not module.outermost] or modules
    alike = grouped(modules, lambda module: (without_indices(module.name), module.size, module.checkpoint_frees))
    found = [ModuleRow(same[0], len(same)) for same in alike]
    return sorted(found, key=lambda row: -row.times * row.first.size)


def line_name(holdings: Holdings, place: int) -> str:
    trace = holdings.flow.trace
    code = cut(words.code_at(trace, place), LONGEST_CODE)
    return " · ".join(filter(None, [trace.where(place), code]))


def remarks(holdings: Holdings) -> list[str]:
    """What the total does not say by itself."""
    return list(filter(None, [_devices(holdings), _casts(holdings), _left(holdings), *unseen(holdings)]))


def unseen(holdings: Holdings) -> list[str]:
    nodes, found = holdings.flow.nodes, []
    if unread := holdings.memory.unread:
        found.append(
            f"Not counted: what {words.count(len(unread), 'node')} saved out of sight, as under a checkpoint, "
            "under saved-tensor hooks, in place on a view, or in a sparse or subclassed tensor."
        )
    if any(node.op == "AccumulateGrad" and node.leaf == ABSENT for node in nodes):
        found.append("Not counted: what a checkpoint made again during the pass.")
    return found


def _devices(holdings: Holdings) -> str:
    sizes = holdings.by_device()
    if set(sizes) <= {"cpu"}:
        return ""
    return words.listing(f"{words.byte_size(size)} is on {device}" for device, size in sizes.most_common()) + "."


def _casts(holdings: Holdings) -> str:
    return (
        f"{words.byte_size(holdings.casts)} is half-precision copies of weights that train." if holdings.casts else ""
    )


def _left(holdings: Holdings) -> str:
    if not holdings.left:
        return ""
    if holdings.memory.retained:
        return "This pass keeps its graph (`retain_graph` or `create_graph`), so it frees nothing."
    left = words.byte_size(holdings.left)
    if holdings.flow.event.failure:
        return f"{left} was still held when the pass raised."
    if any(owner not in holdings.flow.fired for owner in holdings.owners):
        return f"{left} outlives the pass: a node that did not run holds it, or the program does."
    return f"{left} outlives the pass: the program holds it too, as it does its inputs and buffers."
