"""A trace as the bytes of a file, in any format that the product writes."""

from explorer.analysis.coverage import never_called
from explorer.draw.graph.framing import FITTED, Framing, TooDeep
from explorer.draw.pictures import browser
from explorer.draw.theme import Theme
from explorer.trace.model import Pass, Trace

GRAPH_FORMATS = ("svg", "png", "pdf", "dot")
FORMATS = (*GRAPH_FORMATS, "html", "gif")


class ExportError(ValueError):
    """The picture that was asked for cannot be made. The message says why."""


def check_tools(file_format: str, part: str | None) -> None:
    """So that a missing browser does not cost a whole run."""
    if file_format == "html" or is_graph(file_format, part):
        return
    try:
        browser.check()
    except browser.BrowserError as error:
        raise ExportError(str(error)) from None


def export(
    trace: Trace,
    file_format: str,
    pass_number: int | None = None,
    theme: Theme | None = None,
    part: str | None = None,
    title: str = "",
    lesson: str = "",
    framing: Framing = FITTED,
    reference: Trace | None = None,
) -> bytes:
    """`part` is "graph", "chart" or "viewer". The last two, and any GIF, are drawn by a browser.

    With a `reference`, the viewer shows how `trace` differs from that.
    """
    from explorer.draw import page
    from explorer.draw.comparing.compared_page import page_against

    event = _chosen_pass(trace, pass_number)
    shows_source = file_format == "html" or (file_format, part) == ("png", "viewer")
    if not trace.passes and not shows_source:
        raise ExportError(f"There is nothing to draw: the program {never_called(trace)}.")
    if is_graph(file_format, part):
        return _graph(trace, event, file_format, theme or "light", framing)
    data = page_against(reference, trace, title, lesson)
    stop = _stop_of(trace, event) if event else None
    start = {} if stop is None else {"at": str(stop)}
    document = page.document(data, title or trace.title, theme or "", start=start)
    if file_format == "html":
        return document.encode()
    try:
        if file_format == "gif":
            return browser.animation(document, part or "viewer", stop)
        return browser.still(document, part or "viewer")
    except browser.BrowserError as error:
        raise ExportError(str(error)) from None


def width_in_points(png: bytes) -> int:
    """Of a graph's PNG, which has 300 pixels to the inch."""
    return round(int.from_bytes(png[16:20]) * 72 / 300)


def is_graph(file_format: str, part: str | None) -> bool:
    return file_format in GRAPH_FORMATS and part in (None, "graph")


def _graph(trace: Trace, event: Pass | None, file_format: str, theme: Theme, framing: Framing) -> bytes:
    from explorer.analysis.findings import diagnose_run
    from explorer.analysis.run import Run
    from explorer.draw.pictures import picture

    run = Run(trace)
    findings = diagnose_run(run)
    event = event or next((f.event for f in findings if f.event and f.severity != "note"), trace.passes[-1])
    try:
        return picture.picture(run.flow(event), findings, file_format, theme, framing)
    except TimeoutError:
        raise ExportError("Graphviz could not lay this graph out in time. Export it as .html instead.") from None
    except TooDeep as error:
        raise ExportError(str(error)) from None


def _stop_of(trace: Trace, event: Pass) -> int:
    """Its place on the viewer's timeline."""
    from explorer.analysis.run import Run
    from explorer.analysis.tracks import timeline

    return next(stop for stop, other in enumerate(timeline(Run(trace))) if other is event)


def _chosen_pass(trace: Trace, number: int | None) -> Pass | None:
    event = next((event for event in trace.passes if event.number == number), None)
    if event or number is None:
        return event
    if 1 <= number <= trace.pass_count:
        raise ExportError(f"Pass {number} was left out of this long run.")
    raise ExportError(f"Pass {number} does not exist: there are {trace.pass_count}.")
