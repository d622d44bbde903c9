"""Cuts a long layout into strips that stand side by side, like the columns of a newspaper."""

import bisect
import itertools
import math

from explorer.draw.graph import curves
from explorer.draw.graph.fitting import Room
from explorer.draw.graph.layout import Area, Layout, Point

LANE = 9  # For each link that runs from the foot of one strip to the head of the next.
GUTTER = 12
SWING = 26  # How far a link runs beside the boxes of a strip.
TIGHT_SWING = 10
FRAME_HEAD = 34  # No cut comes between a frame's border and the boxes in it.
FRAME_FOOT = 10
FRAME_SIDE = 8
LINK_COST = 30  # A cut moves this far to spare a link,
FRAME_COST = 50  # and this far to spare a frame.
STRIP_COST = 1.15  # One more strip has to make the picture this much larger.

Link = tuple[int, int]


def best_wrapped(layout: Layout, room: Room, sideways: bool = False) -> Layout:
    """Whole if it fits, and otherwise in as few strips as fit the room well."""
    if room.scale(layout.size) >= 1:
        return layout
    best = layout
    for count in range(2, room.most_strips + 1):
        scale = room.scale(best.size)
        other = _flipped(wrapped(_flipped(layout), count)) if sideways else wrapped(layout, count)
        gain = room.scale(other.size) / scale
        if gain > STRIP_COST or scale < 1 <= scale * gain:
            best = other
    return best


def wrapped(layout: Layout, count: int) -> Layout:
    cuts = _cuts(layout, count)
    if not cuts:
        return layout
    bounds = [0.0, *cuts, layout.size[1]]
    pieces = {link: _pieces(points, cuts) for link, points in layout.curves.items()}
    frames = _frame_pieces(layout, bounds)
    strips = [bisect.bisect(cuts, box.top) for box in layout.boxes]
    # The rightmost link takes the inner lane at the foot and the outer one at the head, so that none cross.
    crossing = [
        sorted(
            (link for link in pieces if {strip, strip + 1} <= pieces[link].keys()),
            key=lambda link: -pieces[link][strip][-1][0],
        )
        for strip in range(len(cuts))
    ]
    head = LANE * max(map(len, crossing))
    shifts: list[Point] = []
    rights = []
    left = 0.0
    for strip, top in enumerate(bounds[:-1]):
        areas = [box for box, at in zip(layout.boxes, strips) if at == strip]
        areas += [piece for _, at, piece in frames if at == strip]
        xs = [x for area in areas for x in (area.left, area.right)]
        passing = {link: split[strip] for link, split in pieces.items() if strip in split}
        for link, points in _drawn_in(passing, min(xs), max(xs)).items():
            pieces[link][strip] = points
            xs += [x for x, _ in curves.traced(points, 3)]
        shifts.append((left - min(xs), head - top))
        rights.append(left + max(xs) - min(xs))
        lanes = len(crossing[strip]) if strip < len(cuts) else 0
        left = rights[-1] + 2 * GUTTER + LANE * (lanes - 1)

    def joined(link: Link) -> list[Point]:
        points: list[Point] = []
        for strip, piece in pieces[link].items():
            moved = [(x + shifts[strip][0], y + shifts[strip][1]) for x, y in piece]
            if points:
                lane = crossing[strip - 1].index(link)
                foot = points[-1][1] + LANE * (lane + 1)
                gutter = rights[strip - 1] + GUTTER + LANE * lane
                top = head - LANE * (len(crossing[strip - 1]) - lane)
                corners = [(points[-1][0], foot), (gutter, foot), (gutter, top), (moved[0][0], top)]
                moved = [*curves.rounded([points[-1], *corners, moved[0]])[1:-1], *moved]
            points += moved
        return points

    feet = [LANE * len(links) for links in crossing] + [0]
    height = head + max(bottom - top + foot for (top, bottom), foot in zip(itertools.pairwise(bounds), feet))
    return Layout(
        size=(rights[-1], height),
        boxes=[_moved(box, shifts[strip]) for box, strip in zip(layout.boxes, strips)],
        curves={link: joined(link) for link in pieces},
        frames=[(index, _moved(piece, shifts[strip])) for index, strip, piece in frames],
    )


def narrowed(layout: Layout) -> Layout:
    """With the links that pass beside all its boxes drawn close to them."""
    left = min(box.left for box in layout.boxes)
    right = max(box.right for box in layout.boxes)
    wide = {
        link: curves.halved(points)
        for link, points in layout.curves.items()
        if any(not left <= x <= right for x, _ in points)
    }
    close = _drawn_in(wide, left, right, TIGHT_SWING)
    xs = [left, right, *(x for points in close.values() for x, _ in points)]
    start = min(xs)
    return Layout(
        size=(max(xs) - start, layout.size[1]),
        boxes=[_moved(box, (-start, 0)) for box in layout.boxes],
        curves={link: [(x - start, y) for x, y in points] for link, points in (layout.curves | close).items()},
        frames=[],
    )


