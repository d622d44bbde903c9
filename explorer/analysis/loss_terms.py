"""The losses that are sums: their terms over the run, and how each module's gradient divides among those."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from explorer.analysis.run import Run
from explorer.analysis.training import by_module
from explorer.trace.model import LeafId, LossTerm, Pass, PlaceId, TermSample, Trace, loss_kind

ROUNDING = 0.02  # Of the terms' sizes together. Half precision loses that much in a few additions.


@dataclass(frozen=True)
class Split:
    """The terms' gradients at some leaves."""

    name: str
    leaves: Sequence[LeafId]
    products: list[list[float]]  # Of every term with every other.
    reached: list[bool]

    @property
    def norms(self) -> list[float]:
        return [math.sqrt(row[term]) for term, row in enumerate(self.products)]

    @property
    def shares(self) -> list[float | None]:
        """Each term's norm over the sum of all their norms."""
        total = sum(self.norms)
        return [norm / total if 0 < total < math.inf else None for norm in self.norms]

    def cosine(self, one: int, other: int) -> float | None:
        norms = self.norms
        if not (0 < norms[one] < math.inf and 0 < norms[other] < math.inf):
            return None
        return min(max(self.products[one][other] / norms[one] / norms[other], -1), 1)


@dataclass(frozen=True)
class Measured:
    event: Pass
    whole: Split
    modules: list[Split]


@dataclass(frozen=True)
class SummedLoss:
    place: PlaceId  # Of its backward().
    names: list[str]
    samples: list[TermSample]
    measured: list[Measured]
    unscaled: bool  # A GradScaler's factor was taken out of the samples.

    @property
    def terms(self) -> tuple[LossTerm, ...]:
        """As they last were."""
        return self.samples[-1].terms

    def course(self, term: int) -> list[LossTerm]:
        return [sample.terms[term] for sample in self.samples]


def summed_losses(run: Run) -> list[SummedLoss]:
    trace = run.trace
    samples: dict[object, list[TermSample]] = defaultdict(list)
    for sample in trace.term_history:
        samples[loss_kind(sample.place, sample.terms)].append(sample)
    passes: dict[object, list[Measured]] = defaultdict(list)
    for event in trace.passes:
        if event.term_gradients:
            passes[loss_kind(event.place, event.loss_terms)].append(measured(run, event))
    losses = []
    for kind, series in samples.items():
        names = _distinct_names(trace, series[0].terms)
        scaled = any(sample.loss_scale for sample in series)
        losses.append(SummedLoss(series[0].place, names, list(map(_unscaled, series)), passes[kind], scaled))
    return losses


def measured(run: Run, event: Pass) -> Measured:
    """An input that requires grad, as a PINN's does, is no part of what is trained."""
    reached = {leaf for gradient in event.term_gradients for leaf in gradient.products}
    leaves = sorted(filter(run.matters, reached)) or sorted(reached)
    modules = [_split(event, name, members) for name, members in by_module(run.trace, leaves).items()]
    return Measured(event, _split(event, "all", leaves), modules)


def constant_part(sample: TermSample) -> float | None:
    """What the loss holds besides its terms, and so without a gradient. None if that is nothing, or not known."""
    values = [term.value for term in sample.terms if term.value is not None]
    if sample.loss is None or len(values) < len(sample.terms):
        return None
    rest = sample.loss - sum(values)
    return rest if abs(rest) > ROUNDING * sum(map(abs, values)) else None


def _split(event: Pass, name: str, leaves: Sequence[LeafId]) -> Split:
    count = len(event.term_gradients)
    at_leaves = [[each.products[leaf] for leaf in leaves if leaf in each.products] for each in event.term_gradients]
    products = [[sum(row[other] for row in rows) for other in range(count)] for rows in at_leaves]
    return Split(name, leaves, products, reached=list(map(bool, at_leaves)))


def _distinct_names(trace: Trace, terms: Sequence[LossTerm]) -> list[str]:
    counts = Counter(term.name for term in terms)
    return [term.name if counts[term.name] == 1 else f"{term.name} ({trace.where(term.place)})" for term in terms]


def _unscaled(sample: TermSample) -> TermSample:
    def divided(value: float | None) -> float | None:
        return value if value is None or not sample.loss_scale else value / sample.loss_scale

    terms = tuple(replace(term, value=divided(term.value), weight=divided(term.weight)) for term in sample.terms)
    return replace(sample, loss=divided(sample.loss), terms=terms)
