"""What a box says, and how large that makes it. The font is monospaced, so sizes do not depend on a machine's fonts."""

import functools
import math
import re
from typing import Literal, NamedTuple

from explorer.analysis import words
from explorer.trace.model import Summary

LONGEST_TITLE = 36
LONGEST_PATH = 15
LONGEST_HEADING = 28  # A title and a subtitle this short share a line.
NUMBER_COLUMNS = 8  # "-0.00123"
GRADIENT_COLUMNS = 11  # "∇ ‖0.00123‖"
RESULTS_COLUMNS = 20  # "12 results ‖0.00123‖"
THUMBNAIL_COLUMNS = 4
BAR_COLUMNS = 8
TITLE_PITCH = 7.9
PITCH = 7.25
LINE_HEIGHT = 15
PADDING = 8
TOGGLE_WIDTH = 20
WIDTH_STEP = 8  # Boxes of nearly the same width get the same, so that more groups share a layout.
_ARGUMENTS = re.compile(r"[(\[](?:[^()\[\]]|[(\[].?[)\]]){2,}[)\]]")  # Innermost brackets, or round shortened ones.

Kind = Literal["op", "second", "leaf", "constant", "cut", "group"]  # "second": made by a pass, under create_graph.


class Label(NamedTuple):
    """A heading, a line of figures (the value beside the gradient), and for a group a line for each of its rows."""

    kind: Kind
    title: str
    subtitle: str
    figures: int = 0  # The columns that they need; 0 if it has none.
    opens: bool = False
    rows: int = 0
    row_columns: int = 0

    @property
    def stacked(self) -> bool:
        """Whether the subtitle has a line of its own."""
        return bool(self.subtitle) and columns(self.title) + columns(self.subtitle) >= LONGEST_HEADING

    @property
    def size(self) -> tuple[int, int]:
        return _size(self)


@functools.lru_cache(4096)
def _size(label: Label) -> tuple[int, int]:
    title = TITLE_PITCH * columns(label.title) + TOGGLE_WIDTH * label.opens
    subtitle = PITCH * columns(label.subtitle)
    heading = max(title, subtitle) if label.stacked else title + PITCH + subtitle
    width = max(heading, PITCH * label.figures, PITCH * label.row_columns) + 2 * PADDING
    lines = 1 + label.stacked + bool(label.figures) + label.rows
    return math.ceil(width / WIDTH_STEP) * WIDTH_STEP, lines * LINE_HEIGHT + PADDING


@functools.lru_cache(4096)
def columns(text: str) -> int:
    """East Asian characters take two."""
    return len(text) + sum(ord(character) > 0x2E7F for character in text)


@functools.lru_cache(4096)
def shorten(text: str, keep_end: bool = False, most: int = LONGEST_TITLE) -> str:
    text = words.printable(text[-300:])
    while len(text) > most and not keep_end and (arguments := _ARGUMENTS.findall(text)):
        longest = max(arguments, key=len)
        text = text.replace(longest, f"{longest[0]}…{longest[-1]}", 1)
    if len(text) <= most:
        return text
    if keep_end:
        return "…" + text[1 - most :]
    return text[: most - 16] + "…" + text[-15:]


def module_title(name: str, most: int = LONGEST_PATH) -> str:
    """A long path loses whole names from its start."""
    names = name.split(".")
    kept = len(names)
    while kept > 2 and len(".".join(names[-kept:])) > most:
        kept -= 1
    return name if kept == len(names) else "…" + ".".join(names[-kept:])


def as_one_vector(tensors: list[Summary]) -> Summary:
    """The figures of them all together, without values."""
    return Summary(
        shape=(sum(tensor.size for tensor in tensors),),
        dtype=tensors[0].dtype,
        norm=math.hypot(*(tensor.norm for tensor in tensors)),
        nans=sum(tensor.nans for tensor in tensors),
        infs=sum(tensor.infs for tensor in tensors),
        estimated=any(tensor.estimated for tensor in tensors),
    )


def size_text(tensor: Summary) -> str:
    """One number as itself, and anything larger as its norm."""
    if not tensor.measured:
        return "?"
    if tensor.size == 1 and tensor.data:
        return words.number(tensor.values()[0], 3)
    if not tensor.finite:
        return "NaN" if tensor.nans else "∞"
    return f"‖{'≈' * tensor.estimated}{words.number(tensor.norm, 3)}‖"


def has_thumbnail(value: Summary) -> bool:
    return value.size > 1 and bool(value.data)


def shape_text(shape: tuple[int, ...]) -> str:
    """A vector's length alone would read as a value."""
    return f"({shape[0]},)" if len(shape) == 1 else words.shape(shape)


def value_text(value: Summary) -> str:
    if value.size == 1 and value.measured:
        return size_text(value)
    if has_thumbnail(value) or not value.measured:
        return shape_text(value.shape)
    return f"{shape_text(value.shape)} {size_text(value)}"


def results_text(results: list[Summary]) -> str:
    """Like their gradients, a node's several results have one norm."""
    return f"{words.count(len(results), 'result')} {size_text(as_one_vector(results))}"


def value_columns(value: Summary | None) -> int:
    """Room for this value, and for whatever numbers another pass has in its place."""
    if value is None:
        return 0
    if value.size == 1:
        return NUMBER_COLUMNS
    beside = THUMBNAIL_COLUMNS if has_thumbnail(value) else NUMBER_COLUMNS + 2
    return len(shape_text(value.shape)) + beside * value.measured
