"""What a layout is made from, and the room that it has to fit."""

import functools
import graphlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

RANK_GAP = 22
BOX_GAP = 14
LONGEST_DROP = 3  # In ranks.
OUTSIDE = -1
MOST_REMEMBERED = 500  # Shapes.

Size = tuple[float, float]


class Frame(NamedTuple):
    """An open group, in a picture that is laid out in one piece."""

    parent: int  # An earlier frame, or OUTSIDE.
    boxes: tuple[int, ...]  # Those directly in it.
    title_width: float


class Shape(NamedTuple):
    """All that a layout depends on. Repeated blocks have the same shape, and so are laid out once."""

    boxes: tuple[Size, ...]
    links: tuple[tuple[int, int], ...]  # Positions in `boxes`, or OUTSIDE.
    frames: tuple[Frame, ...] = ()
    breadth: float = 560  # Of a rank, beyond which leaves move down to the next.
    gap: float = RANK_GAP
    sideways: bool = False
    spaced: tuple[int, ...] = ()  # Boxes with an empty rank below them.
    staggered: bool = False  # Whether any box drops out of a full rank, and not only one that points to nothing.


class Room(NamedTuple):
    """The largest picture that is still readable once it is shrunk to fit."""

    width: float
    height: float
    most_strips: int  # The columns, or rows, into which a long graph may wrap.

    def scale(self, size: Size) -> float:
        """1 or more if it fits."""
        return min(self.width / max(size[0], 1), self.height / max(size[1], 1))


PANEL = Room(600, 776, most_strips=2)  # The app's, in a window of 1280×800, with titles of 9 px.
SLIDE = Room(1248, 702, most_strips=5)  # 13.33×7.5 inches, with titles of 10 pt.


@functools.lru_cache(MOST_REMEMBERED)
def length(shape: Shape) -> float:
    """From the first rank to the last. A layout is no shorter, and this takes no time."""
    thickest: dict[int, float] = defaultdict(float)
    for box, rank in ranks_of(shape).items():
        thickest[rank] = max(thickest[rank], shape.boxes[box][not shape.sideways])
    return sum(thickness + shape.gap for thickness in thickest.values()) - shape.gap


def ranks_of(shape: Shape) -> dict[int, int]:
    """Each box goes just below the lowest that points to it. One that points to nothing drops out of a full rank."""
    above: dict[int, list[int]] = {box: [] for box in range(len(shape.boxes))}
    for source, target in shape.links:
        if OUTSIDE not in (source, target):
            above[target].append(source)
    sources = {source for source, _ in shape.links}
    sinks = [box for box in above if above[box] and box not in sources]
    ranks: dict[int, int] = {}
    members: dict[int, list[int]] = defaultdict(list)

    def highest(box: int) -> int:
        return max((ranks[source] + 1 + (source in shape.spaced) for source in above[box]), default=0)

    def place(box: int, longest_drop: int) -> None:
        top = highest(box)
        options = range(top, top + longest_drop + 1)
        free = (rank for rank in options if _breadth(shape, [*members[rank], box]) <= shape.breadth)
        ranks[box] = next(free, top)
        members[ranks[box]].append(box)

    for box in graphlib.TopologicalSorter(above).static_order():
        if box in sources or not above[box]:
            place(box, LONGEST_DROP if shape.staggered else 0)
    # The lowest go first, so that one long edge takes the place of several.
    sinks.sort(key=highest)
    for box in reversed(sinks):
        place(box, LONGEST_DROP)
    return ranks


def _breadth(shape: Shape, boxes: Iterable[int]) -> float:
    return sum(shape.boxes[box][shape.sideways] + BOX_GAP for box in boxes) - BOX_GAP
