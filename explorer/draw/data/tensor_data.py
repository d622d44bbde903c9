"""The page's tensors. Everything else names one by its id, or by ABSENT for none."""

import base64

from explorer.analysis import words
from explorer.draw.data.schema import Row, Shown
from explorer.draw.graph import labels
from explorer.trace.model import ABSENT, Summary, matrix_shape


class TensorRow(Row, frozen=True):
    form: int
    norm: float | None  # JSON has no NaN: one that is not finite arrives as null.
    nans: int
    infs: int
    blob: int
    estimated: int  # 1 if the norm was scaled up from a sample.


class Form(Shown, frozen=True):
    """What many tensors share."""

    about: str
    shape: tuple[int, ...]
    box_text: str  # The shape, as a box of the graph gives it.
    rows: int  # Of the values that were kept.
    columns: int
    size: int


class Tensors:
    """Equal values are sent once."""

    def __init__(self) -> None:
        self.rows: list[TensorRow] = []
        self._blobs: dict[bytes, int] = {}
        self._forms: dict[tuple[tuple[int, ...], str, int, int], int] = {}

    def add(self, summary: Summary | None) -> int:
        if summary is None:
            return ABSENT
        form = self._forms.setdefault((summary.shape, summary.dtype, summary.rows, summary.columns), len(self._forms))
        blob = self._blobs.setdefault(summary.data, len(self._blobs))
        self.rows.append(TensorRow(form, summary.norm, summary.nans, summary.infs, blob, int(summary.estimated)))
        return len(self.rows) - 1

    def blobs(self) -> list[str]:
        return [base64.b64encode(blob).decode() for blob in self._blobs]

    def forms(self) -> list[Form]:
        return [_form(*form) for form in self._forms]


def _form(shape: tuple[int, ...], dtype: str, rows: int, columns: int) -> Form:
    height, width = matrix_shape(shape)
    about = [words.shape(shape), dtype]
    if sum(length > 1 for length in shape) > 2:
        about.append(f"shown as {height}×{width}")
    if 0 < rows * columns < height * width:
        about.append(f"showing a {rows}×{columns} sample")
    if dtype.startswith("complex"):
        about.append("(real, imaginary) pairs")
    return Form(
        about=" · ".join(about),
        shape=shape,
        box_text=labels.shape_text(shape),
        rows=rows,
        columns=columns,
        size=height * width,
    )
