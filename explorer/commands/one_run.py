"""The commands that take one run: record, report and export."""

import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from explorer import exports, kinds, targets, terminal
from explorer.analysis import words
from explorer.analysis.coverage import never_called
from explorer.commands.shared import BadCall, command, destination, json_flag, output_option, script_arguments, write
from explorer.draw.graph.framing import DIRECTIONS, FITTED, Framing
from explorer.recorder.ending import Stop, Terminated
from explorer.recorder.options import Options
from explorer.trace import file
from explorer.trace.model import Trace


def _check_kinds(named: Sequence[str], known: Sequence[str]) -> None:
    try:
        kinds.check(named, known)
    except ValueError as error:
        raise BadCall(f"--ignore: {error}") from None


def _say_written(output: Path, trace: Trace) -> None:
    holds = words.count(trace.pass_count, "pass")
    if trace.workers:
        holds += f", and a file beside it for each of {words.count(trace.workers, 'worker')}"
    elif not trace.pass_count and not trace.error:
        holds += f": the script {never_called(trace)}"
    click.echo(f"Wrote {output} ({holds})", err=True)


def _leave_older_file(output: Path, trace: Trace) -> NoReturn:
    click.echo(f"No pass was recorded, so what an earlier run wrote for {output} was left as it is.", err=True)
    sys.exit(1 if trace.error else 0)


def _started_beside(rank: int) -> list[int]:
    """By torchrun, at the same moment. Ranks that are started in another way may run one after the other."""
    own, count = os.environ.get("LOCAL_RANK", ""), os.environ.get("LOCAL_WORLD_SIZE", "")
    if "TORCHELASTIC_RUN_ID" not in os.environ or not own.isdecimal() or not count.isdecimal():
        return []
    first = rank - int(own)
    return [other for other in range(first, first + int(count)) if other != rank]


@command
@click.argument("target")
@output_option()
@click.option("--as-child", is_flag=True, hidden=True)
def record(target: str, output: Path, as_child: bool, options: Options) -> None:
    """Run TARGET and save its trace as it goes. Each rank of torchrun, and each spawned worker, saves its own."""
    parsed = targets.parse(target)
    launched = int(os.environ.get("WORLD_SIZE") or 1)
    if launched > 1 and os.environ.get("RANK", "").isdecimal():
        rank = int(os.environ["RANK"])
        neighbours = tuple(file.rank_path(output.absolute(), other) for other in _started_beside(rank))
        options = dataclasses.replace(options, rank=rank, launched=launched, neighbours=neighbours)
        output = file.rank_path(output, rank)
    output = destination(output, parsed)
    if parsed.program:
        options = dataclasses.replace(options, output=output, workers_output=output)
        on_signal = Stop if as_child else Terminated
        recording = targets.record(parsed, script_arguments(), options, on_signal, quiet=as_child)
        trace = recording.trace
        if recording.write_error:
            raise BadCall(f"Cannot write {output}: {recording.write_error.strerror}.")
        if recording.kept_older_file:
            _leave_older_file(output, trace)
    else:
        trace = targets.trace_of(parsed, (), options)
        write(output, file.encode(trace))
    if not as_child:
        _say_written(output, trace)
    sys.exit(1 if trace.error else 0)


@command
@click.argument("named", metavar="TARGET", nargs=-1, required=True)
@json_flag
@click.option("--tree", is_flag=True, help="Add the graph as a text tree, with each leaf's gradient.")
@click.option("--all", "everything", is_flag=True, help="List every kept pass, step and leaf, not their summary.")
@click.option("--ignore", multiple=True, metavar="KIND", help="Leave out findings of this kind. May be repeated.")
@click.option(
    "--fail-on",
    type=click.Choice(["error", "warning", "note"]),
    default="warning",
    show_default=True,
    help="The mildest finding that makes the exit status 1.",
)
def report(
    named: tuple[str, ...],
    as_json: bool,
    tree: bool,
    everything: bool,
    ignore: tuple[str, ...],
    fail_on: Any,
    options: Options,
) -> None:
    """Print TARGET's findings, then its passes, steps and leaves. The traces of a run's ranks are read together."""
    parsed = [targets.parse(target) for target in named]
    if len(parsed) > 1 and any(target.program or not target.path for target in parsed):
        raise BadCall("Only saved traces can be reported together. A script's own arguments go after --.")
    if ignore and any(target.program for target in parsed):
        _check_kinds(ignore, kinds.from_child() or ignore)  # A slip should not cost a whole run.
    with terminal.own_output(as_json) as output:
        traces = [trace for target in parsed for trace in targets.traces_of(target, script_arguments(), options)]
        from explorer.draw.report.reports import Reports

        _check_kinds(ignore, kinds.known())
        reports = Reports(traces, ignore, fail_on)
        if as_json:
            terminal.say(output, json.dumps(reports.as_json(tree)))
        else:
            terminal.say(output, reports.as_text(tree, everything, terminal.takes_colour(output)))
    sys.exit(1 if reports.failed else 0)


@command
@click.argument("target")
@output_option()
@click.option(
    "--pass",
    "number",
    type=int,
    metavar="N",
    help="The pass to draw or to open on, from 1. The default is the first fault's, or the last.",
)
@click.option(
    "--part",
    type=click.Choice(["graph", "chart", "viewer"]),
    help="What a .png or .gif shows. The defaults are graph and viewer.",
)
@click.option(
    "--theme", type=click.Choice(["light", "dark"]), help="The default is light; an .html file follows its reader's."
)
@click.option(
    "--depth",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many levels of a graph's groups are open. The default is what fits a slide.",
)
@click.option("--direction", type=click.Choice(DIRECTIONS), default="down", help="Which way a graph runs.")
@click.option("--reshapes/--no-reshapes", default=None, help="The default is to show a graph's reshapes if they fit.")
def export(
    target: str, output: Path, number: int | None, part: str | None, theme: Any, options: Options, **choices: Any
) -> None:
    """Write a graph (.svg, .png, .pdf, .dot), the whole viewer (.html) or the animation (.gif)."""
    parsed = targets.parse(target)
    file_format = output.suffix.lower().removeprefix(".")
    if file_format not in exports.FORMATS:
        endings = words.listing((f".{name}" for name in exports.FORMATS), 6).replace(" and ", " or ")
        raise BadCall(f"{output.name} must end in {endings}.")
    if part in ("chart", "viewer") and file_format not in ("png", "gif"):
        raise BadCall(f"--part {part} is written as .png or .gif.")
    framing = Framing(**choices)
    if framing != FITTED and not exports.is_graph(file_format, part):
        raise BadCall("--depth, --direction and --reshapes are for a graph: .svg, .png, .pdf or .dot.")
    output = destination(output, parsed)
    exports.check_tools(file_format, part)
    trace = targets.trace_of(parsed, script_arguments(), options)
    title, lesson = targets.heading(parsed, trace, options)
    reference = targets.reference_run(parsed.preset, parsed.settings or {}, options) if parsed.preset else None
    try:
        content = exports.export(trace, file_format, number, theme, part, title, lesson, framing, reference)
    except exports.ExportError as error:
        if trace.error:  # The script's failure is the cause, and its exit status is 1.
            raise click.ClickException(str(error)) from None
        raise
    if parsed.program and trace.error and not (trace.pass_count or trace.bad_forward) and output.exists():
        _leave_older_file(output, trace)
    write(output, content)
    _say_written(output, trace)
    sys.exit(1 if trace.error else 0)
