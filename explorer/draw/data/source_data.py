"""The program's text, highlighted, and the places in it."""

import functools
import re
from collections.abc import Hashable
from typing import NamedTuple

from pygments.lexers import PythonLexer
from pygments.token import Comment, Keyword, Number, String

from explorer.draw.data.schema import Row, Shown
from explorer.trace.model import Source, Trace

MOST_HIGHLIGHTED = 60_000  # Characters.
MOST_REMEMBERED, LONGEST_REMEMBERED = 1000, 200  # Lines, and the characters in one.
_SPANS_LINES = re.compile(r"\"\"\"|'''|\\\n|\r")  # A string might.
_TOKENS = {"comment": Comment, "keyword": Keyword, "string": String, "number": Number}


class Token(NamedTuple):
    kind: str  # Empty for plain text.
    text: str


class Listing(Shown, frozen=True):
    name: str
    lines: list[list[Token]]


class Place(Row, frozen=True):
    source: int
    line: int
    where: str


def places(trace: Trace) -> list[Place]:
    return [Place(place.source, place.line, trace.where(index)) for index, place in enumerate(trace.places)]


def listing(source: Source) -> Listing:
    lines: list[list[Token]] = [[]]
    for kind, text in _tokens(source.text):
        for index, part in enumerate(text.split("\n")):
            if index:
                lines.append([])
            line = lines[-1]
            if line and line[-1].kind == kind:
                line[-1] = Token(kind, line[-1].text + part)
            elif part:
                line.append(Token(kind, part))
    return Listing(_name(source), lines if lines[-1] else lines[:-1])


def _name(source: Source) -> str:
    if not source.cell:
        return source.name
    in_a_file = source.name.lower().endswith(".ipynb")  # A live kernel makes up a name for each cell.
    return f"{source.name}, cell {source.cell}" if in_a_file else f"cell {source.cell}"


def _tokens(text: str) -> list[Token]:
    if len(text) >= MOST_HIGHLIGHTED:
        return [Token("", text)]
    lines = text.removesuffix("\n").split("\n")
    if _SPANS_LINES.search(text) or max(map(len, lines)) > LONGEST_REMEMBERED:
        return _lexed(text)
    return [token for line in lines for token in _lexed_line(line)]


def _lexed(text: str) -> list[Token]:
    return [Token(_kind(token), piece) for token, piece in PythonLexer(stripnl=False).get_tokens(text)]


# A new setting or an edit changes only a line or two of the program.
_lexed_line = functools.lru_cache(MOST_REMEMBERED)(_lexed)


@functools.cache
def _kind(token: Hashable) -> str:
    return next((name for name, kind in _TOKENS.items() if token in kind), "")
