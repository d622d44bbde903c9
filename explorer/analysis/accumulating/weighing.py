"""The weight that each item of a window got, against the one that a full batch gives it.

A mean gives each of its n items the weight (gradient reaching the mean) / n. A full batch gives all N items 1 / N, or 1
for a sum, and counts a penalty on the parameters once.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from explorer.analysis import words
from explorer.analysis.accumulating.causes import Cause
from explorer.analysis.accumulating.columns import Column, Loss
from explorer.analysis.accumulating.summands import Summand
from explorer.analysis.accumulating.windows import Window, close
from explorer.analysis.run import Run, Severity

_TRAINERS_COUNT = (
    "If the trainer passes in a count of items, such as num_items_in_batch, divide the loss's sum by that."
)


class Usual(NamedTuple):
    """The window that a loop was written for."""

    size: int
    total: float


@dataclass(frozen=True)
class MicroBatch:
    label: str
    times: int
    items: float
    weight: float
    right_weight: float


@dataclass
class Weighing:
    reference: str = ""
    doubt: str = ""  # Why the full batch's loss is not known.
    causes: list[Cause] = field(default_factory=list)
    batches: list[MicroBatch] = field(default_factory=list)
    # The full batch's gradient is each pass's addition times its factor, plus each penalty's gradient times its own.
    factors: list[float] | None = None
    penalties: list[tuple[Summand, float]] = field(default_factory=list)


def weigh(run: Run, window: Window, loss: Loss, usual: Usual) -> Weighing:
    weighing = Weighing(doubt=loss.doubt)
    if not loss.columns:
        return weighing
    main = loss.main(usual.size)
    excess = loss.total(usual.size)
    if main.unit and not window.doubt and not close(excess, 1):
        weighing.causes.append(_wrong_total(run, window, main, excess, usual))
    weights = [_intended(weighing, window, column, main, excess) for column in loss.columns]
    rights = [weight * (column.unit or column.even_weight) for column, weight in zip(loss.columns, weights)]
    factors = [[right / weight for weight in column.weights] for column, right in zip(loss.columns, rights)]

    worst = max(range(len(rights)), key=lambda index: loss.columns[index].spread)
    if not close(loss.columns[worst].spread, 1):
        weighing.causes.append(_uneven(run, window, loss.columns[worst]))
    if not weighing.doubt:
        weighing.batches = _batches(window, loss.columns[worst], rights[worst])
    if all(close(a, b) for other in factors for a, b in zip(other, factors[0])):
        weighing.factors = [factor * window.factor for factor in factors[0]]
    penalties = [_weigh_penalty(weighing, window, penalty, main, excess) for penalty in loss.penalties]
    weighing.reference = _reference(main, weights, penalties)
    return weighing


def _intended(weighing: Weighing, window: Window, column: Column, main: Column, excess: float) -> float:
    """The weight of a term in the full batch's loss."""
    if not column.unit:
        if not (main.is_sum and close(column.spread, 1)):
            weighing.doubt = weighing.doubt or (
                f"{column.name} adds up {words.number(column.count)} items, and is divided by "
                f"{words.number(1 / column.even_weight)}. That may be a miscount, a mask's count or a loss weight."
            )
        return 1.0
    if column is main or not column.averaged or not column.summands:
        return column.total / excess
    if own_excess := _excess_if_shared_out(window, column.summands, main, excess):
        return column.total / own_excess
    _repeated(weighing, window, column.summands[0], column.total / window.size, "note")
    return column.total / window.size


def _weigh_penalty(weighing: Weighing, window: Window, penalty: list[Summand], main: Column, excess: float) -> float:
    """Returns its weight in the full batch's loss."""
    weights = [summand.weight for summand in penalty]
    if own_excess := _excess_if_shared_out(window, penalty, main, excess):
        right = sum(weights) / len(weights) * window.size * window.factor / own_excess
        if window.left_out and not close(own_excess, excess):
            weighing.factors = None
    else:
        right = weights[0] * window.factor
        _repeated(weighing, window, penalty[0], right, "warning")
        if window.left_out:
            weighing.factors = None
    if weighing.factors and not window.left_out:
        rebuilt = sum(factor * weight for factor, weight in zip(weighing.factors, weights))
        if not math.isclose(rebuilt, right, rel_tol=1e-5):
            weighing.penalties.append((penalty[0], (right - rebuilt) / weights[0]))
    return right


def _excess_if_shared_out(window: Window, summands: list[Summand], main: Column, excess: float) -> float | None:
    """None if a further term is not divided among the micro-batches. Divided like the main one, it has its excess."""
    factors = summands[0].without_coefficient().factors(window.factor)
    if main.averaged and any(close(factor, main.weights[0] * main.counts[0]) for factor in factors):
        return excess
    weights = [summand.weight for summand in summands]
    if not close(min(weights), max(weights)) or any(close(factor, 1 / window.size) for factor in factors):
        return 1.0
    return None


