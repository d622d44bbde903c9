"""The Loss terms tab, and a lens for each term whose own gradient was measured."""

import re
from collections import defaultdict
from collections.abc import Sequence

from explorer.analysis import words
from explorer.analysis.loss_terms import Measured, Split, SummedLoss, summed_losses
from explorer.analysis.run import Run
from explorer.draw.data.lens_data import Lens, LensPass, OtherGradients
from explorer.draw.data.schema import rows
from explorer.draw.data.stop_data import PassStop, Stop
from explorer.draw.data.tab_data import Jump, Section, Tab
from explorer.draw.pictures.picture import size_range
from explorer.draw.plots import term_charts
from explorer.draw.wording import term_words
from explorer.draw.wording.text import cut
from explorer.trace.model import ABSENT, Firing, loss_kind

TERMS_TAB = "loss-terms"
MOST_LOSSES = 8
MOST_MODULES = 100  # In a table.
LONGEST_TITLE = 24
_SHARE = "A share is a term's gradient norm over the sum of all the terms' norms. A cosine below 0 is a conflict."


class TermViews:
    def __init__(self, run: Run, stops: Sequence[Stop]) -> None:
        self._trace = run.trace
        self._losses = summed_losses(run)
        self._stops = {stop.number: (index, stop) for index, stop in enumerate(stops) if isinstance(stop, PassStop)}
        drawn = [loss for loss in self._losses[:MOST_LOSSES] if _drawable(loss)]
        self._keys = _lens_keys([name for loss in drawn for name in loss.names])

    @property
    def any_measured(self) -> bool:
        return any(loss.measured for loss in self._losses)

    def tabs(self) -> list[Tab]:
        sections = [section for loss in self._losses[:MOST_LOSSES] for section in self._sections(loss)]
        if len(self._losses) > MOST_LOSSES:
            more = words.count(len(self._losses) - MOST_LOSSES, "more summed loss")
            sections.append(Section("", texts=[f"`report --all` lists {more}."]))
        if term_words.needs_hint(self._trace, self._losses):
            sections.append(Section("", texts=[term_words.HINT]))
        return [Tab(TERMS_TAB, "Loss terms", sections)] if sections else []

    def _sections(self, loss: SummedLoss) -> list[Section]:
        sections = [self._terms(loss)]
        if loss.measured:
            sections += self._shares(loss, loss.measured[-1])
        if len(loss.samples) > 1:
            sections.append(Section("What each term adds to the loss, by pass", chart=term_charts.values(loss)))
        if len(loss.measured) > 1:
            sections.append(Section("Each term's gradient norm, by pass", chart=term_charts.norms(loss)))
        return sections

    def _terms(self, loss: SummedLoss) -> Section:
        table = [["Term", "Weight", "Value", "Weighted"]]
        table += [[name, *term_words.figures(loss, term)] for term, name in enumerate(loss.names)]
        jumps = {term + 1: self._jump(loss, term) for term in range(len(loss.names))}
        texts = term_words.remarks(loss)
        if loss.measured and not _drawable(loss):
            texts.append("The graph is too large to be kept once more for each term, so there is no lens.")
        title = f"The loss at {term_words.span(self._trace, loss)}"
        return Section(title, rows=table, jumps=jumps, texts=texts)

    def _jump(self, loss: SummedLoss, term: int) -> Jump:
        """To its lens, or else to its node in the last pass that was kept."""
        place = loss.terms[term].place
        if drawable := _drawable(loss):
            stop, _ = self._stops[drawable[-1].event.number]
            return Jump(self._keys[loss.names[term]], stop, place=place)
        kind = loss_kind(loss.place, loss.terms)
        for event in reversed(self._trace.passes):
            if loss_kind(event.place, event.loss_terms) == kind:
                return Jump(stop=self._stops[event.number][0], node=event.loss_terms[term].node)
        return Jump(place=place)

    def _shares(self, loss: SummedLoss, found: Measured) -> list[Section]:
        title = f"Share of each module's gradient, pass {found.event.number:,}"
        two = len(loss.names) == 2
        table = [["Module", *loss.names, *(["Cosine"] if two else [])]]
        for split in [found.whole, *(found.modules[:MOST_MODULES] if len(found.modules) > 1 else ())]:
            shares = [term_words.share(split, term) for term in range(len(loss.names))]
            table.append([split.name, *shares, *([term_words.cosine(split.cosine(0, 1))] if two else [])])
        texts = [_SHARE]
        if len(found.modules) > MOST_MODULES:
            texts.append(f"The table has the first {MOST_MODULES} modules. `report --all` lists them all.")
        stop, _ = self._stops[found.event.number]
        shares_section = Section(title, stop=stop, chart=term_charts.shares(loss, found), rows=table, texts=texts)
        return [shares_section] if two else [shares_section, _cosines(loss, found.whole)]

    def lenses(self) -> list[Lens]:
        """Terms of one name share a lens, whichever loss they are in."""
        passes: dict[str, list[LensPass]] = defaultdict(list)
        for loss in self._losses[:MOST_LOSSES]:
            for found in _drawable(loss):
                sections = self._shares(loss, found)
                for term, name in enumerate(loss.names):
                    passes[name].append(self._lens_pass(found, term, name, sections))
        return [
            Lens(
                key=self._keys[name],
                title=f"Term: {cut(name, LONGEST_TITLE)}",
                passes=measured,
                absent=f"`{name}` was not measured alone in this pass, so this is the whole gradient.",
                tab="Shares",
            )
            for name, measured in passes.items()
        ]

    def _lens_pass(self, found: Measured, term: int, name: str, sections: list[Section]) -> LensPass:
        event = found.event
        index, stop = self._stops[event.number]
        own = event.term_gradients[term].firings

        def on_page(ids: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(ABSENT if each == ABSENT else each + stop.first_tensor for each in ids)

        firings = [Firing(firing.node, on_page(firing.incoming), on_page(firing.outgoing)) for firing in own]
        sent = [event.tensors[each] for firing in own for each in firing.outgoing if each != ABSENT]
        norm = words.number(found.whole.norms[term], 3)
        share = f", a share of {term_words.share(found.whole, term)}" if found.whole.shares[term] else ""
        return LensPass(
            stops=[index],
            caption=f"The gradient of `{name}` alone, with its weight: norm {norm}{share}.",
            gradients=OtherGradients(rows(firings), size_range(sent)),
            sections=sections,
        )


def _drawable(loss: SummedLoss) -> list[Measured]:
    return [found for found in loss.measured if any(each.firings for each in found.event.term_gradients)]


def _cosines(loss: SummedLoss, whole: Split) -> Section:
    terms = range(len(loss.names))
    table = [[loss.names[one], *(term_words.cosine(whole.cosine(one, other)) for other in terms)] for one in terms]
    return Section("Cosine between the terms' gradients", rows=[["", *loss.names], *table])


def _lens_keys(names: list[str]) -> dict[str, str]:
    """Such as "term-kl"."""
    keys: dict[str, str] = {}
    for name in dict.fromkeys(names):
        key = "-".join(["term", *re.findall(r"[A-Za-z0-9]+", name[:LONGEST_TITLE])])
        keys[name] = f"{key}.{len(keys)}" if key in keys.values() else key
    return keys
