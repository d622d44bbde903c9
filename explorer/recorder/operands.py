"""Finds the words that the user's expression has for a tensor that it passed to torch."""

import ast
from collections.abc import Iterable
from types import FrameType

import torch

from explorer.recorder import internals
from explorer.recorder.probe import Operation
from explorer.recorder.variables import reachable, variables
from explorer.trace.parsing import syntax_tree


def name_of_operand(tensor: torch.Tensor, operation: Operation, code: str, frames: Iterable[FrameType]) -> str:
    """Such as "x" or "labels[batch]". Empty unless exactly one operand of `code` can be it."""
    try:
        expression = syntax_tree(code).body[0]
    except (SyntaxError, IndexError, ValueError):
        return ""
    call = expression.value if isinstance(expression, ast.Expr) else expression
    values = dict(variables(list(frames)[:1]))
    operands = _operands(call)
    candidates = (
        [part for part in operands if isinstance(part, ast.Name) and values.get(part.id) is tensor][:1]
        or _by_position(tensor, operation, call)
        or [part for part in operands if _holds(values.get(_variable_of(part)), tensor)]
    )
    return ast.get_source_segment(code, candidates[0]) or "" if len(candidates) == 1 else ""


def _operands(call: ast.AST) -> list[ast.expr]:
    match call:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right) | ast.Subscript(left, right):
            return [left, right]
        case ast.Call(function, args, keywords):
            receiver = [function.value] if isinstance(function, ast.Attribute) else []
            return [*receiver, *args, *(keyword.value for keyword in keywords)]
    return []


def _by_position(tensor: torch.Tensor, operation: Operation, call: ast.AST) -> list[ast.expr]:
    """Where the expression is the operation itself, and not a call of something that ran it."""
    match call:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            written = [left, right]
        case ast.Call(ast.Attribute(receiver, name), args) if name == operation.name:
            written = args if len(args) == len(operation.args) else [receiver, *args]
        case _:
            return []
    if len(written) != len(operation.args) or any(isinstance(part, ast.Starred) for part in written):
        return []
    return [part for part, given in zip(written, operation.args) if given is tensor][:1]


def _variable_of(part: ast.expr) -> str:
    """The `x` of `x[i].view(-1)`."""
    while isinstance(part, ast.Attribute | ast.Subscript | ast.Call):
        part = part.func if isinstance(part, ast.Call) else part.value
    return part.id if isinstance(part, ast.Name) else ""


def _holds(value: object, tensor: torch.Tensor) -> bool:
    """Whether `tensor` is in `value`, or is a view of it."""
    base = internals.base_of(tensor)
    return any(found is tensor or found is base for _, found in reachable([("", value)]))
