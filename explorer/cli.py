"""The autograd-explorer command."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import click

from explorer import exports, storage, targets
from explorer.analysis import words
from explorer.trace import Trace


class BadCall(click.ClickException):
    exit_code = 2


class _Command(click.Command):
    """Keeps what follows `--` for the script, and turns the product's refusals into one line and exit status 2."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        context.obj = args[split + 1 :]
        return super().parse_args(context, args[:split])

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (targets.TargetError, exports.ExportError) as error:
            raise BadCall(str(error)) from None


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="autograd-explorer")
def main() -> None:
    """See PyTorch's backward pass, and what is wrong with it.

    A TARGET is a .py script, an .ipynb notebook, a saved .gradtrace file or preset:NAME. Arguments after -- go to the
    script.

    Exit status: 0 for success, 1 if the script failed or there is a warning, an error or a mismatch, 2 for a bad call
    or an unreadable file.
    """


def _command(function: Callable[..., None]) -> click.Command:
    stop_after = click.option(
        "--stop-after", type=click.IntRange(min=1), metavar="N", help="End the script after N passes."
    )
    return main.command(cls=_Command)(stop_after(function))


_output = click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write."
)
_json = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and send the script's output to standard error."
)


def _trace(target: targets.Target, stop_after: int | None) -> Trace:
    if target.is_program:  # A scheduler's SIGTERM keeps the recording, as Ctrl-C does.
        for name in ("SIGTERM", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), _interrupt_unless_forked(os.getpid()))
    return targets.trace_of(target, click.get_current_context().obj, stop_after)


def _interrupt_unless_forked(owner: int) -> Callable[..., None]:
    def handler(number: int, _: object) -> None:
        if os.getpid() != owner:
            os._exit(128 + number)
        raise KeyboardInterrupt

    return handler


@contextlib.contextmanager
def _own_output(exclusive: bool) -> Iterator[TextIO]:
    """Standard output. If `exclusive`, all else that is written there, by C code and at exit too, goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as output:
        if exclusive:
            os.dup2(2, 1)
            sys.stdout = sys.stderr
        yield output


def _say(output: TextIO, text: str) -> None:
    for stream in (sys.stdout, sys.__stdout__):  # The script may have closed or replaced it.
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    print(text, file=output)


def _destination(output: Path, target: targets.Target) -> Path:
    """Checked before a long run, and absolute in case the script changes folder."""
    output = output.absolute()
    if not os.access(output.parent, os.W_OK) or not output.parent.is_dir():
        raise BadCall(f"Cannot write to {output.parent}: no such folder, or no permission.")
    if output.suffix.lower() in targets.PROGRAMS or (target.path and output.resolve() == target.path.resolve()):
        raise BadCall(f"{output.name} is a script or the target itself: choose another output file.")
    return output


def _write(output: Path, content: bytes, trace: Trace, quiet: bool = False) -> None:
    try:
        storage.write_atomically(output, content)
    except OSError as error:
        raise BadCall(f"Cannot write {output}: {error.strerror}.") from None
    never = "" if trace.passes or trace.error else ": the script never called backward() or autograd.grad()"
    if not quiet:
        click.echo(f"Wrote {output} ({words.count(trace.pass_count, 'pass')}{never})", err=True)


@_command
@click.argument("target", required=False)
@click.option("--host", help="Listen on this address instead of loopback. Whoever reaches it can rerun the script.")
@click.option("--port", type=click.IntRange(1, 65535), help="The default is 8501, or the next one that is free.")
@click.option("--no-browser", is_flag=True, help="Do not open a browser.")
def view(target: str | None, host: str | None, port: int | None, no_browser: bool, stop_after: int | None) -> None:
    """Open the app, on TARGET or on the presets."""
    from explorer.ui import server

    if target and (parsed := targets.parse(target)).path and not parsed.is_program:
        targets.trace_of(parsed)  # Refuse a bad file here, not in the browser.
    server.serve(server.Launch(target, click.get_current_context().obj, stop_after), host, port, not no_browser)


@_command
@click.argument("target")
@_output
@click.option("--quiet", is_flag=True, hidden=True)
def record(target: str, output: Path, quiet: bool, stop_after: int | None) -> None:
    """Run TARGET and save its trace. Under torchrun, each rank saves its own."""
    parsed = targets.parse(target)
    if int(os.environ.get("WORLD_SIZE") or 1) > 1 and "RANK" in os.environ:
        output = output.with_suffix(f".rank{os.environ['RANK']}{output.suffix}")
    output = _destination(output, parsed)
    trace = _trace(parsed, stop_after)
    _write(output, storage.encode(trace), trace, quiet)
    sys.exit(1 if trace.error else 0)


@_command
@click.argument("target")
@_json
@click.option("--tree", is_flag=True, help="Add the graph as a text tree, with each leaf's gradient.")
def report(target: str, as_json: bool, tree: bool, stop_after: int | None) -> None:
    """Print TARGET's passes, leaves and findings."""
    from explorer.analysis.findings import diagnose_run
    from explorer.analysis.run import Run
    from explorer.draw import text

    parsed = targets.parse(target)
    with _own_output(as_json) as output:
        run = Run(_trace(parsed, stop_after))
        findings = diagnose_run(run)
        _say(output, json.dumps(text.report_json(run, findings, tree)) if as_json else text.report(run, findings, tree))
    sys.exit(1 if run.trace.error or any(finding.severity != "note" for finding in findings) else 0)


@_command
@click.argument("target")
@_output
@click.option(
    "--pass",
    "number",
    type=int,
    metavar="N",
    help="The pass to draw, from 1. The default is the first fault's, or the last.",
)
@click.option(
    "--part",
    type=click.Choice(["graph", "chart", "viewer"]),
    help="What a .png or .gif shows. The defaults are graph and viewer.",
)
@click.option(
    "--theme", type=click.Choice(["light", "dark"]), help="The default is light; an .html file follows its reader's."
)
def export(target: str, output: Path, number: int | None, part: str | None, theme: Any, stop_after: int | None) -> None:
    """Write a graph (.svg, .png, .pdf, .dot), the whole viewer (.html) or the animation (.gif)."""
    parsed, file_format = targets.parse(target), output.suffix.lower().removeprefix(".")
    if file_format not in exports.FORMATS:
        raise BadCall(
            f"{output.name} must end in "
            f"{words.listing((f'.{name}' for name in exports.FORMATS), 6).replace(' and ', ' or ')}."
        )
    if part in ("chart", "viewer") and file_format not in ("png", "gif"):
        raise BadCall(f"--part {part} is written as .png or .gif.")
    output = _destination(output, parsed)
    trace = _trace(parsed, stop_after)
    texts = (parsed.preset.title, parsed.preset.lesson(parsed.settings or {})) if parsed.preset else ("", "")
    _write(output, exports.export(trace, file_format, number, theme, part, *texts), trace)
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
def compare(a: str, b: str, as_json: bool, tolerance: float, stop_after: int | None) -> None:
    """Compare the gradients of two targets at each optimizer step, or at the end."""
    from explorer.analysis import compare as comparing
    from explorer.draw import text

    first, second = targets.parse(a), targets.parse(b)
    with _own_output(as_json) as output:
        arguments = click.get_current_context().obj
        traces = [targets.trace_in_child(target, arguments, stop_after) for target in (first, second)]
        result = comparing.compare(traces[0], traces[1], tolerance)
        _say(output, json.dumps(text.comparison_json(result)) if as_json else text.comparison_report(result, tolerance))
    sys.exit(0 if result.match else 1)
