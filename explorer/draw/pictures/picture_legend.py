"""The caption and the key under an exported graph. They run across, to leave the height to the graph."""

from collections.abc import Sequence

from explorer.analysis.flow import Flow
from explorer.analysis.run import Finding
from explorer.draw.graph.fitting import Size
from explorer.draw.graph.labels import PITCH, columns
from explorer.draw.graph.layout import Area
from explorer.draw.pictures.picture_boxes import Palette, cell, escaped, font, table
from explorer.draw.wording import text

LINE_HEIGHT = 15
GAP = 14
NARROWEST = 440
WIDEST = 1180
TALL = 520  # Under a lower graph, the legend can take more lines and be no wider than that.
USUAL_KEY_LINES = 2
BETWEEN = "   "

Item = tuple[str, str]  # Its text, and its markup.


class Legend:
    def __init__(self, flow: Flow, findings: Sequence[Finding], palette: Palette) -> None:
        self._palette = palette
        caption = [text.describe(flow.trace, flow.event)] if flow.event.firings else []
        caption += dict.fromkeys(f"! {finding.kind} at {flow.trace.where(finding.place)}" for finding in findings)
        self._caption = [(line, f"<B>{escaped(line)}</B>") for line in caption]
        self._key: dict[str, str] = {}

    @property
    def most_height(self) -> float:
        """Under a graph that needs the whole slide."""
        return GAP + LINE_HEIGHT * (len(_lines(self._caption, WIDEST)) + USUAL_KEY_LINES)

    def explain(self, symbol: str, colour: str, meaning: str) -> None:
        markup = font(self._palette[colour], symbol, 11) + font(self._palette["muted"], f" {meaning}", 11)
        self._key[f"{symbol} {meaning}"] = markup

    def drawn(self, graph: Size) -> tuple[Area, str]:
        room = WIDEST if graph[1] > TALL else min(max(graph[0], NARROWEST), WIDEST)
        lines = _lines(self._caption, room) + _lines(list(self._key.items()), room)
        width = max(_width(line) for line in lines)
        rows = [[cell(BETWEEN.join(markup for _, markup in line), "CENTER")] for line in lines]
        return Area((graph[0] - width) / 2, graph[1] + GAP, width, LINE_HEIGHT * len(lines)), table(rows)


def _lines(items: list[Item], room: float) -> list[list[Item]]:
    lines: list[list[Item]] = []
    for item in items:
        if lines and _width([*lines[-1], item]) <= room:
            lines[-1].append(item)
        else:
            lines.append([item])
    return lines


def _width(line: list[Item]) -> float:
    return PITCH * columns(BETWEEN.join(words for words, _ in line))
