"""The autograd-explorer command."""

import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from explorer import exports, kinds, targets, terminal
from explorer.analysis import words
from explorer.draw.framing import DIRECTIONS, FITTED, Framing
from explorer.recorder.ending import Stop
from explorer.recorder.options import Options
from explorer.trace import file
from explorer.trace.model import Trace

# Nothing above may import torch or NumPy: a recorded script sets their environment first.


class BadCall(click.ClickException):
    exit_code = 2


class _Command(click.Command):
    """Keeps what follows `--` for the script, and turns the product's refusals into one line and exit status 2."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        context.obj = args[split + 1 :]
        own = args[:split]
        while "-m" in own[:-1]:
            at = own.index("-m")
            own[at : at + 2] = [targets.MODULE + own[at + 1]]
        return super().parse_args(context, own)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (targets.TargetError, exports.ExportError) as error:
            raise BadCall(str(error)) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="autograd-explorer")
def main() -> None:
    """See PyTorch's backward pass, and what is wrong with it.

    A TARGET is a .py script, -m MODULE, an .ipynb notebook, a saved .gradtrace file or preset:NAME. Arguments after --
    go to the script.

    Exit status: 0 for success, 1 if the script failed or there is a warning, an error or a mismatch, 2 for a bad call
    or an unreadable file.
    """


def _count(flag: str, help_text: str, default: int | None = None) -> Any:
    return click.option(flag, type=click.IntRange(min=1), default=default, metavar="N", help=help_text)


def _command(function: Callable[..., None]) -> click.Command:
    """Every command may record, so each takes the flags for that, as one `options`."""

    @_count("--every", "After the first few steps, record one in N in full, and watch the others lightly.", 1)
    @_count("--start-at", "Only watch the passes before N lightly.", 1)
    @_count("--stop-after", "End the script after N passes.")
    @click.option("--check", is_flag=True, help="Test each custom autograd.Function against finite differences.")
    @click.option("--terms", is_flag=True, help="Measure the gradient of each term of the loss, on a few passes.")
    @functools.wraps(function)
    def with_options(
        every: int, start_at: int, stop_after: int | None, check: bool, terms: bool, **others: Any
    ) -> None:
        options = Options(every=every, start_at=start_at, stop_after=stop_after, check=check, terms=terms)
        function(options=options, **others)

    return main.command(cls=_Command)(with_options)


_output = click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write."
)
_json = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and send the script's output to standard error."
)


def _arguments() -> list[str]:
    """The script's."""
    return list(click.get_current_context().obj)


def _destination(output: Path, target: targets.Target) -> Path:
    """Checked before a long run, and absolute in case the script changes folder."""
    output = output.absolute()
    if not os.access(output.parent, os.W_OK) or not output.parent.is_dir():
        raise BadCall(f"Cannot write to {output.parent}: no such folder, or no permission.")
    if output.suffix.lower() in targets.PROGRAMS or (target.path and output.resolve() == target.path.resolve()):
        raise BadCall(f"{output.name} is a script or the target itself: choose another output file.")
    return output


def _write(output: Path, content: bytes) -> None:
    try:
        file.write_atomically(output, content)
    except OSError as error:
        raise BadCall(f"Cannot write {output}: {error.strerror}.") from None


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
        holds += ": the script never called backward() or autograd.grad()"
    click.echo(f"Wrote {output} ({holds})", err=True)


@_command
@click.argument("target", required=False)
@click.option("--host", help="Listen on this address instead of loopback. Whoever reaches it can rerun the script.")
@click.option("--port", type=click.IntRange(1, 65535), help="The default is 8501, or the next one that is free.")
@click.option("--no-browser", is_flag=True, help="Do not open a browser.")
def view(target: str | None, host: str | None, port: int | None, no_browser: bool, options: Options) -> None:
    """Open the app, on TARGET or on the presets."""
    from explorer.ui import server

    if target and (parsed := targets.parse(target)).path and not parsed.program:
        targets.trace_of(parsed)  # Refuse a bad file here, not in the browser.
    server.serve(
        server.Launch(
            target, _arguments(), options.every, options.start_at, options.stop_after, options.check, options.terms
        ),
        host,
        port,
        not no_browser,
    )


