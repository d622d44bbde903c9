"""The lens that shows what holds the memory."""

from collections import defaultdict
from collections.abc import Mapping

from explorer.analysis import words
from explorer.analysis.memory import Holdings, saved_bytes
from explorer.analysis.run import Run
from explorer.draw.data.lens_data import Amount, Lens, LensPass, Note, Scale
from explorer.draw.data.schema import rows
from explorer.draw.data.tab_data import Jump, Section
from explorer.draw.plots.memory_chart import pass_chart
from explorer.draw.report.lines import grouped
from explorer.draw.wording import memory_words
from explorer.trace.model import Pass

MOST_KINDS = 12  # Of passes. Batches of varying length make every pass a kind of its own.
MOST_ROWS = 8


def memory_lens(run: Run, stop_of: Mapping[int, int]) -> list[Lens]:
    """Empty if no pass saved anything."""
    if not any(map(saved_bytes, run.trace.passes)):
        return []
    kinds = grouped([event for event in run.trace.passes if event.memory], _kind)
    latest = max(kinds, key=lambda alike: alike[-1].number)
    kinds.sort(key=lambda alike: (alike is not latest, -(saved_bytes(alike[0]) or 0)))
    passes = [
        _lens_pass(Holdings(run.flow(alike[0]), memory), [stop_of[id(event)] for event in alike])
        for alike in kinds[:MOST_KINDS]
        if (memory := alike[0].memory)
    ]
    lens = Lens(
        "memory",
        "Memory",
        passes,
        absent="Memory is shown for the last pass, and for those that held the most.",
        scale=Scale("saved for backward", "sum", "bytes", total="held"),
        outlines=[("dashed", "may hold more")],
        tab="Memory",
        before_backward=True,
    )
    return [lens]


def _kind(event: Pass) -> object:
    return event.graph, event.memory, event.failure, tuple([firing.node for firing in event.firings])


def _lens_pass(holdings: Holdings, stops: list[int]) -> LensPass:
    total = words.byte_size(holdings.total)
    unseen = " Some was not seen." if memory_words.unseen(holdings) else ""
    summary = Section(
        f"{total} saved for backward, without parameters",
        texts=memory_words.remarks(holdings),
        chart=pass_chart(holdings) if holdings.total else None,
        simple_chart=True,
    )
    return LensPass(
        stops=stops,
        caption=f"of the {total} that this pass saved for backward.{unseen}",
        amounts=rows([Amount(node, size, holdings.freed[node]) for node, size in holdings.by_node.items()]),
        notes=rows(_notes(holdings)),
        sections=[summary, *_modules(holdings), *_lines(holdings)],
    )


def _notes(holdings: Holdings) -> list[Note]:
    """For the nodes whose amount does not say it all."""
    said: dict[int, list[str]] = defaultdict(list)
    for owner, storage in zip(holdings.owners, holdings.memory.storages):
        for node in set(storage.holders) - {owner}:
            said[node].append(f"It shares {words.byte_size(storage.size)}, counted at {holdings.flow.describe(owner)}.")
    for node, size in holdings.by_node.items():
        if left := size - holdings.freed[node]:
            said[node].append(f"{words.byte_size(left)} outlives the pass.")
    unread = set(holdings.memory.unread)
    for node in unread:
        said[node].append("What it saved could not be seen.")
    return [Note(node, " ".join(texts), "dashed" if node in unread else "") for node, texts in said.items()]


def _modules(holdings: Holdings) -> list[Section]:
    found = memory_words.module_rows(holdings)
    shown = found[:MOST_ROWS]
    section = Section(
        "By module",
        rows=[["module", "saved", "a checkpoint would free"], *([row.name, row.size, row.frees] for row in shown)],
        jumps={position: Jump(node=row.first.node) for position, row in enumerate(shown, start=1)},
        texts=[*_smaller(sum(row.times for row in found[MOST_ROWS:]), "module"), memory_words.CHECKPOINTS],
    )
    return [section] if found else []


def _lines(holdings: Holdings) -> list[Section]:
    found = holdings.by_line().most_common()
    shown = found[:MOST_ROWS]
    cells = [[memory_words.line_name(holdings, place), words.byte_size(size)] for place, size in shown]
    section = Section(
        "By line",
        rows=[["line", "saved"], *cells],
        jumps={position: Jump(place=place) for position, (place, _) in enumerate(shown, start=1)},
        texts=_smaller(len(found) - len(shown), "line"),
    )
    return [section] if found else []


def _smaller(amount: int, noun: str) -> list[str]:
    return [f"Not listed: {words.count(amount, f'smaller {noun}')}."] if amount else []