def _cuts(layout: Layout, count: int) -> list[float]:
    """Between ranks, at about equal distances, and where they cut through little."""

    def damage(y: float) -> float:
        links = sum(points[0][1] < y < points[-1][1] for points in layout.curves.values() if points)
        return LINK_COST * links + FRAME_COST * sum(area.top < y < area.bottom for _, area in layout.frames)

    gaps = {y: damage(y) for y in _gaps(layout)}
    cuts = [0.0]
    for left in range(count, 1, -1):
        aim = cuts[-1] + (layout.size[1] - cuts[-1]) / left
        if costs := {y: abs(y - aim) + cost for y, cost in gaps.items() if y > cuts[-1]}:
            cuts.append(min(costs, key=costs.__getitem__))
    return cuts[1:]


def _gaps(layout: Layout) -> list[float]:
    spans = [(box.top, box.bottom) for box in layout.boxes]
    for _, frame in layout.frames:
        spans += [(frame.top, frame.top + FRAME_HEAD), (frame.bottom - FRAME_FOOT, frame.bottom)]
    gaps = []
    reached = -math.inf
    for top, bottom in sorted(spans):
        if top > reached > 0:
            gaps.append(reached + (top - reached) / 3)  # The rest is for the arrowhead.
        reached = max(reached, bottom)
    return gaps


def _pieces(points: list[Point], cuts: list[float]) -> dict[int, list[Point]]:
    """A curve's part in each strip that it runs through."""
    if not points:
        return {}
    first, last = bisect.bisect(cuts, points[0][1]), bisect.bisect(cuts, points[-1][1])
    pieces = {}
    for strip in range(first, last):
        pieces[strip], points = curves.split(points, cuts[strip])
    return pieces | {last: points}


def _drawn_in(
    paths: dict[Link, list[Point]], left: float, right: float, swing: float = SWING
) -> dict[Link, list[Point]]:
    """Links that swing wide of the boxes come closer, in the same order."""

    def squeeze(distances: list[float]) -> float:
        outside = [distance for distance in distances if distance > 0]
        return min(1, (swing + LANE * len(outside)) / max(outside, default=1))

    to_left = squeeze([left - min(x for x, _ in points) for points in paths.values()])
    to_right = squeeze([max(x for x, _ in points) - right for points in paths.values()])

    def closer(x: float) -> float:
        return min(max(x, left), right) - max(left - x, 0) * to_left + max(x - right, 0) * to_right

    return {link: [(closer(x), y) for x, y in points] for link, points in paths.items()}


def _frame_pieces(layout: Layout, bounds: list[float]) -> list[tuple[int, int, Area]]:
    """Each with its frame and its strip. All but a frame's first, which has the title, shrink to what they hold."""
    pieces: list[tuple[int, int, Area]] = []
    for index, area in reversed(layout.frames):  # The inner ones first.
        for strip, piece in reversed(_clipped(area, bounds)):
            inner = [*layout.boxes, *(other for _, _, other in pieces)]
            held = [other for other in inner if piece.holds(other.centre)]
            if held and piece.top > area.top:
                left = min(other.left for other in held) - FRAME_SIDE
                piece = piece._replace(left=left, width=max(other.right for other in held) + FRAME_SIDE - left)
            pieces.append((index, strip, piece))
    return pieces[::-1]


def _clipped(area: Area, bounds: list[float]) -> list[tuple[int, Area]]:
    spans = [(max(area.top, top), min(area.bottom, bottom)) for top, bottom in itertools.pairwise(bounds)]
    pieces = [Area(area.left, top, area.width, bottom - top) for top, bottom in spans]
    return [(strip, piece) for strip, piece in enumerate(pieces) if piece.height > 0]


def _moved(area: Area, shift: Point) -> Area:
    return area._replace(left=area.left + shift[0], top=area.top + shift[1])


def _flipped(layout: Layout) -> Layout:
    """With x and y swapped, so that rows can be wrapped as columns."""

    def flip(area: Area) -> Area:
        return Area(area.top, area.left, area.height, area.width)

    return Layout(
        size=layout.size[::-1],
        boxes=[flip(box) for box in layout.boxes],
        curves={link: [(y, x) for x, y in points] for link, points in layout.curves.items()},
        frames=[(index, flip(area)) for index, area in layout.frames],
    )
