"""What all the commands have in common: flags, the script's arguments, refusals and output files."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from explorer import exports, targets
from explorer.recorder.options import Options
from explorer.trace import file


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


def _count(flag: str, help_text: str, default: int | None = None) -> Any:
    return click.option(flag, type=click.IntRange(min=1), default=default, metavar="N", help=help_text)


def command(function: Callable[..., None]) -> click.Command:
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

    return click.command(cls=_Command)(with_options)


def output_option(help_text: str = "The file to write.", required: bool = True) -> Any:
    path = click.Path(dir_okay=False, path_type=Path)
    return click.option("-o", "--output", required=required, type=path, help=help_text)


json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, and send the script's output to standard error."
)


def script_arguments() -> list[str]:
    return list(click.get_current_context().obj)


def destination(output: Path, target: targets.Target) -> Path:
    """Checked before a long run, and absolute in case the script changes folder."""
    output = output.absolute()
    if not os.access(output.parent, os.W_OK) or not output.parent.is_dir():
        raise BadCall(f"Cannot write to {output.parent}: no such folder, or no permission.")
    if output.suffix.lower() in targets.PROGRAMS or (target.path and output.resolve() == target.path.resolve()):
        raise BadCall(f"{output.name} is a script or the target itself: choose another output file.")
    return output


def write(output: Path, content: bytes) -> None:
    try:
        file.write_atomically(output, content)
    except OSError as error:
        raise BadCall(f"Cannot write {output}: {error.strerror}.") from None
