"""The report's section on memory. It is about the pass that held the most."""

from explorer.analysis import words
from explorer.analysis.memory import Holdings, fullest
from explorer.analysis.run import Run
from explorer.draw.report.lines import Line, Toned, section
from explorer.draw.wording import memory_words

WORTH_LISTING = 1_000_000  # Bytes. Below this, only --all says where they are.
FEW_ROWS = 2


def memory(run: Run, everything: bool) -> list[Line]:
    holdings = fullest(run)
    if holdings is None:
        return []
    total = words.byte_size(holdings.total)
    heading = f"Saved for backward: {total} in pass {holdings.flow.event.number:,}, without parameters"
    if everything or holdings.total >= WORTH_LISTING:
        rows = [*_where(holdings, None if everything else FEW_ROWS), *memory_words.remarks(holdings)]
    else:
        rows = memory_words.unseen(holdings)
    return section(heading, rows) or [Toned(heading, "heading")]


def _where(holdings: Holdings, most: int | None) -> list[str]:
    modules = memory_words.module_rows(holdings)[:most]
    lines = holdings.by_line().most_common(most)
    return [
        *(f"{row.name}: {row.size}" + _checkpoint(row) for row in modules),
        *(f"{words.byte_size(size)} on {memory_words.line_name(holdings, place)}" for place, size in lines),
    ]


def _checkpoint(row: memory_words.ModuleRow) -> str:
    return "" if row.first.checkpoint_frees is None else f" · a checkpoint would free {row.frees}"
