"""The report's section on custom backwards that were tested."""

from explorer.analysis import words
from explorer.analysis.custom_backwards import Judged, element_name, judged
from explorer.analysis.run import Run
from explorer.draw.report.lines import Line, section, shortened


def backwards(run: Run, everything: bool) -> list[Line]:
    tried = [one for one in judged(run) if one.answer != "not checked"]
    tried.sort(key=lambda one: one.answer == "agrees")
    rows = [(_row(run, one, everything), 1) for one in tried]
    return section("Custom backwards", [row for row, _ in rows] if everything else shortened(rows, "use"))


def _row(run: Run, one: Judged, everything: bool) -> str:
    heading = f"{one.row.name} · {run.trace.where(one.row.place)} · {one.answer}"
    if not one.differs:
        return f"{heading}. {one.why}"
    lines = [f"{heading} on call {one.row.call:,}, in {one.row.dtype}, with a random incoming gradient"]
    if everything or one.answer == "wrong":
        lines += _table(one)
    return "\n    ".join(lines)


def _table(one: Judged) -> list[str]:
    rows = [("at", "backward", "", "finite differences")]
    for element in one.row.elements:
        at = f"{element_name(one.row, element)} = {words.number(element.value)}"
        rows.append(
            (at, words.number(element.backward), "=" if element.agrees else "≠", words.number(element.measured))
        )
    width = max(len(row[0]) for row in rows)
    return [f"{at:<{width}}  {backward:>9} {sign:1} {measured}" for at, backward, sign, measured in rows]
