"""Finds a place for an edge's number in an exported picture: on the edge, and clear of all else."""

import math

from explorer.draw.graph import curves
from explorer.draw.graph.layout import Area, Layout, Point

PITCH = 6.7
HEIGHT = 13
STEPS = 24
BOX_COST = 8  # Covering a box or a number is worse than covering this many points of another edge.
ARROWHEAD = 7


class Spots:
    def __init__(self, layout: Layout) -> None:
        self._paths = {link: curves.traced(points, STEPS) for link, points in layout.curves.items()}
        self._taken = list(layout.boxes)
        self._taken += [area._replace(height=2 * HEIGHT) for _, area in layout.frames]

    def take(self, link: tuple[int, int], text: str) -> Area:
        width = PITCH * len(text) + 4
        path = self._paths[link]
        reach = _around(path, width)
        others = [point for other, points in self._paths.items() if other != link for point in points]
        near = [point for point in others if reach.holds(point)]
        taken = [area for area in self._taken if reach.overlaps(area)]

        def spot_at(point: Point) -> Area:
            return Area(point[0] - width / 2, point[1] - HEIGHT / 2, width, HEIGHT)

        def cost(point: Point) -> float:
            spot = spot_at(point)
            boxes = sum(spot.overlaps(area) for area in taken)
            edges = sum(spot.holds(at, margin=3) for at in near)
            hides_head = spot.holds(path[-1], margin=ARROWHEAD)
            off_centre = math.dist(point, path[len(path) // 2]) / 1000
            return BOX_COST * boxes + edges + hides_head + off_centre

        best = spot_at(min(path, key=cost))
        self._taken.append(best)
        return best


def _around(points: list[Point], margin: float) -> Area:
    xs, ys = zip(*points)
    return Area(min(xs) - margin, min(ys) - margin, max(xs) - min(xs) + 2 * margin, max(ys) - min(ys) + 2 * margin)
