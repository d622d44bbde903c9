"""Each custom backward's verdict, for the inspector of its nodes."""

import math

from explorer.analysis import words
from explorer.analysis.custom_backwards import Judged, element_name, judged
from explorer.analysis.run import Run
from explorer.draw.data.schema import Shown

_LABELS = {
    "agrees": ("right", "✓ Its backward passed the check."),
    "wrong": ("warning", "✗ Its backward is wrong."),
    "differs": ("note", "Its backward is not the derivative."),
    "cannot tell": ("unknown", "Cannot tell whether its backward is right."),
    "not checked": ("unknown", "Its backward was not checked."),
}


class ComparedElement(Shown, frozen=True):
    name: str
    value: str
    gradients: tuple[str, str]  # The backward's, then that of finite differences.
    bars: tuple[float, float]  # The same, as signed shares of the largest in the table.
    agrees: bool


class BackwardCheck(Shown, frozen=True):
    """It is about the nodes that have this `op` and this `place`."""

    op: str
    place: int
    tone: str
    label: str
    why: str
    elements: list[ComparedElement]
    footnote: str


def check_data(run: Run) -> list[BackwardCheck]:
    return [_check(one) for one in judged(run)]


def _check(one: Judged) -> BackwardCheck:
    row = one.row
    tone, label = _LABELS[one.answer]
    return BackwardCheck(
        op=row.op,
        place=row.place,
        tone=tone,
        label=label,
        why="" if one.differs else one.why,  # The finding says it.
        elements=_elements(one) if one.differs else [],
        footnote=f"On call {row.call:,}, in {row.dtype}, with a random incoming gradient." if one.differs else "",
    )


def _elements(one: Judged) -> list[ComparedElement]:
    elements = one.row.elements
    sizes = [abs(number) for element in elements for number in (element.backward, element.measured)]
    largest = max(filter(math.isfinite, sizes), default=0) or 1

    def bar(number: float) -> float:
        return round(number / largest, 3) if math.isfinite(number) else 0

    return [
        ComparedElement(
            name=element_name(one.row, element),
            value=words.number(element.value),
            gradients=(words.number(element.backward), words.number(element.measured)),
            bars=(bar(element.backward), bar(element.measured)),
            agrees=element.agrees,
        )
        for element in elements
    ]
