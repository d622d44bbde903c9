"""The viewer's data for two runs: the page of one, with its differences from the other."""

from collections.abc import Mapping, Sequence

import msgspec

from explorer.analysis import words
from explorer.analysis.agreement import Agreement
from explorer.analysis.comparing.compare import Comparison, compare
from explorer.analysis.comparing.sites import Site
from explorer.draw.comparing import both_charts, divergence
from explorer.draw.comparing import comparison as comparison_text
from explorer.draw.comparing.compared import LETTERS, Compared, run_name
from explorer.draw.comparing.difference_lenses import box_of, difference_lenses
from explorer.draw.data.graph_data import Graph
from explorer.draw.data.header_data import AllClear
from explorer.draw.data.other_data import OtherRun
from explorer.draw.data.page_data import Page, page_data, page_of
from explorer.draw.data.tab_data import Jump, Section
from explorer.draw.data.training_data import RunChart
from explorer.draw.wording.text import cut
from explorer.trace.model import ABSENT, Pass, Trace

LONGEST_LABEL = 60


def usual_side(comparison: Comparison) -> str:
    """B is the run under test, unless it has no graph."""
    return "B" if comparison.runs.b.passes or not comparison.runs.a.passes else "A"


def compared_title(comparison: Comparison, labels: Sequence[str] = ()) -> str:
    """`labels` are what the user called the two. They stand in where the traces have one name."""
    a, b = run_name(comparison.runs.a), run_name(comparison.runs.b)
    if a == b and len(set(labels)) == 2:
        a, b = (cut(label, LONGEST_LABEL) for label in labels)
    return f"{a} (A) against {b} (B)"


def compared_page_data(comparison: Comparison, shown: str = "", title: str = "", lesson: str = "") -> str:
    """`shown` is the run whose graph it has: "A" or "B"."""
    compared = Compared(comparison, shown or usual_side(comparison))
    page = page_of(compared.trace, title or compared_title(comparison), lesson)
    charts = both_charts.shared_charts(compared)
    site = compared.site(compared.parting) if compared.parting else Site("")
    stop = compared.stop(site.event)
    page = msgspec.structs.replace(
        page,
        headline=_headline(compared),
        all_clear=_of_one_run(page.all_clear, compared.shown),
        opening_stop=page.opening_stop if stop == ABSENT else stop,
        main_leaf=site.leaf if site.leaf in page.leaves else page.main_leaf,
        lenses=[*difference_lenses(compared, page.graphs, _sections(compared, page, charts)), *page.lenses],
        training=both_charts.with_both(page.training, charts, compared.shown),
        other_run=OtherRun(
            name=compared.other_letter,
            norms=both_charts.other_norms(compared, page.leaves),
            opening_node=ABSENT if _is_at_the_pass(site) else box_of(site, page.graphs),
        ),
    )
    return msgspec.json.encode(page).decode()


def page_against(reference: Trace | None, trace: Trace, title: str, lesson: str) -> str:
    """Without a reference, the plain page of `trace`."""
    if reference is None:
        return page_data(trace, title, lesson)
    return compared_page_data(compare(reference, trace), "B", title, lesson)


def _is_at_the_pass(site: Site) -> bool:
    """A selected leaf would light the line that made it, and not the call that added to its .grad."""
    return site.leaf != ABSENT and isinstance(site.event, Pass) and site.place == site.event.place


def _headline(compared: Compared) -> str:
    comparison = compared.comparison
    found = comparison.divergence
    said = divergence.title(found) if found.first else comparison_text.outcome(comparison)
    return said[0].lower() + said[1:].removesuffix(".")


def _of_one_run(all_clear: AllClear | None, shown: str) -> AllClear | None:
    """It says nothing of the other run, nor of their difference."""
    return all_clear and msgspec.structs.replace(all_clear, label=f"{shown}: {all_clear.label}")


def _sections(compared: Compared, page: Page, charts: Mapping[str, RunChart]) -> list[Section]:
    comparison = compared.comparison
    runs, found = comparison.runs, comparison.divergence
    remarks = list(divergence.remarks(runs, found))
    sections = []
    if found.first:
        site = compared.site(found.first)
        sections.append(Section(divergence.title(found), "differs", compared.stop(site.event), [found.first.message]))
        lines = [["line", "code"]]
        lines += [[f"{run}: {where}", code] for run, where, code in divergence.site_rows(runs, found.first)]
        jumps = {1 + LETTERS.index(compared.shown): _jump(compared, site, page.graphs)}
        sections.append(Section("", texts=remarks, rows=lines, jumps=jumps))
    outcome = _outcome(comparison, [] if found.first else remarks)
    if found.structure:
        sections.append(Section(divergence.structure_title(found), texts=divergence.structure_texts(runs, found)))
    # Passes over different shares of the data have different losses, however well the runs agree.
    chart = charts.get("gradient" if compared.is_split_differently else "loss")
    if chart and max(runs.a.pass_count, runs.b.pass_count) > 1:
        title = f"{chart.title}, {chart.about}: {compared.shown} solid, {compared.other_letter} dotted"
        sections.append(Section(title, chart=chart.figure))
    return [*sections, outcome] if found.first else [outcome, *sections]


def _jump(compared: Compared, site: Site, graphs: Mapping[int, Graph]) -> Jump:
    return Jump(stop=compared.stop(site.event), node=box_of(site, graphs), place=site.place)


def _outcome(comparison: Comparison, remarks: list[str]) -> Section:
    unequal = [row for row in comparison.rows if not row.match]
    shown = unequal[: comparison_text.MOST_ROWS]
    table = [[str(row.step or "end"), row.name, *comparison_text.norms(row), _error(row.figures)] for row in shown]
    texts = [*comparison.problems, *remarks, *comparison.remarks, *comparison_text.omissions(comparison)]
    if len(shown) < len(unequal):
        texts.insert(0, f"The first {len(shown)} of {len(unequal):,} that do not agree.")
    return Section(
        title=comparison_text.outcome(comparison),
        tone="equal" if comparison.match and comparison.complete else "" if comparison.match else "differs",
        texts=texts,
        rows=[["step", "parameter", "norm A", "norm B", "rel. error"], *table] if table else [],
    )


def _error(figures: Agreement | None) -> str:
    return f"{'≈' if figures.sampled else ''}{words.number(figures.relative_error, 2)}" if figures else ""
