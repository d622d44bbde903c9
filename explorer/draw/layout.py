"""Lays out the inside of each group on its own, so that the viewer can open any of them without a server.

A link that leaves a group runs to a port on the group's border. The viewer joins the pieces up.
"""

import time
from typing import Any, NamedTuple

import graphviz

from explorer.draw import engine

SECONDS = 5.0  # For all the layouts of one page.
QUICK_LINKS = 70  # Bare boxes with this few links lay out in milliseconds, far less than a process takes to start.
BOX_HEIGHT, GROUP_HEIGHT = 40, 56
OUTSIDE = -1


class Shape(NamedTuple):
    """All that a layout depends on. Repeated blocks have the same shape, and so are laid out once."""

    boxes: tuple[tuple[int, int], ...]  # Width and height.
    links: tuple[tuple[int, int], ...]  # Positions in `boxes`, or OUTSIDE.


class Layouts:
    def __init__(self, seconds: float = SECONDS) -> None:
        self._deadline = time.monotonic() + seconds
        self._ids: dict[Shape, int] = {}
        self.all: list[dict[str, Any]] = []
        self.ran_out = False

    def add(self, shape: Shape) -> int:
        if shape not in self._ids:
            self._ids[shape] = len(self.all)
            try:
                seconds = self._deadline - time.monotonic()
                plain = engine.render(_dot(shape), "plain", seconds, in_process=len(shape.links) <= QUICK_LINKS)
                self.all.append(_read(shape, plain.decode()))
            except TimeoutError:
                self.ran_out = True
                self.all.append(_column(shape))
        return self._ids[shape]


def _names(link: tuple[int, int]) -> tuple[str, str]:
    source, target = link
    return f"in{target}" if source == OUTSIDE else f"b{source}", f"out{source}" if target == OUTSIDE else f"b{target}"


def _dot(shape: Shape) -> str:
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.36", "nodesep": "0.25"},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowhead": "none"},
    )
    for index, (width, height) in enumerate(shape.boxes):
        dot.node(f"b{index}", width=str(width / 72), height=str(height / 72))
    for rank, end in (("source", 0), ("sink", 1)):
        with dot.subgraph(graph_attr={"rank": rank}) as ports:
            for link in shape.links:
                if link[end] == OUTSIDE:
                    ports.node(_names(link)[end], width="0.02", height="0.02")
    for link in shape.links:
        dot.edge(*_names(link))
    return str(dot.source)


def _read(shape: Shape, plain: str) -> dict[str, Any]:
    rows = [line.split() for line in plain.replace("\\\n", "").splitlines()]
    width, height = (float(number) * 72 for number in rows[0][2:4])

    def point(x: str, y: str) -> list[float]:
        return [round(float(x) * 72, 1), round(height - float(y) * 72, 1)]

    centres = {row[1]: point(row[2], row[3]) for row in rows if row[0] == "node"}
    edges = {(row[1], row[2]): row[4 : 4 + 2 * int(row[3])] for row in rows if row[0] == "edge"}
    curves = {link: edges.get(_names(link), []) for link in shape.links}
    return {
        "size": [round(width, 1), round(height, 1)],
        "boxes": [[*centres[f"b{index}"], *box] for index, box in enumerate(shape.boxes)],
        "curves": {f"{a}>{b}": list(map(point, xy[::2], xy[1::2])) for (a, b), xy in curves.items()},
    }


def _column(shape: Shape) -> dict[str, Any]:
    """The coarse layout: boxes one above another, the last made on top, and links as arcs beside them."""
    widest, pitch = max((width for width, _ in shape.boxes), default=0), GROUP_HEIGHT + 26
    height = pitch * (len(shape.boxes) + 1)
    boxes = [[widest / 2, height - pitch * (index + 1), *box] for index, box in enumerate(shape.boxes)]
    curves = {}
    for a, b in shape.links:
        top = 0 if a == OUTSIDE else boxes[a][1] + boxes[a][3] / 2
        bottom = height if b == OUTSIDE else boxes[b][1] - boxes[b][3] / 2
        bulge = widest / 2 if bottom - top < pitch else widest * 1.4
        curves[f"{a}>{b}"] = [[widest / 2, top], [bulge, top + 10], [bulge, bottom - 10], [widest / 2, bottom]]
    return {"size": [widest * 1.2, height], "boxes": boxes, "curves": curves}
