"""A lens: another way to look at the same graph. The viewer knows none of them by name."""

from typing import Literal

from explorer.draw.data.schema import Row, Rows, Shown, rows
from explorer.draw.data.tab_data import Section
from explorer.trace.model import Firing

Outline = Literal["", "bold", "dashed"]


class Scale(Shown, frozen=True):
    """How a lens's amounts tint and label the boxes."""

    label: str  # For the legend.
    combine: Literal["sum", "max"]  # Over a closed group.
    unit: Literal["number", "bytes"] = "number"
    log_range: tuple[float, float] | None = None  # Faintest and deepest, as log10. Otherwise a share of the largest.
    total: str = ""  # The words after the whole graph's amount, at each moment. Without them it is not shown.


class Amount(Row, frozen=True):
    """A node's number. It shows once the forward pass has made the node."""

    node: int
    value: float | None  # JSON has no infinity: one that is not finite arrives as null, and is shown as ∞.
    freed: float = 0  # How much of it is gone once the node has fired.


class Note(Row, frozen=True):
    node: int
    text: str  # For the inspector. `Backticks` mark code.
    outline: Outline = ""  # Of its box, or of the closed group that holds it.
    tag: str = ""  # A word or two above that box.


class OtherGradients(Shown, frozen=True):
    """They take the place of a pass's own. A node without a firing gets no gradient."""

    firings: Rows[Firing]  # In any order. Their ids are the page's own, from `Tensors.add`.
    size_range: tuple[float, float]


class LensPass(Shown, frozen=True):
    """What a lens shows of one pass, or of several that are alike."""

    stops: list[int]
    caption: str  # Above the graph. `Backticks` mark code.
    amounts: Rows[Amount] = rows([])
    notes: Rows[Note] = rows([])
    gradients: OtherGradients | None = None
    sections: list[Section] = []  # They come first in the lens's tab.


class Lens(Shown, frozen=True):
    key: str  # For links: ASCII letters, digits, "-" and ".". The plain graph is "gradient".
    title: str
    passes: list[LensPass]
    absent: str = "This pass was not measured."  # Said of a pass that it lacks.
    scale: Scale | None = None
    outlines: list[tuple[Outline, str]] = []  # What each means, for the legend.
    tab: str = ""  # The title of a tab that is there while the lens is on.
    sections: list[Section] = []  # Of that tab, whatever the pass.
    before_backward: bool = False  # It opens as the backward pass begins, and not at its end.
    opening: bool = False  # The page opens on the first that says so.
