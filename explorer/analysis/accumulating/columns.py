"""Lines up the terms of a window's losses across its micro-batches, and counts the items of each."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from explorer.analysis.accumulating.summands import Summand, hides_its_items, is_penalty, summands
from explorer.analysis.accumulating.windows import Window, close
from explorer.analysis.flow import RESHAPES, Flow
from explorer.analysis.run import Run
from explorer.trace.model import Term

UNCOUNTED = "The loss is not a mean or a sum whose items could be counted."
_NO_ARITHMETIC = RESHAPES | {"masked_fill", "to_copy"}


class Row(NamedTuple):
    """One micro-batch of a column, or several alike that a long run left out."""

    term: Term
    times: int


@dataclass
class Column:
    """One reduction over the data, in every micro-batch."""

    flow: Flow  # Of the first pass.
    rows: list[Row]
    summands: list[Summand]  # In the passes that were kept.
    weights: list[float]  # Of an item, in the gradient that the step used.
    counts: list[float]
    averaged: bool = False
    unit: float | None = None  # An item's weight in the plain mean or sum. None if it is not known which that is.

    def take_as_mean(self, counts: list[float]) -> None:
        self.counts = counts
        self.averaged = True
        self.unit = 1 / self.count

    @property
    def name(self) -> str:
        return self.flow.describe(self.rows[0].term.node)

    @property
    def is_sum(self) -> bool:
        return bool(self.unit) and not self.averaged

    @property
    def count(self) -> float:
        return sum(count * row.times for count, row in zip(self.counts, self.rows))

    @property
    def even_weight(self) -> float:
        """The one weight that gives the same total."""
        return sum(w * count * row.times for w, count, row in zip(self.weights, self.counts, self.rows)) / self.count

    @property
    def total(self) -> float:
        """As a multiple of the plain mean or sum."""
        return self.even_weight / self.unit if self.unit else 1.0

    @property
    def spread(self) -> float:
        return max(self.weights) / min(self.weights)


@dataclass
class Loss:
    size: int
    columns: list[Column] = field(default_factory=list)
    penalties: list[list[Summand]] = field(default_factory=list)  # Each in every pass that was kept.
    doubt: str = ""

    def main(self, usual_size: int) -> Column:
        """The term that has no loss weight of its own, as far as its total shows."""
        known = [column for column in self.columns if column.unit] or self.columns
        for total in (1, self.size, self.size / usual_size):
            for column in known:
                if close(column.total, total):
                    return column
        return max(known, key=lambda column: column.total)

    def total(self, usual_size: int) -> float:
        """The whole loss as a multiple of the full batch's. A blend, such as 0.7 a + 0.3 b, is one loss."""
        main = self.main(usual_size).total
        blend = sum(column.total for column in self.columns if column.averaged)
        return blend if close(blend, 1) and not close(main, 1) else main


def loss_of(run: Run, window: Window, sizes: set[int]) -> Loss:
    """`sizes` are those of the loop's windows."""
    flows = [run.flow(event) for event in window.passes]
    batches = [(event.terms, 1) for event in window.passes] + [(r.terms, r.times) for r in window.left_out]
    parts = [summands(flow) for flow in flows]
    if len({len(terms) for terms, _ in batches}) > 1 or not flows[0].event.terms:
        return Loss(window.size, doubt=UNCOUNTED)
    if len({len(found) for found in parts}) > 1:
        return Loss(window.size, doubt="Its passes do not all add up the same terms.")
    by_node = {across[0].node: list(across) for across in zip(*parts)}
    positions = {term.node: position for position, term in enumerate(flows[0].event.terms) if term.weight}
    penalties = {node for node, across in by_node.items() if is_penalty(across)}
    if penalties >= positions.keys():  # Nothing tells its data from its parameters.
        penalties -= positions.keys()
    loss = Loss(window.size, penalties=[by_node[node] for node in sorted(penalties)])
    if by_node.keys() - penalties - positions.keys():
        loss.doubt = UNCOUNTED

    def rows_of(node: int) -> list[Row]:
        return [Row(terms[positions[node]], times) for terms, times in batches]

    smoothed = _smoothed(flows[0], sorted(positions))
    for node in sorted(positions.keys() - penalties - {other for other, _ in smoothed.values()}):
        rows = rows_of(node)
        if node in smoothed:
            other, classes = smoothed[node]
            rows = [_with_smoothing(row, second, classes) for row, second in zip(rows, rows_of(other))]
        sign = rows[0].term.weight
        hidden = any(hides_its_items(flow, flow.event.terms[positions[node]].node) for flow in flows)
        if hidden or not all(row.term.weight * sign > 0 and row.term.items > 0 for row in rows):
            loss.doubt = UNCOUNTED
            continue
        weights = [abs(row.term.weight) * window.factor for row in rows]
        counts = [row.term.items for row in rows]
        column = Column(flows[0], rows, by_node.get(node, []), weights, counts)
        _count(column, window, sizes)
        loss.columns.append(column)
    if not loss.columns:
        loss.doubt = UNCOUNTED
    return loss


