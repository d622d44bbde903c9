"""What the page and the report both say of a loss's terms."""

import itertools
import math
from collections.abc import Sequence

from explorer.analysis import words
from explorer.analysis.loss_terms import Split, SummedLoss, constant_part
from explorer.trace.model import Trace

UNKNOWN = "not known"
HINT = "`--terms` measures each term's own gradient."


def first_to_last(values: Sequence[float | None]) -> str:
    first, last = (UNKNOWN if value is None else words.number(value, 3) for value in (values[0], values[-1]))
    return first if first == last else f"{first} → {last}"


def figures(loss: SummedLoss, term: int) -> tuple[str, str, str]:
    """Its weight, its own value, and what it adds to the loss."""
    course = loss.course(term)
    return (
        first_to_last([each.weight for each in course]),
        first_to_last([each.unweighted for each in course]),
        first_to_last([each.value for each in course]),
    )


def span(trace: Trace, loss: SummedLoss) -> str:
    first, last = loss.samples[0].number, loss.samples[-1].number
    passes = f"pass {first:,}" if first == last else f"passes {first:,} → {last:,}"
    return f"{trace.where(loss.place)}, {passes}"


def remarks(loss: SummedLoss) -> list[str]:
    found = []
    if repeated := [name for name, term in zip(loss.names, loss.terms) if term.parts > 1]:
        found.append(f"Several values from one line are added up in {words.listing(f'`{n}`' for n in repeated)}.")
    if (rest := constant_part(loss.samples[-1])) is not None:
        found.append(f"A further {words.number(rest, 3)} of the last loss is constant, and has no gradient.")
    if loss.unscaled:
        norms = ", and gradient norms are with it" if loss.measured else ""
        found.append(f"Weights and values are without the loss scale{norms}.")
    return found


def share(split: Split, term: int) -> str:
    value, norm = split.shares[term], split.norms[term]
    if not split.reached[term]:
        return "none"
    if not norm or not math.isfinite(norm):
        return words.number(norm)
    if value is None:
        return "finite"
    if value < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= value < 1 else f"{value:.0%}"


def cosine(value: float | None) -> str:
    return "–" if value is None else f"{value + 0.0:+.2f}"


def pairs(split: Split) -> list[tuple[int, int, float]]:
    """Of the terms that have a direction, the most opposed first."""
    every = itertools.combinations(range(len(split.products)), 2)
    found = [(one, other, value) for one, other in every if (value := split.cosine(one, other)) is not None]
    return sorted(found, key=lambda pair: pair[2])


def needs_hint(trace: Trace, losses: Sequence[SummedLoss]) -> bool:
    return bool(losses) and not trace.terms_asked
