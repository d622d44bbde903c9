"""Has Graphviz place bare boxes, and route the links between them."""

import functools
import graphlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from explorer.draw.graph import engine
from explorer.draw.graph.fitting import BOX_GAP, MOST_REMEMBERED, OUTSIDE, RANK_GAP, Shape, Size, ranks_of

SECONDS = 5.0  # For all the layouts of one page.
QUICK_LINKS = 70  # Bare boxes with this few links lay out in milliseconds, far less than a process takes to start.
TRUNK_WEIGHT = 4
COMPRESSION = 0.8  # Edges bend, rather than make a layout broader than this share of its shape's breadth.
POINTS = 72  # To the inch, which is Graphviz's unit.

Point = tuple[float, float]


class Area(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def centre(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2

    def holds(self, point: Point, margin: float = 0) -> bool:
        x, y = point
        return self.left - margin < x < self.right + margin and self.top - margin < y < self.bottom + margin

    def overlaps(self, other: "Area") -> bool:
        return (
            self.left < other.right and other.left < self.right and self.top < other.bottom and other.top < self.bottom
        )


class Layout(NamedTuple):
    size: Size
    boxes: list[Area]
    curves: dict[tuple[int, int], list[Point]]  # Cubic Bézier curves, end to end.
    frames: list[tuple[int, Area]]  # Once wrapped, a frame may come in several pieces.


class Layouts:
    """Lays each shape out once, within one time limit for all."""

    def __init__(self, seconds: float = SECONDS) -> None:
        self._seconds_left = seconds
        self._done: dict[Shape, Layout] = {}
        self.ran_out = False

    def of(self, shape: Shape) -> Layout:
        if shape not in self._done:
            start = time.monotonic()
            try:
                self._done[shape] = self._placed(shape)
            except TimeoutError:
                self.ran_out = True
                self._done[shape] = _column(shape)
            self._seconds_left -= time.monotonic() - start
        return self._done[shape]

    def _placed(self, shape: Shape) -> Layout:
        if len(shape.links) <= QUICK_LINKS and self._seconds_left > 0:
            return _placed_quickly(shape)
        return _read(shape, engine.render(_dot(shape), "json0", self._seconds_left))


@functools.lru_cache(MOST_REMEMBERED)
def _placed_quickly(shape: Shape) -> Layout:
    """Remembered from page to page: a new setting or a live run's next version mostly has the same shapes."""
    return _read(shape, engine.render(_dot(shape), "json0", SECONDS, in_process=True))


def _names(link: tuple[int, int]) -> tuple[str, str]:
    """A link that leaves a group runs to a port on the group's border."""
    source, target = link
    tail = f"in{target}" if source == OUTSIDE else f"b{source}"
    head = f"out{source}" if target == OUTSIDE else f"b{target}"
    return tail, head


def _dot(shape: Shape) -> str:
    """Written by hand: it holds only numbers, and the graphviz package takes as long to write it as dot to place it."""
    broadest = COMPRESSION * shape.breadth / POINTS
    lines = [
        f"ranksep={shape.gap / POINTS:f} nodesep={BOX_GAP / POINTS:f}",
        "rankdir=LR" if shape.sideways else f'ratio=compress size="{broadest:.2f},10000"',
        'node [shape=box fixedsize=true label=""]',
        "edge [arrowhead=none]",
    ]
    for index, (width, height) in enumerate(shape.boxes):
        lines.append(f"b{index} [width={width / POINTS:f} height={height / POINTS:f}]")
    lines += _clusters(shape, OUTSIDE)
    for side, end in (("source", 0), ("sink", 1)):
        if ports := [f"{_names(link)[end]} [width=0.02 height=0.02]" for link in shape.links if link[end] == OUTSIDE]:
            lines += ["{", f"rank={side}", *ports, "}"]
    ranks = ranks_of(shape)
    straight = _trunk(shape.links)
    lines += [f"b{box} [ordering=out]" for box in _bypassing(shape.links)]
    for link in shape.links:
        source, target = link
        tail, head = _names(link)
        drop = 1 if OUTSIDE in link else ranks[target] - ranks[source]
        lines.append(f"{tail} -> {head} [minlen={drop} weight={TRUNK_WEIGHT if link in straight else 1}]")
    return "\n".join(["digraph {", *lines, "}"])


def _clusters(shape: Shape, parent: int) -> Iterator[str]:
    for index, frame in enumerate(shape.frames):
        if frame.parent == parent:
            yield f"subgraph cluster{index} {{"
            room = f'WIDTH="{frame.title_width:.0f}" HEIGHT="8" CELLSPACING="0"'
            yield f"label=<<TABLE {room}><TR><TD></TD></TR></TABLE>>"
            yield from (f"b{box}" for box in frame.boxes)
            yield from _clusters(shape, index)
            yield "}"


def _bypassing(links: Sequence[tuple[int, int]]) -> list[int]:
    """The boxes with a link to the next and one past it. In that order, all such residual links take the same side."""
    targets: dict[int, list[int]] = defaultdict(list)
    for source, target in links:
        targets[source].append(target)
    forks = {box: ends for box, ends in targets.items() if box != OUTSIDE and len(ends) == 2}
    return [box for box, (far, near) in forks.items() if near == box - 1 and (far == OUTSIDE or far in targets)]


def _trunk(links: Sequence[tuple[int, int]]) -> set[tuple[int, int]]:
    """From each box, the link with the longest chain below it. Kept straight, these make a staircase a column."""
    targets: dict[int, list[int]] = defaultdict(list)
    for source, target in links:
        if source != OUTSIDE:
            targets[source].append(target)
    depth: dict[int, int] = {}
    straight = set()
    for box in graphlib.TopologicalSorter(targets).static_order():
        deepest = max((depth[target] for target in targets[box]), default=0)
        depth[box] = deepest + 1
        chosen = [target for target in targets[box] if depth[target] == deepest]
        if len(chosen) == 1:
            straight.add((box, chosen[0]))
    return straight


def _read(shape: Shape, placed: bytes) -> Layout:
    """Graphviz's JSON, in which y runs upwards."""
    graph = json.loads(placed)
    _, _, width, height = map(float, graph["bb"].split(","))
    objects = graph.get("objects", [])
    named = {item["name"]: item for item in objects}

    def point(text: str) -> Point:
        x, y = text.split(",")
        return float(x), height - float(y)

    boxes = []
    for index, size in enumerate(shape.boxes):
        x, y = point(named[f"b{index}"]["pos"])
        boxes.append(Area(x - size[0] / 2, y - size[1] / 2, *size))
    frames = []
    for index in range(len(shape.frames)):
        left, bottom, right, top = map(float, named[f"cluster{index}"]["bb"].split(","))
        frames.append((index, Area(left, height - top, right - left, top - bottom)))
    routes = {
        (objects[e["tail"]]["name"], objects[e["head"]]["name"]): e.get("pos", "") for e in graph.get("edges", [])
    }
    curves = {link: [point(text) for text in routes[_names(link)].split()] for link in shape.links}
    return Layout((width, height), boxes, curves, frames)


def _column(shape: Shape) -> Layout:
    """The coarse layout: boxes one above another, the last made on top, and links as arcs beside them."""
    widest = max((width for width, _ in shape.boxes), default=0)
    middle = widest / 2
    total = sum(height + RANK_GAP for _, height in shape.boxes) + RANK_GAP
    tops: dict[int, float] = {OUTSIDE: total}  # Where a link ends.
    bottoms: dict[int, float] = {OUTSIDE: 0}  # Where it starts.
    for index, (_, height) in enumerate(shape.boxes):
        bottoms[index] = tops[index - 1] - RANK_GAP
        tops[index] = bottoms[index] - height
    curves = {}
    for source, target in shape.links:
        start, end = bottoms[source], tops[target]
        bulge = middle if end - start <= RANK_GAP else widest * 1.4
        curves[source, target] = [(middle, start), (bulge, start + 10), (bulge, end - 10), (middle, end)]
    boxes = [Area(middle - size[0] / 2, tops[index], *size) for index, size in enumerate(shape.boxes)]
    return Layout((widest * 1.2, total), boxes, curves, frames=[])