def _smoothed(flow: Flow, terms: list[int]) -> dict[int, tuple[int, int]]:
    """Label smoothing splits one cross-entropy into two terms, weighted 1 - e and e / classes.

    For each first term, this gives the second and the number of classes.
    """
    found = {}
    for node, other in zip(terms, terms[1:]):
        picking, summing = _way_to_log_softmax(flow, node), _way_to_log_softmax(flow, other)
        if not picking or not summing or picking[-1] != summing[-1] or not flow.incoming(picking[-1]):
            continue
        if _is_built_in(flow, node, other) or _is_by_hand(flow, picking, summing):
            found[node] = other, flow.incoming(picking[-1])[0].size // flow.outgoing(other)[0].size
    return found


def _is_built_in(flow: Flow, node: int, other: int) -> bool:
    first, second = flow.nodes[node], flow.nodes[other]
    one_call = first.place == second.place and first.role == second.role == "inner"
    return one_call and flow.ops[node].startswith("nll_loss") and flow.ops[other] == "sum"


def _is_by_hand(flow: Flow, picking: list[int], summing: list[int]) -> bool:
    """Any other operation on the way, such as a teacher's factor, makes it another loss."""
    picks_targets = _arithmetic(flow, picking) == ["sum", "gather", "neg", "log_softmax"]
    sums_classes = _arithmetic(flow, summing) == ["sum", "sum", "neg", "log_softmax"]
    return picks_targets and sums_classes


def _arithmetic(flow: Flow, way: list[int]) -> list[str]:
    return [flow.ops[node] for node in way if flow.ops[node] not in _NO_ARITHMETIC]


def _with_smoothing(row: Row, second: Row, classes: int) -> Row:
    weight = row.term.weight + classes * second.term.weight
    return Row(replace(row.term, weight=weight), row.times)


def _way_to_log_softmax(flow: Flow, node: int) -> list[int]:
    """Empty if the way down forks before it meets one."""
    way = [node]
    while flow.ops[way[-1]] != "log_softmax":
        if len(children := flow.children(way[-1])) != 1:
            return []
        way += children
    return way


def _count(column: Column, window: Window, sizes: set[int]) -> None:
    """Decide whether it stands for a mean or a sum, and over what."""
    items = list(column.counts)
    rows: list[float] = [row.term.rows for row in column.rows]
    if column.rows[0].term.mean:
        column.take_as_mean(items)
        total = column.total
        if close(column.spread, 1) and not close(total, window.size) and not close(total, 1):
            all_rows = sum(row.term.rows * row.times for row in column.rows)
            for count in (all_rows, column.count):  # Each mean was multiplied back by its length.
                if close(total, count):
                    column.averaged, column.unit = False, count / column.count
        return
    if all(close(weight, 1) for weight in column.weights):
        column.unit = 1.0
        return
    for counts in (items, rows):
        column.counts = counts
        if _averaged_by_hand(column, window, sizes):
            column.take_as_mean(counts)
            return
    column.counts = items
    if masked := _masked_counts(column, window):
        column.take_as_mean(masked)


def _averaged_by_hand(column: Column, window: Window, sizes: set[int]) -> bool:
    """Whether a sum was divided by its counts: by each micro-batch's own, or by the window's."""
    shares = [weight * count for weight, count in zip(column.weights, column.counts)]
    if not (close(column.spread, 1) or close(min(shares), max(shares))):
        return False
    total = column.even_weight * column.count
    if any(close(total, window.size / size) for size in (1, window.size, *sizes)):
        return True
    flow = column.flow
    if any(flow.ops[child] == "mul" and flow.is_linear(child) for child in flow.children(column.rows[0].term.node)):
        return False  # A mask may leave out any of its items, so a divisor that equals their count proves nothing.
    return bool(column.summands) and all(
        count > 1 and count != window.size and _divides(summand, window, (count, column.count))
        for summand, count in zip(column.summands, column.counts)
    )


def _masked_counts(column: Column, window: Window) -> list[float] | None:
    """For `(losses * mask).sum() / mask.sum() / N`, what each mask must have added up to."""
    if close(column.spread, 1) or not column.summands:
        return None
    counts = [1 / (weight * window.size) for weight in column.weights]
    whole = all(abs(n - round(n)) < 1e-5 * n and round(n) <= row.term.items for n, row in zip(counts, column.rows))
    divided = all(_divides(summand, window, (window.size,)) for summand in column.summands)
    return [round(count) for count in counts] if whole and divided else None


def _divides(summand: Summand, window: Window, divisors: tuple[float, ...]) -> bool:
    return any(close(factor * divisor, 1) for factor in summand.factors(window.factor) for divisor in divisors)
