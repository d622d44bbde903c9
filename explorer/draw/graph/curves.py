"""Paths of cubic Bézier curves: a start, and then three points for each curve."""

import itertools
import math

from explorer.draw.graph.layout import Point

CORNER = 8


def between(start: Point, end: Point, share: float) -> Point:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def towards(start: Point, end: Point, distance: float) -> Point:
    return between(start, end, distance / (math.dist(start, end) or 1))


def traced(points: list[Point], steps: int) -> list[Point]:
    """So many points on each curve, and the end."""
    starts = range(0, len(points) - 1, 3)
    return [_halves(points[at : at + 4], step / steps)[1][0] for at in starts for step in range(steps)] + points[-1:]


def split(points: list[Point], y: float) -> tuple[list[Point], list[Point]]:
    """The parts of a falling path above and below a height."""
    at = next(at for at in range(0, len(points) - 1, 3) if points[at + 3][1] >= y)
    low, high = 0.0, 1.0
    for _ in range(12):
        middle = (low + high) / 2
        above, below = _halves(points[at : at + 4], middle)
        low, high = (middle, high) if below[0][1] < y else (low, middle)
    return points[:at] + above, below + points[at + 4 :]


def halved(points: list[Point]) -> list[Point]:
    """The same path in twice as many curves, which keep closer to their control points."""
    halves = (half for at in range(0, len(points) - 1, 3) for half in _halves(points[at : at + 4], 0.5))
    return points[:1] + [point for half in halves for point in half[1:]]


def rounded(corners: list[Point]) -> list[Point]:
    """Straight lines from one to the next, with rounded corners."""
    points = corners[:1]
    for before, corner, after in zip(corners, corners[1:], corners[2:]):
        radius = min(CORNER, math.dist(points[-1], corner), math.dist(corner, after))
        points += _line(points[-1], towards(corner, before, radius))
        points += [corner, corner, towards(corner, after, radius)]
    return points + _line(points[-1], corners[-1])


def _line(start: Point, end: Point) -> list[Point]:
    return [between(start, end, 1 / 3), between(start, end, 2 / 3), end]


def _halves(curve: list[Point], share: float) -> tuple[list[Point], list[Point]]:
    """De Casteljau's construction."""
    levels = [curve]
    while len(levels[-1]) > 1:
        levels.append([between(start, end, share) for start, end in itertools.pairwise(levels[-1])])
    return [level[0] for level in levels], [level[-1] for level in reversed(levels)]
