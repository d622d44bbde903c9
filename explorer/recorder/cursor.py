"""How an interpreter tells the recorder where its program is. Such a program has no Python frames of its own."""

import ast
import dis
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Use(NamedTuple):
    """What becomes of an expression's value."""

    name: str = ""  # The variable that it goes straight into.
    returned: bool = False  # Then `name` is the caller's.
    guard: bool = False  # It only decides a branch.


class _Code(NamedTuple):
    co_filename: str
    co_flags: int = 0


@dataclass(eq=False)
class Scope:
    """The variables of the program, or of a call in it. It stands in for a frame, hence the names of its fields."""

    f_code: _Code
    f_globals: dict[str, Any]
    f_locals: Mapping[str, Any]
    f_lineno: int = 0
    f_trace: Callable[["Scope", str, None], object] | None = None


class Cursor:
    def __init__(self, filename: str, variables: dict[str, Any]) -> None:
        self.filename = filename
        self.node: ast.expr | ast.stmt = ast.Pass(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
        self.use = Use()
        self.scopes = [Scope(_Code(filename), variables, variables)]  # The innermost is last.

    @property
    def span(self) -> dis.Positions:
        """As in Python's own code, a method in a chain of several lines starts at its name."""
        node = self.node
        member = node.func if isinstance(node, ast.Call) else node
        if isinstance(member, ast.Attribute) and member.end_lineno != node.lineno:
            start = (member.end_col_offset or 0) - len(member.attr)
            return dis.Positions(member.end_lineno, node.end_lineno, start, node.end_col_offset)
        return dis.Positions(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)

    @property
    def iterates(self) -> bool:
        """It is at a loop, or at the targets that a value is unpacked into."""
        unpacks = isinstance(self.node, ast.Tuple | ast.List) and isinstance(self.node.ctx, ast.Store)
        return unpacks or isinstance(self.node, ast.For | ast.ListComp | ast.DictComp | ast.GeneratorExp)

    @property
    def assigns_item(self) -> bool:
        return isinstance(self.node, ast.Subscript) and isinstance(self.node.ctx, ast.Store)

    @property
    def line(self) -> int:
        return self.span.lineno or 1

    def run(self, interpret: Callable[[], object]) -> None:
        """On the stack, the frame of this call counts as the user's code."""
        interpret()

    def enter(self, variables: Mapping[str, Any]) -> None:
        outermost = self.scopes[0]
        self.scopes.append(Scope(outermost.f_code, outermost.f_globals, variables, f_trace=outermost.f_trace))

    def leave(self) -> None:
        self.scopes.pop()

    def begin_line(self, line: int) -> None:
        scope = self.scopes[-1]
        scope.f_lineno = line
        if scope.f_trace:
            scope.f_trace(scope, "line", None)


RUN = Cursor.run.__code__
