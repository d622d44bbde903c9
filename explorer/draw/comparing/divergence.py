"""Where two runs part, in the words that the text and the page share, and as JSON."""

from collections.abc import Iterator
from typing import Any

from explorer.analysis import words
from explorer.analysis.comparing.divergence import Divergence
from explorer.analysis.comparing.pairing import RunPair
from explorer.analysis.comparing.sites import Parting, Site
from explorer.analysis.comparing.structure import Edit
from explorer.draw.wording.text import cut, json_number
from explorer.trace.model import ABSENT, Pass, Trace

MOST_EDITS = 8
LONGEST_LINE = 100
SAME_STRUCTURE = "The graphs that were compared have the same structure."


def divergence_lines(runs: RunPair, found: Divergence) -> list[str]:
    lines = []
    if found.first:
        lines += [f"{title(found)}:", f"  {found.first.message}"]
        lines += [f"    {run}  {where}  {code}".rstrip() for run, where, code in site_rows(runs, found.first)]
    lines += [f"{'  ' if found.first else ''}{sentence}" for sentence in remarks(runs, found)]
    if found.structure:
        lines += ["", f"{structure_title(found)}:", *(f"  {sentence}" for sentence in structure_texts(runs, found))]
    elif found.first and found.graphs_compared:
        lines += ["", SAME_STRUCTURE]
    return [*lines, ""] if lines else []


def title(found: Divergence) -> str:
    """Plain "first" is kept for when everything before it was compared in full."""
    assert found.first
    certain = not found.unseen and set(+found.seen) <= {"whole"}
    noun = "difference" if certain else "difference seen"
    return f"First {noun}{' that matters' if found.harmless else ''}, at {found.first.when}"


def site_rows(runs: RunPair, parting: Parting) -> list[list[str]]:
    """Each run's name, line and code."""
    both = (("A", runs.a, parting.a), ("B", runs.b, parting.b))
    return [
        [run, _where(trace, site), cut(words.code_at(trace, site.place), LONGEST_LINE)] for run, trace, site in both
    ]


def _where(trace: Trace, site: Site) -> str:
    where, source = trace.where(site.place), trace.source_of(site.place)
    return f"{source.name}, {where}" if source and where.startswith("line") else where


def _lines(runs: RunPair, a: Site, b: Site) -> str:
    return f"A: {runs.a.where(a.place)}; B: {runs.b.where(b.place)}"


def remarks(runs: RunPair, found: Divergence) -> Iterator[str]:
    """What stands beside the first difference, or in its place."""
    if onset := found.onset:
        yield f"They drift within the tolerance from {onset.when} ({_lines(runs, onset.a, onset.b)}). {onset.message}"
    if harmless := found.harmless:
        where = "" if harmless.kind == "passes" else f" ({_lines(runs, harmless.a, harmless.b)})"
        yield f"A difference at {harmless.when}{where} left the gradients in agreement. {harmless.message}"
    if found.first or not harmless:
        yield from _coverage(found)
        yield from found.unseen


def _coverage(found: Divergence) -> Iterator[str]:
    seen = found.seen
    if not seen.total():
        return
    ways = {"by sample": seen["sample"], "by norm alone": seen["norm"]}
    partly = ", ".join(f"{count:,} {way}" for way, count in ways.items() if count)
    agreed = f"{words.count(seen.total() - seen['unmeasured'], 'tensor')} agreed{f' ({partly})' if partly else ''}"
    blind = f", and {seen['unmeasured']:,} had no recorded values" if seen["unmeasured"] else ""
    yield f"{'Before it' if found.first else 'Node by node'}, {agreed}{blind}."


def structure_title(found: Divergence) -> str:
    assert found.structure_of
    own, theirs = found.structure_of.a.event.number, found.structure_of.b.event.number
    return f"Structure, in pass {own:,}" + ("" if own == theirs else f" of A and {theirs:,} of B")


def structure_texts(runs: RunPair, found: Divergence) -> list[str]:
    texts = [_edit_text(runs, edit) for edit in found.structure[:MOST_EDITS]]
    more = len(found.structure) - MOST_EDITS
    return [*texts, f"… and {more:,} more, which --json lists."] if more > 0 else texts


def _edit_text(runs: RunPair, edit: Edit) -> str:
    times = f"; {edit.times:,} times" if edit.times > 1 else ""
    return f"{edit.message} ({_lines(runs, edit.a, edit.b)}{times})"


def divergence_json(runs: RunPair, found: Divergence) -> dict[str, Any]:
    return {
        "first_difference": _parting_json(runs, found.first),
        "harmless_difference": _parting_json(runs, found.harmless),
        "first_drift": _parting_json(runs, found.onset),
        "searched": {basis: found.seen[basis] for basis in ("whole", "sample", "norm", "unmeasured")},
        "not_searched": found.unseen,
        "structure": [_edit_json(runs, edit) for edit in found.structure] if found.graphs_compared else None,
    }


def _parting_json(runs: RunPair, parting: Parting | None) -> dict[str, Any] | None:
    if not parting:
        return None
    return {
        "kind": parting.kind,
        "when": parting.when,
        "message": parting.message,
        "relative_error": json_number(parting.distance.error) if parting.distance.error else None,
        "basis": parting.distance.basis,
        "a": _site_json(runs.a, parting.a),
        "b": _site_json(runs.b, parting.b),
    }


def _edit_json(runs: RunPair, edit: Edit) -> dict[str, Any]:
    return {
        "kind": edit.kind,
        "message": edit.message,
        "times": edit.times,
        "a": _site_json(runs.a, edit.a) | {"nodes": edit.nodes[0]},
        "b": _site_json(runs.b, edit.b) | {"nodes": edit.nodes[1]},
    }


def _site_json(trace: Trace, site: Site) -> dict[str, Any]:
    source = trace.source_of(site.place)
    event = site.event if isinstance(site.event, Pass) else None
    return {
        "name": site.name.replace("`", ""),
        "op": trace.graphs[event.graph].nodes[site.node].op if event and site.node != ABSENT else None,
        "pass": event.number if event else None,
        "file": source.name if source else None,
        "cell": source.cell or None if source else None,
        "line": trace.places[site.place].line or None,
    }
