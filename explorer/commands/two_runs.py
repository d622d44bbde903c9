"""The commands that can take two runs: compare and view."""

import json
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from explorer import targets, terminal
from explorer.commands.shared import BadCall, command, destination, json_flag, output_option, script_arguments, write
from explorer.recorder.options import Options
from explorer.runners import ctrl_c


class _Side(NamedTuple):
    text: str
    target: targets.Target
    arguments: list[str]


def _comparing(function: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--args-a", metavar="ARGS", help="Arguments for script A alone, in quotes."),
        click.option("--args-b", metavar="ARGS", help="The same for B. With either, B may be left out if it is A."),
        click.option(
            "--tolerance",
            type=click.FloatRange(min=0),
            default=1e-4,
            show_default=True,
            help="The largest relative error that matches.",
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def _sides(a: str | None, b: str | None, args_a: str | None, args_b: str | None) -> list[_Side]:
    """As many as were named."""
    has_own_arguments = args_a is not None or args_b is not None
    if a is None and has_own_arguments:
        raise BadCall("--args-a and --args-b need a script.")
    if b is None and has_own_arguments:
        b = a
    named = ((a, args_a, "--args-a"), (b, args_b, "--args-b"))
    return [_side(text, own or "", flag) for text, own, flag in named if text is not None]


def _side(text: str, own: str, flag: str) -> _Side:
    """A side's own arguments come last, so that they override the shared ones."""
    target = targets.parse(text)
    if own and not target.program:
        raise BadCall(f"{flag} is for a script, and {text} is not one.")
    lexer = shlex.shlex(own, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""  # A backslash is part of a path.
    try:
        return _Side(text, target, [*script_arguments(), *lexer])
    except ValueError as error:
        raise BadCall(f"{flag}: {error}.") from None


@command
@click.argument("a", metavar="[TARGET]", required=False)
@click.argument("b", required=False)
@click.option("--host", help="Listen on this address instead of loopback. Whoever reaches it can rerun the script.")
@click.option("--port", type=click.IntRange(1, 65535), help="The default is 8501, or the next one that is free.")
@click.option("--no-browser", is_flag=True, help="Do not open a browser.")
@_comparing
def view(
    host: str | None, port: int | None, no_browser: bool, tolerance: float, options: Options, **named: str | None
) -> None:
    """Open the app: on TARGET, on how B differs from it, or on the presets."""
    from explorer.ui import server

    sides = _sides(**named)
    for side in sides:
        if side.target.path and not side.target.program:
            targets.trace_of(side.target)  # Refuse a bad file here, not in the browser.
    launch = server.Launch(
        target=sides[0].text if sides else None,
        arguments=sides[0].arguments if sides else [],
        second=sides[1].text if sides[1:] else None,
        second_arguments=sides[1].arguments if sides[1:] else [],
        tolerance=tolerance,
        every=options.every,
        start_at=options.start_at,
        stop_after=options.stop_after,
        check=options.check,
        terms=options.terms,
    )
    ctrl_c.listen()
    server.serve(launch, host, port, not no_browser)


@command
@click.argument("a")
@click.argument("b", required=False)
@json_flag
@output_option("Also write the viewer, coloured by difference, to this .html file.", required=False)
@_comparing
def compare(as_json: bool, output: Path | None, tolerance: float, options: Options, **named: str | None) -> None:
    """Compare the gradients of two targets at each optimizer step, or at the end, and say where the runs part."""
    from explorer.analysis.comparing import compare as comparing
    from explorer.draw.comparing.comparison import comparison_json, comparison_report

    sides = _sides(**named)
    if len(sides) < 2:
        raise BadCall("Name a second target, or give this one other arguments with --args-b.")
    if output and output.suffix.lower() != ".html":
        raise BadCall(f"{output.name} must end in .html.")
    for side in sides:
        output = output and destination(output, side.target)
    ctrl_c.listen()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Or a script would be left running.
    with terminal.own_output(as_json) as stream:
        first, second = (targets.trace_in_child(side.target, side.arguments, options) for side in sides)
        result = comparing.compare(first, second, tolerance)
        terminal.say(stream, json.dumps(comparison_json(result)) if as_json else comparison_report(result))
    if output:
        from explorer.draw import page
        from explorer.draw.comparing.compared_page import compared_page_data, compared_title

        title = compared_title(result, targets.labels(*(side.text for side in sides)))
        write(output, page.document(compared_page_data(result, title=title), title).encode())
        click.echo(f"Wrote {output}", err=True)
    sys.exit(0 if result.match else 1)
