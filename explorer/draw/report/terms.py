"""The terms of each summed loss, and their shares of the gradient."""

from explorer.analysis import words
from explorer.analysis.loss_terms import Measured, Split, SummedLoss, summed_losses
from explorer.analysis.run import Run
from explorer.draw.report.lines import Line, section, shortened
from explorer.draw.wording import term_words
from explorer.trace.model import Trace

MOST_LOSSES = 4  # Without --all.
MOST_PAIRS = 3


def loss_terms(run: Run, everything: bool) -> list[Line]:
    trace, losses = run.trace, summed_losses(run)
    if trace.terms_asked and trace.passes and not losses:
        return section("Loss terms", ["No loss was seen to be a sum, so there were no terms to measure."])
    shown = losses if everything else losses[:MOST_LOSSES]
    lines: list[Line] = []
    for loss in shown:
        lines += section(f"Loss terms ({term_words.span(trace, loss)})", _terms(trace, loss))
        for each in loss.measured if everything else loss.measured[-1:]:
            lines += _gradients(loss, each, everything)
    if len(shown) < len(losses):
        lines.append(f"  … {words.count(len(losses) - len(shown), 'more summed loss')}")
    if term_words.needs_hint(trace, losses):
        lines.append(f"  {term_words.HINT}")
    return lines


def _terms(trace: Trace, loss: SummedLoss) -> list[str]:
    rows = []
    for index, (name, term) in enumerate(zip(loss.names, loss.terms)):
        weight, own, weighted = term_words.figures(loss, index)
        parts = [name, trace.where(term.place), f"weight {weight}", f"value {own}"]
        rows.append(" · ".join(parts if weighted == own else [*parts, f"weighted {weighted}"]))
    return rows + term_words.remarks(loss)


def _gradients(loss: SummedLoss, found: Measured, everything: bool) -> list[Line]:
    heading = f"Each term's share of the gradient (pass {found.event.number:,}"
    if len(loss.measured) > 1 and not everything:
        heading += f", the last of {len(loss.measured)} that were measured"
    norms = ", ".join(f"{name} {words.number(norm, 3)}" for name, norm in zip(loss.names, found.whole.norms))
    modules = [_row(loss, module) for module in found.modules] if len(found.modules) > 1 else []
    if not everything:
        modules = shortened([(row, 1) for row in modules], "module")
    return section(f"{heading})", [f"norms · {norms}", _row(loss, found.whole), *modules])


def _row(loss: SummedLoss, split: Split) -> str:
    shares = ", ".join(f"{name} {term_words.share(split, term)}" for term, name in enumerate(loss.names))
    cosines = []
    for one, other, value in term_words.pairs(split)[:MOST_PAIRS]:
        between = f" ({loss.names[one]}, {loss.names[other]})" if len(loss.names) > 2 else ""
        cosines.append(f"{term_words.cosine(value)}{between}")
    return " · ".join([split.name, shares, *([f"cosine {', '.join(cosines)}"] if cosines else [])])