@_command
@click.argument("target")
@_output
@click.option("--as-child", is_flag=True, hidden=True)
def record(target: str, output: Path, as_child: bool, options: Options) -> None:
    """Run TARGET and save its trace as it goes. Each rank of torchrun, and each spawned worker, saves its own."""
    parsed = targets.parse(target)
    if int(os.environ.get("WORLD_SIZE") or 1) > 1 and os.environ.get("RANK", "").isdecimal():
        options = dataclasses.replace(options, rank=int(os.environ["RANK"]))
        output = file.rank_path(output, int(os.environ["RANK"]))
    output = _destination(output, parsed)
    if parsed.program:
        options = dataclasses.replace(options, output=output, workers_output=output)
        recording = targets.record(parsed, _arguments(), options, Stop if as_child else KeyboardInterrupt, as_child)
        trace = recording.trace
        if recording.write_error:
            raise BadCall(f"Cannot write {output}: {recording.write_error.strerror}.")
        if recording.kept_older_file:
            click.echo(f"No pass was recorded, so the older {output} was left as it is.", err=True)
            sys.exit(1 if trace.error else 0)
    else:
        trace = targets.trace_of(parsed, (), options)
        _write(output, file.encode(trace))
    if not as_child:
        _say_written(output, trace)
    sys.exit(1 if trace.error else 0)


@_command
@click.argument("named", metavar="TARGET", nargs=-1, required=True)
@_json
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
        traces = [trace for target in parsed for trace in targets.traces_of(target, _arguments(), options)]
        from explorer.draw.reports import Reports

        _check_kinds(ignore, kinds.known())
        reports = Reports(traces, ignore, fail_on)
        if as_json:
            terminal.say(output, json.dumps(reports.as_json(tree)))
        else:
            terminal.say(output, reports.as_text(tree, everything, terminal.takes_colour(output)))
    sys.exit(1 if reports.failed else 0)


@_command
@click.argument("target")
@_output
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
    parsed, file_format = targets.parse(target), output.suffix.lower().removeprefix(".")
    if file_format not in exports.FORMATS:
        endings = words.listing((f".{name}" for name in exports.FORMATS), 6).replace(" and ", " or ")
        raise BadCall(f"{output.name} must end in {endings}.")
    if part in ("chart", "viewer") and file_format not in ("png", "gif"):
        raise BadCall(f"--part {part} is written as .png or .gif.")
    framing = Framing(**choices)
    if framing != FITTED and not exports.is_graph(file_format, part):
        raise BadCall("--depth, --direction and --reshapes are for a graph: .svg, .png, .pdf or .dot.")
    output = _destination(output, parsed)
    exports.check_tools(file_format, part)
    trace = targets.trace_of(parsed, _arguments(), options)
    texts = targets.heading(parsed, trace, options)
    try:
        _write(output, exports.export(trace, file_format, number, theme, part, *texts, framing=framing))
    except exports.ExportError as error:
        if trace.error:  # The script's failure is the cause, and its exit status is 1.
            raise click.ClickException(str(error)) from None
        raise
    _say_written(output, trace)
    sys.exit(1 if trace.error else 0)


@_command
@click.argument("a")
@click.argument("b")
@_json
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    default=1e-4,
    show_default=True,
    help="The largest relative error that matches.",
)
def compare(a: str, b: str, as_json: bool, tolerance: float, options: Options) -> None:
    """Compare the gradients of two targets at each optimizer step, or at the end."""
    from explorer.analysis import compare as comparing
    from explorer.draw.comparison import comparison_json, comparison_report

    first, second = targets.parse(a), targets.parse(b)
    with terminal.own_output(as_json) as output:
        traces = [targets.trace_in_child(target, _arguments(), options) for target in (first, second)]
        result = comparing.compare(traces[0], traces[1], tolerance)
        terminal.say(output, json.dumps(comparison_json(result)) if as_json else comparison_report(result, tolerance))
    sys.exit(0 if result.match else 1)