def _repeated(weighing: Weighing, window: Window, summand: Summand, weight: float, severity: Severity) -> None:
    flow, size = summand.flow, window.size
    each, total = words.number(weight, 3), words.number(weight * size, 3)
    name = flow.describe(summand.node)
    if _digits(weight * size) < _digits(weight) or f"{weight * size:.2e}".startswith("1.00"):
        # A constant such as 0.1 / 4 is worked out in Python, where autograd does not see the division.
        weighing.doubt = weighing.doubt or (
            f"{name} has the weight {each} in each micro-batch, and so {total} in all. Either may be the one meant."
        )
    elif not any(cause.name == "repeated term" for cause in weighing.causes):
        message = (
            f"{name} is added in each of the {size:,} micro-batches without being divided among them, so its weight "
            f"is {total} and not {each}."
        )
        fix = f"Divide this term by {size} too, or add it in one micro-batch only."
        place = flow.nodes[summand.node].place or flow.event.place
        weighing.causes.append(Cause("repeated term", severity, place, message, fix, flow.event, (summand.node,)))


def _digits(value: float) -> int:
    return len(f"{value:.3e}".partition("e")[0].rstrip("0"))


def _wrong_total(run: Run, window: Window, main: Column, total: float, usual: Usual) -> Cause:
    size, backward = window.size, window.passes[0].place
    if size > 1 and close(total, size):
        message = (
            f"{size} mean losses are added up without dividing by {size}, so the gradient is {size} times too large."
        )
        fix = f"Call (loss / {size}).backward()."
        if _inside_trainer(run, window):
            fix = f"Divide the loss that you give the trainer by {size}. {_TRAINERS_COUNT}"
        return Cause("no 1/N", "note", backward, message, fix)
    if size != usual.size and main.averaged and close(total / size, usual.total / usual.size):
        return _odd_window(run, window, usual)
    if size > 2 and close(total, 1 / size):
        message = (
            f"Each of the {size} mean losses is divided by {size} twice, so the gradient is {size} times too small."
        )
        return Cause("1/N twice", "warning", backward, message, f"Divide by {size} in one place only.")
    scale = words.number(total, 3)
    if window.scaling and close(total, window.factor):
        message = f"After the last pass, the gradient is multiplied by {scale}."
        return Cause("scaled", "note", window.scaling.place, message, "Remove this scaling, unless it is meant.")
    message = (
        f"The weights of the {words.number(main.count)} items add up to {scale} and not to 1, as if their sum were "
        f"divided by {words.number(main.count / total)}. That may be a loss weight."
    )
    fix = "Unless it is meant, divide by the number of micro-batches or items that this window really has."
    return Cause("scaled", "note", backward, message, fix)


def _odd_window(run: Run, window: Window, usual: Usual) -> Cause:
    backward = window.passes[0].place
    if window.size > usual.size:
        message = (
            f"Step {window.number:,} has {window.size} micro-batches and not the usual {usual.size}, but each is still "
            f"divided by {usual.size}."
        )
        fix = "Count micro-batches across epochs, or step on those left over at the end of each."
        return Cause("long window", "warning", backward, message, fix)
    message = (
        f"Step {window.number:,} has only {window.size} of the usual {usual.size} micro-batches, but each is still "
        f"divided by {usual.size}."
    )
    if _inside_trainer(run, window):
        fix = f"The trainer does this itself. To avoid it, give each epoch a multiple of {usual.size} batches."
        return Cause("short window", "note", backward, message, fix)
    return Cause("short window", "warning", backward, message, "Divide by the number of micro-batches in this window.")


def _inside_trainer(run: Run, window: Window) -> bool:
    """One call of the user's both ran the passes and stepped, so the loop is a library's."""
    backward, step = run.trace.places[window.passes[0].place], run.trace.places[window.step.place]
    return bool(backward.library) and (backward.source, backward.line) == (step.source, step.line)


def _uneven(run: Run, window: Window, column: Column) -> Cause:
    flow, node = column.flow, column.rows[0].term.node
    held = f" over {words.listing(map(words.number, column.counts), 6)} items" if len(set(column.counts)) > 1 else ""
    message = (
        f"Each micro-batch is averaged on its own{held}, so some items count "
        f"{words.number(column.spread, 3)} times as much as others."
    )
    fix = 'Use reduction="sum", and divide by the number of items in the whole window.'
    if _inside_trainer(run, window):
        fix += f" {_TRAINERS_COUNT}"
    severity: Severity = "warning" if column.spread > 1.1 else "note"
    return Cause("uneven", severity, flow.nodes[node].place or flow.event.place, message, fix, flow.event, (node,))


def _batches(window: Window, column: Column, right: float) -> list[MicroBatch]:
    labels = [f"pass {event.number:,}" for event in window.passes] + [f"{r.times:,} left out" for r in window.left_out]
    return [
        MicroBatch(label, row.times, count, weight, right)
        for label, row, count, weight in zip(labels, column.rows, column.counts, column.weights)
    ]


def _reference(main: Column, weights: list[float], penalties: list[float]) -> str:
    parts = [f"the {'mean' if main.averaged else 'sum'} over {words.number(main.count)} items"]
    if len(weights) > 1:
        parts.append(f"its terms weighted {words.listing(words.number(weight, 3) for weight in weights)}")
    if penalties:
        distinct = dict.fromkeys(words.number(weight, 3) for weight in penalties)
        parts.append(f"the penalty counted once with the weight {words.listing(distinct)}")
    return ", ".join(parts)
