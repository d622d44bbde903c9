"""Lays out the inside of each group on its own, so that the viewer can open any of them without a server."""

from explorer.analysis.folding.groups import Group, Part
from explorer.draw.graph import fitting
from explorer.draw.graph.aside import set_aside
from explorer.draw.graph.diagram import Diagram
from explorer.draw.graph.first_view import Folded, first_view
from explorer.draw.graph.fitting import OUTSIDE, PANEL, RANK_GAP, Shape, Size
from explorer.draw.graph.layout import QUICK_LINKS, Layout, Layouts
from explorer.draw.graph.wrapping import best_wrapped, narrowed

FRAME_WIDTH = 16  # What a frame adds to the layout in it, as in viewer/geometry.js.
INNER_GAP = 20  # Between the ranks in a frame.
FEW_EXITS = 2  # Below an open group with more ways out, its links need room to sort themselves out.
TALL = PANEL.height / 2  # An open group this tall gains more from a column of its own than from wrapping.
COMFORTABLE = 1.25  # Modules are opened only while the picture stays this much larger than it has to be.


class Panel:
    """A diagram as the viewer first shows it."""

    def __init__(self, diagram: Diagram, layouts: Layouts) -> None:
        self._levels = diagram.levels
        self._layouts = layouts
        self.folded = first_view([diagram], self._scale, COMFORTABLE)

    def layout(self, folded: Folded, group: Group) -> Layout:
        """The groups in it that start open have the room that they need for that."""
        shape = self._shape(folded, group)
        if group in folded.opened:
            return narrowed(self._layouts.of(shape))
        if group is not folded.root or not folded.may_wrap:
            return self._layouts.of(shape)
        opened = _opened_in(folded, group)
        if len(opened) != 1 or shape.boxes[opened[0]][1] < TALL:
            return best_wrapped(self._within_width(shape), PANEL)
        if fitting.length(shape) <= PANEL.height:
            return self._layouts.of(shape)
        return set_aside(shape, opened[0], self._layouts)

    def _within_width(self, shape: Shape) -> Layout:
        """Branches that are too broad side by side, such as a loss's terms, take a rank each if that makes it fit."""
        plain = self._layouts.of(shape)
        if plain.size[0] <= PANEL.width:
            return plain
        staggered = self._layouts.of(shape._replace(staggered=True))
        return staggered if PANEL.scale(staggered.size) >= 1 else plain

    def _shape(self, folded: Folded, group: Group) -> Shape:
        sizes = tuple(self._size(folded, part) for part in group.parts)
        links = self._levels.inside(group)
        if group is not folded.root:
            links |= _margins(links, len(sizes))
        opened = _opened_in(folded, group)
        spaced = tuple(
            position
            for position in opened
            if self._fans_out(group.parts[position], sum(source == position for source, _ in links))
        )
        gap = RANK_GAP if group is folded.root else INNER_GAP
        return Shape(sizes, tuple(sorted(links)), gap=gap, spaced=spaced)

    def _fans_out(self, part: Part, targets: int) -> bool:
        return isinstance(part, Group) and self._levels.exits(part) * targets > FEW_EXITS

    def _size(self, folded: Folded, part: Part) -> Size:
        closed = folded.labels.label(part).size
        if not (isinstance(part, Group) and part in folded.opened):
            return closed
        width, height = self.layout(folded, part).size
        return max(closed[0], width + FRAME_WIDTH), max(closed[1], height)

    def _scale(self, folded: Folded) -> float:
        links = [link for group in (folded.root, *folded.opened) for link in self._levels.inside(group)]
        if sum(OUTSIDE not in link for link in links) > QUICK_LINKS:
            return 0
        shape = self._shape(folded, folded.root)
        strips = PANEL.most_strips if folded.may_wrap else 1
        if any(PANEL.scale(size) < 1 for size in shape.boxes) or fitting.length(shape) > strips * PANEL.height:
            return 0
        return PANEL.scale(self.layout(folded, folded.root).size)


def _opened_in(folded: Folded, group: Group) -> list[int]:
    return [position for position, part in enumerate(group.parts) if part in folded.opened]


def _margins(links: frozenset[tuple[int, int]], boxes: int) -> set[tuple[int, int]]:
    """A frame's title and foot lie among the ports, so a group that lacks them gets some, which are never drawn."""
    spare = ((OUTSIDE, boxes - 1), (0, OUTSIDE))
    return {link for end, link in enumerate(spare) if all(real[end] != OUTSIDE for real in links)}
