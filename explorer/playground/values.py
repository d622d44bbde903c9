"""Changes one value of a leaf by editing the program, so that the text on the page is always the text that ran."""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from explorer.trace.model import ABSENT, Leaf, LeafId, Trace

MOST_ELEMENTS = 32  # In a leaf that counts as small.
_PATH = re.compile(r"(\w+)(\.\w+|\[\d+\])*")
_NO_GRAD = "torch.no_grad()"


@dataclass(frozen=True)
class Element:
    """One number of a leaf, as it was when the leaf was first used."""

    leaf: LeafId
    owner: str  # The leaf as the program can write it: "model[0].weight".
    index: tuple[int, ...]
    position: int  # In the flattened leaf.
    value: float  # The shortest number that rounds to it.
    first_line: int  # That uses the leaf.

    @property
    def name(self) -> str:
        return f"{self.owner}[{', '.join(map(str, self.index))}]" if self.index else self.owner


def elements(code: str, trace: Trace) -> list[Element]:
    """Those of the small leaves that are made once, outside any loop."""
    statements = ast.parse(code).body
    first_lines = _first_lines(trace)
    found = []
    for leaf_id, leaf in trace.numbered_leaves():
        line = first_lines.get(leaf_id)
        path = _PATH.fullmatch(leaf.name)
        if not (path and line and _is_small(leaf) and _is_bound_once(statements, path[1], line)):
            continue
        owner = re.sub(r"\.(\d+)", r"[\1]", leaf.name)
        numbers = leaf.value.values().astype(leaf.value.dtype)
        for position, index in enumerate(itertools.product(*map(range, leaf.value.shape))):
            found.append(Element(leaf_id, owner, index, position, float(str(numbers[position])), line))
    return found


def with_value(code: str, element: Element, value: float) -> str:
    """Where the program spells the number out, that is replaced. Otherwise a line that sets it is added."""
    lines = code.split("\n")
    statements = ast.parse(code).body
    before = list(itertools.takewhile(lambda statement: (statement.end_lineno or 0) < element.first_line, statements))
    number = _spelled_out(before, element)
    if number and number.lineno == number.end_lineno:
        line = lines[number.lineno - 1].encode()  # Python counts columns in bytes.
        start, rest = line[: number.col_offset].decode(), line[number.end_col_offset :].decode()
        lines[number.lineno - 1] = f"{start}{value}{rest}"
        return "\n".join(lines)
    last = before[-1]
    setting = f"{_target(element)} = {value}"
    if _is_no_grad(last) and last.body[0].lineno > last.lineno:
        indent = lines[last.body[0].lineno - 1][: last.body[0].col_offset]
        added = [indent + setting]
    else:
        added = [f"with {_NO_GRAD}:", f"    {setting}"]
    lines[last.end_lineno : last.end_lineno] = added
    return "\n".join(lines)


def _is_small(leaf: Leaf) -> bool:
    value = leaf.value
    whole = bool(value.data) and not value.sampled and value.finite
    return whole and value.size <= MOST_ELEMENTS and value.dtype in ("float32", "float64")


def _first_lines(trace: Trace) -> dict[LeafId, int]:
    """The line that first uses each leaf that is in a graph."""
    lines: dict[LeafId, int] = {}
    for graph in trace.graphs:
        for user in graph.nodes:
            for child in (graph.nodes[edge] for edge in user.edges if edge != ABSENT):
                lines.setdefault(child.leaf, trace.places[user.place].line)
    return lines


def _is_bound_once(statements: list[ast.stmt], name: str, before_line: int) -> bool:
    def binds(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name

    binders = [
        statement
        for statement in statements
        for node in ast.walk(statement)
        if isinstance(node, ast.Assign) and any(binds(part) for target in node.targets for part in ast.walk(target))
    ]
    return len(binders) == 1 and isinstance(binders[0], ast.Assign) and (binders[0].end_lineno or 0) < before_line


def _is_no_grad(statement: ast.stmt) -> TypeGuard[ast.With]:
    return isinstance(statement, ast.With) and ast.unparse(statement.items[0]) == _NO_GRAD


def _target(element: Element) -> str:
    return element.name if element.index else f"{element.owner}[()]"


def _spelled_out(statements: list[ast.stmt], element: Element) -> ast.expr | None:
    """The number that the last assignment to the element gives it, if that is the value that was measured."""
    number = None
    for target, value in _assignments(statements):
        if target == _target(element):
            number = value
        elif target == element.owner:
            number = _inside_tensor(value, element.index)
    try:
        written = ast.literal_eval(number) if number else None
    except (ValueError, TypeError):
        return None
    return number if isinstance(written, int | float) and np.isclose(written, element.value, 1e-6, 0) else None


def _assignments(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    for statement in statements:
        if _is_no_grad(statement):
            yield from _assignments(statement.body)
        elif isinstance(statement, ast.Assign):
            target, value = statement.targets[0], statement.value
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                yield from zip(map(ast.unparse, target.elts), value.elts)
            else:
                yield ast.unparse(target), value


def _inside_tensor(value: ast.expr, index: tuple[int, ...]) -> ast.expr | None:
    if not (isinstance(value, ast.Call) and ast.unparse(value.func) == "torch.tensor" and value.args):
        return None
    part = value.args[0]
    for position in index:
        if not isinstance(part, ast.List | ast.Tuple) or position >= len(part.elts):
            return None
        part = part.elts[position]
    return part
