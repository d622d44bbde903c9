"""The page's layouts. Groups of the same shape share one."""

from explorer.draw.data.schema import Shown
from explorer.draw.graph import layout


class Layout(Shown, frozen=True):
    size: tuple[float, float]
    boxes: list[list[float]]  # Centre, width and height.
    curves: dict[str, list[tuple[float, float]]]


class SentLayouts(layout.Layouts):
    """Of all that are tried, it lists those that the page uses."""

    def __init__(self, seconds: float = layout.SECONDS) -> None:
        super().__init__(seconds)
        self.all: list[Layout] = []
        self._ids: dict[int, tuple[int, layout.Layout]] = {}  # It holds each, so that no other gets its id().

    def id_of(self, used: layout.Layout) -> int:
        if id(used) not in self._ids:
            self._ids[id(used)] = len(self.all), used
            self.all.append(_sent(used))
        return self._ids[id(used)][0]


def _sent(used: layout.Layout) -> Layout:
    return Layout(
        size=_rounded(used.size),
        boxes=[[*_rounded(box.centre), *_rounded((box.width, box.height))] for box in used.boxes],
        curves={f"{source}>{target}": list(map(_rounded, points)) for (source, target), points in used.curves.items()},
    )


def _rounded(pair: tuple[float, float]) -> tuple[float, float]:
    return round(pair[0], 1), round(pair[1], 1)
