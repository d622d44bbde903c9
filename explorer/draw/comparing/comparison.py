"""A comparison of two runs, as text and as JSON."""

from typing import Any

from explorer.analysis import words
from explorer.analysis.comparing.compare import Comparison
from explorer.analysis.comparing.gradient_rows import Row
from explorer.draw.comparing.divergence import divergence_json, divergence_lines
from explorer.draw.wording.text import json_number

MOST_ROWS = 12


def comparison_report(comparison: Comparison) -> str:
    shown = [row for row in comparison.rows if not row.match] or comparison.rows
    width = max([len("parameter"), *(len(row.name) for row in shown)]) + 2
    header = f"{'step':6}{'parameter':{width}}{'norm A':14}{'norm B':14}{'rel. error':12}cosine"
    rows = [_line(row, width) for row in shown]
    if len(rows) > MOST_ROWS + 1:
        half = MOST_ROWS // 2
        rows[half:-half] = [f"  … {len(rows) - MOST_ROWS:,} more rows"]
    table = [header, *rows, ""] if rows else []
    parting = divergence_lines(comparison.runs, comparison.divergence)
    lines = [*table, *parting, *comparison.remarks, *comparison.problems, *omissions(comparison)]
    lines.append(outcome(comparison))
    return "\n".join(map(words.printable, lines))


def _line(row: Row, width: int) -> str:
    norm_a, norm_b = norms(row)
    start = f"{row.step or 'end':<6}{row.name:{width}}{norm_a:14}{norm_b:14}"
    if not row.figures:
        return start.rstrip()
    sample = "  (from a sample)" if row.figures.sampled else ""
    return f"{start}{words.number(row.figures.relative_error):12}{words.number(row.figures.cosine)}{sample}"


def norms(row: Row) -> tuple[str, str]:
    return _norm(row, 0), _norm(row, 1)


def _norm(row: Row, side: int) -> str:
    if not row.measured[side]:
        return "not measured"
    return ("≈" if row.estimated[side] else "") + words.number(row.norms[side])


def omissions(comparison: Comparison) -> list[str]:
    return [f"Not compared: {part}." for part in comparison.not_compared]


def outcome(comparison: Comparison) -> str:
    compared = [row for row in comparison.rows if row.compared]
    agreeing = sum(row.match for row in compared)
    if comparison.problems or agreeing < len(compared):
        answer = "Mismatch"
    elif not comparison.match:
        answer = "Cannot tell"
    else:
        answer = "Match" if comparison.complete else "No difference in the gradients that were compared"
    if not compared:
        return f"{answer}: no gradient was compared."
    sampled = sum(row.figures.sampled for row in compared if row.figures)
    how = f" ({sampled:,} compared by sample)" if sampled else ""
    link = ", although" if comparison.problems and agreeing == len(compared) else ":"
    return f"{answer}{link} {agreeing:,} of {len(compared):,} gradients agree within {comparison.tolerance:g}{how}."


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "match": comparison.match,
        "complete": comparison.complete,
        "not_compared": comparison.not_compared,
        "same_start": comparison.same_start,
        "messages": comparison.problems + comparison.remarks + omissions(comparison),
        "gradients": [_row_json(row) for row in comparison.rows],
        **divergence_json(comparison.runs, comparison.divergence),
    }


def _row_json(row: Row) -> dict[str, Any]:
    figures = {name: json_number(getattr(row.figures, name, None)) for name in ("scale", "relative_error", "cosine")}
    return {
        "step": row.step,
        "name": row.name,
        "match": row.match,
        "compared": row.compared,
        **figures,
        "sampled": bool(row.figures and row.figures.sampled),
        "norm_a": json_number(row.norms[0]),
        "norm_b": json_number(row.norms[1]),
        "norm_a_estimated": row.estimated[0],
        "norm_b_estimated": row.estimated[1],
    }
