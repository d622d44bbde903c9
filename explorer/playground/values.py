"""Changes one value of a leaf by editing the program, so that the text on the page is always the text that ran."""

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from explorer.trace.model import ABSENT, Leaf, LeafId, Trace
from explorer.trace.parsing import syntax_tree

MOST_ELEMENTS = 32  # In a leaf that counts as small.
SAME = 1e-6  # The relative difference that storing a number as float32 can explain.
_PATH = re.compile(r"(\w+)(\.\w+|\[\d+\]|\['\w+'\])*")
_NO_GRAD = "torch.no_grad()"


@dataclass(frozen=True)
class Element:
    """One number of a leaf, as the first backward pass to the leaf began."""

    leaf: LeafId
    owner: str  # The leaf as the program can write it: "model[0].weight".
    index: tuple[int, ...]
    position: int  # In the flattened leaf.
    value: float  # The shortest number that rounds to it.
    first_line: int  # Of the first top-level statement that may use the leaf.

    @property
    def name(self) -> str:
        return f"{self.owner}[{', '.join(map(str, self.index))}]" if self.index else self.owner


def elements(code: str, trace: Trace) -> list[Element]:
    """Those of the small leaves that a line can set before their first use."""
    first_lines = _first_lines(code, trace)
    found = []
    for leaf_id, leaf in _small_leaves(trace):
        if _obstacle(leaf, leaf_id, first_lines):
            continue
        owner = re.sub(r"\.(\d+)", r"[\1]", leaf.name)
        numbers = leaf.value.values().astype(leaf.value.dtype)
        for position, index in enumerate(itertools.product(*map(range, leaf.value.shape))):
            found.append(Element(leaf_id, owner, index, position, float(str(numbers[position])), first_lines[leaf_id]))
    return found


def named(code: str, trace: Trace, name: str) -> Element | None:
    return next((element for element in elements(code, trace) if element.name == name), None)


def left_out(code: str, trace: Trace) -> dict[str, list[str]]:
    """The names of the other small leaves, by the reason."""
    first_lines = _first_lines(code, trace)
    names: dict[str, list[str]] = {}
    for leaf_id, leaf in _small_leaves(trace):
        if reason := _obstacle(leaf, leaf_id, first_lines):
            names.setdefault(reason, []).append(leaf.name)
    return names


def with_value(code: str, element: Element, value: float) -> str:
    """Where the program spells the number out, that is replaced. Otherwise a line that sets it is added."""
    lines = code.split("\n")
    statements = syntax_tree(code).body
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


def _small_leaves(trace: Trace) -> list[tuple[LeafId, Leaf]]:
    return [(leaf_id, leaf) for leaf_id, leaf in trace.numbered_leaves() if leaf.value.size <= MOST_ELEMENTS]


def _obstacle(leaf: Leaf, leaf_id: LeafId, first_lines: dict[LeafId, int]) -> str:
    if leaf_id not in first_lines:
        return "A control needs a recorded backward pass that reaches the leaf."
    if leaf.value.sampled or not leaf.value.finite:
        return "A control needs values that are all recorded and finite."
    if first_lines[leaf_id] == ABSENT:
        return "A control needs a variable that gets the leaf above the line, loop or block that first uses it."
    return ""


def _first_lines(code: str, trace: Trace) -> dict[LeafId, int]:
    statements = syntax_tree(code).body
    uses = _uses(trace)
    return {leaf: _first_line(statements, trace.leaves[leaf].name, lines) for leaf, lines in uses.items()}


def _uses(trace: Trace) -> dict[LeafId, set[int]]:
    """For each leaf in a graph, the lines that compute with it or start a pass to it."""
    lines: dict[LeafId, set[int]] = defaultdict(set)
    for event in trace.passes:
        graph = trace.graphs[event.graph]
        uses = [(root, event.place) for root in graph.roots]
        uses += [(edge, user.place) for user in graph.nodes for edge in user.edges]
        for node, place in uses:
            if node != ABSENT and graph.nodes[node].leaf != ABSENT:
                lines[graph.nodes[node].leaf].add(trace.places[place].line)
    return lines


def _first_line(statements: list[ast.stmt], name: str, lines: set[int]) -> int:
    """Where the first top-level statement that may use the leaf starts. ABSENT if no variable holds it by then."""
    path = _PATH.fullmatch(name)
    running = [statement for statement in statements if not isinstance(statement, ast.FunctionDef)]
    binder = next((statement for statement in running if path and path[1] in _names(statement, ast.Store)), None)
    if binder is None:
        return ABSENT
    users = _leading_to(statements, lines)
    first = next((statement for statement in running[running.index(binder) :] if statement in users), binder)
    return first.lineno if first.lineno > (binder.end_lineno or 0) else ABSENT


def _leading_to(statements: list[ast.stmt], lines: set[int]) -> list[ast.stmt]:
    """The statements that hold one of the lines, or name a function that leads to one."""
    found = [each for each in statements if any(each.lineno <= line <= (each.end_lineno or 0) for line in lines)]
    for statement in found:  # It grows on the way.
        if isinstance(statement, ast.FunctionDef):
            found += [each for each in statements if each not in found and statement.name in _names(each, ast.Load)]
    return found


def _names(statement: ast.stmt, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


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
    return number if isinstance(written, int | float) and np.isclose(written, element.value, SAME, 0) else None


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
