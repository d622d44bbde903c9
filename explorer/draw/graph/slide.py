"""Folds a graph and lays it out in one piece, to fit a slide."""

from typing import NamedTuple

from explorer.analysis.folding.groups import Group
from explorer.draw.graph import fitting
from explorer.draw.graph.diagram import Diagram
from explorer.draw.graph.first_view import Folded, first_view, to_depth
from explorer.draw.graph.fitting import OUTSIDE, Frame, Room, Shape
from explorer.draw.graph.framing import Direction, Framing, TooDeep
from explorer.draw.graph.labels import TITLE_PITCH, columns
from explorer.draw.graph.layout import QUICK_LINKS, Layout, Layouts
from explorer.draw.graph.wrapping import best_wrapped

SECONDS = 20
MOST_BOXES = 600
GAPS: dict[Direction, int] = {"down": 28, "right": 30}  # Between ranks.
NUMBERED_GAP = 64  # Between ranks that run to the right, where edges have numbers.
BROAD = 720  # Of a rank.
NARROW = 400  # For a picture that will need several strips.


class Slide(NamedTuple):
    folded: Folded
    frames: list[Group]  # The open groups, as the layout numbers them.
    layout: Layout


def slide(diagrams: list[Diagram], framing: Framing, room: Room) -> Slide:
    """Raises TimeoutError if Graphviz cannot lay it out."""
    layouts = Layouts(SECONDS)
    direction = framing.direction

    def arranged(folded: Folded) -> Layout:
        layout = layouts.of(_shape(folded, direction))
        return best_wrapped(layout, room, direction == "right") if folded.may_wrap else layout

    def scale(folded: Folded) -> float:
        reach = (room.most_strips if folded.may_wrap else 1) * (room.width if direction == "right" else room.height)
        shape = _shape(folded, direction)
        if len(shape.links) > QUICK_LINKS or fitting.length(shape) > reach:
            return 0
        return room.scale(arranged(folded).size)

    folded = first_view(diagrams, scale) if framing.depth is None else to_depth(diagrams[0], framing.depth)
    if folded.count > MOST_BOXES:
        raise TooDeep(f"Depth {framing.depth} has {folded.count:,} boxes, and a picture holds {MOST_BOXES}. Try less.")
    layout = arranged(folded)
    if layouts.ran_out:
        raise TimeoutError
    return Slide(folded, _open_groups(folded), layout)


def _open_groups(folded: Folded) -> list[Group]:
    return [group for group in folded.root.groups() if group in folded.opened]


def _shape(folded: Folded, direction: Direction) -> Shape:
    groups = _open_groups(folded)
    positions = {part: position for position, part in enumerate(folded.parts)}
    parents = {inner: index for index, group in enumerate(groups) for inner in group.inner}
    frames = tuple(
        Frame(
            parent=parents.get(group, OUTSIDE),
            boxes=tuple(positions[part] for part in group.parts if part in positions),
            title_width=TITLE_PITCH * columns(folded.labels.label(group).title),
        )
        for group in groups
    )
    sideways = direction == "right"
    gap = NUMBERED_GAP if sideways and folded.labels.diagram.flow.fired else GAPS[direction]
    breadth = NARROW if sideways or groups else BROAD
    return folded.shape._replace(frames=frames, breadth=breadth, gap=gap, sideways=sideways)
