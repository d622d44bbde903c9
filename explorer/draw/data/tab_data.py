"""A tab of tables, charts and sentences, beside the graph."""

from explorer.draw.data.schema import Shown
from explorer.draw.plots.charts import Figure
from explorer.trace.model import ABSENT


class Jump(Shown, frozen=True):
    """Where a click leads. What is left at its default stays as it is."""

    lens: str = ""
    stop: int = ABSENT
    node: int = ABSENT  # It is selected.
    place: int = ABSENT  # Its line is lit.


class Section(Shown, frozen=True):
    title: str
    tone: str = ""
    stop: int = ABSENT  # That its title leads to.
    texts: list[str] = []
    rows: list[list[str]] = []  # The first holds the headings.
    jumps: dict[int, Jump] = {}  # By position in `rows`: where the row's first cell leads.
    chart: Figure | None = None  # Above the table. "@accent" and the like stand for the theme's colours.
    simple_chart: bool = False  # A low window makes it lower, to leave room for the tables.


class Tab(Shown, frozen=True):
    key: str
    title: str
    sections: list[Section]
