"""The command's standard output: kept apart from the script's where asked, and in characters that it can show."""

import codecs
import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO

_IN_ASCII = {
    **{"└": "`", "├": "+", "│": "|", "⋯": "...", "…": "...", "·": "-", "×": "x", "–": "-", "→": "->"},
    **{"∞": "inf", "≈": "~", "±": "+/-", "�": "?", "∂": "d", "≠": "!="},
}


@contextlib.contextmanager
def own_output(exclusive: bool) -> Iterator[TextIO]:
    """Standard output. If `exclusive`, all else that is written there, by C code and at exit too, goes to stderr."""
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as output:
        if exclusive:
            os.dup2(2, 1)
            sys.stdout = sys.stderr
        yield output


def takes_colour(output: TextIO) -> bool:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return False
    old_console = sys.platform == "win32" and not {"WT_SESSION", "TERM"} & set(os.environ)  # It prints the codes.
    return output.isatty() and not old_console


def say(output: TextIO, text: str) -> None:
    for stream in (sys.stdout, sys.__stdout__):  # The script may have closed or replaced it.
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    print(fitted(text, output), file=output)


def fitted(text: str, output: TextIO | None) -> str:
    """With ASCII for its symbols, unless `output` can show them."""
    encoding = getattr(output, "encoding", None) or "utf-8"
    return text if codecs.lookup(encoding).name.startswith("utf") else text.translate(str.maketrans(_IN_ASCII))
