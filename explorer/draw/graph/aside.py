"""Sets one tall box beside the column of all the others, the way a textbook draws a transformer's block."""

from explorer.draw.graph import curves, fitting
from explorer.draw.graph.fitting import Shape
from explorer.draw.graph.layout import Area, Layout, Layouts, Point
from explorer.draw.graph.wrapping import narrowed

COLUMN = 300  # The breadth beyond which the other boxes' leaves move down a rank.
STAND_IN = 20  # The least size of what keeps the box's place in the column.
GUTTER = 10
TURN = 7  # Between a link's level stretch and the box that it passes.
HEAD = 15  # Above the box, for the arrowhead.


def set_aside(shape: Shape, box: int, layouts: Layouts) -> Layout:
    """The links that lead to the box climb to its top, and those from its foot come back to the column."""
    width, height = shape.boxes[box]
    spare = height - fitting.length(_with_stand_in(shape, box, 0))
    column = narrowed(layouts.of(_with_stand_in(shape, box, max(spare, STAND_IN))))
    rank = [other for other in column.boxes if other.top < column.boxes[box].centre[1] < other.bottom]
    above = min(other.top for other in rank) - TURN
    below = max(other.bottom for other in rank) + TURN
    lane = column.size[0] + GUTTER
    tall = Area(lane + GUTTER, HEAD, width, height)
    middle = tall.centre[0]
    foot = tall.bottom + TURN

    def rerouted(link: tuple[int, int], points: list[Point]) -> list[Point]:
        if not points:
            return points
        if link[1] == box:
            kept = curves.split(points, above)[0]
            corners = [kept[-1], (lane, above), (lane, 0), (middle, 0), (middle, tall.top)]
            return [*kept[:-1], *curves.rounded(corners)]
        if link[0] == box:
            kept = curves.split(points, below)[1]
            corners = [(middle, tall.bottom), (middle, foot), (lane, foot), (lane, below), kept[0]]
            return [*curves.rounded(corners), *kept[1:]]
        return points

    return Layout(
        size=(tall.right, max(column.size[1], foot)),
        boxes=[tall if index == box else area for index, area in enumerate(column.boxes)],
        curves={link: rerouted(link, points) for link, points in column.curves.items()},
        frames=[],
    )


def _with_stand_in(shape: Shape, box: int, height: float) -> Shape:
    boxes = tuple((STAND_IN, height) if index == box else size for index, size in enumerate(shape.boxes))
    return shape._replace(boxes=boxes, breadth=COLUMN)
