"""A formula as a tree that can be both run and written out. It is parsed from Python's syntax, never executed."""

import ast
import operator
from collections.abc import Mapping

import msgspec

from explorer.analysis import words
from explorer.trace.parsing import syntax_tree


class Term(msgspec.Struct, frozen=True):
    """`form` is how it is written, with {0}, {1} and {2} for its arguments."""

    op: str
    form: str
    args: tuple["Term", ...] = ()
    value: str = ""  # The symbol of a "read", or the digits of a "number": JSON has no infinity.


_CHOICE, _TEST, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(7)  # How tightly each binds.
_OPERATORS: dict[type, tuple[str, str, int]] = {
    ast.Add: ("add", " + ", _SUM),
    ast.Sub: ("sub", " − ", _SUM),
    ast.Mult: ("mul", " · ", _PRODUCT),
    ast.Div: ("div", " / ", _PRODUCT),
    ast.MatMult: ("matmul", " @ ", _PRODUCT),
    ast.Pow: ("pow", "^", _POWER),
    ast.Gt: ("gt", " > ", _TEST),
    ast.GtE: ("ge", " ≥ ", _TEST),
    ast.Lt: ("lt", " < ", _TEST),
    ast.LtE: ("le", " ≤ ", _TEST),
    ast.Eq: ("eq", " == ", _TEST),
    ast.NotEq: ("ne", " ≠ ", _TEST),
    ast.And: ("and", " and ", _TEST),
    ast.Or: ("or", " or ", _TEST),
}
_BINDING = {op: binding for op, _, binding in _OPERATORS.values()} | {"if": _CHOICE, "neg": _SIGN}
_FUNCTIONS = {"sigmoid": "σ({0})", "cdf": "Φ({0})", "pdf": "φ({0})", "abs": "|{0}|", "sqrt": "√({0})", "sum": "Σ({0})"}
_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_RAISED = {"2.0": "²", "3.0": "³"}


def parse(formula: str, numbers: Mapping[str, float]) -> Term:
    """Names in `numbers` become those numbers."""
    [statement] = syntax_tree(formula).body
    assert isinstance(statement, ast.Expr)
    return _term(statement.value, numbers)


def symbols(term: Term) -> set[str]:
    return {term.value} if term.op == "read" else set().union(*map(symbols, term.args))


def _term(node: ast.expr, numbers: Mapping[str, float]) -> Term:
    def of(child: ast.expr) -> Term:
        return _term(child, numbers)

    match node:
        case ast.Constant(value=int() | float() as value):
            return _number(value)
        case ast.Name(id=name):
            return _number(numbers[name]) if name in numbers else Term("read", "", value=name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Term("neg", "−" + _slot(0, of(operand), _POWER), (of(operand),))
        case ast.BinOp(left, op, right):
            return _binary(type(op), of(left), of(right))
        case ast.Compare(left, [comparison], [right]):
            return _binary(type(comparison), of(left), of(right))
        case ast.BoolOp(joiner, [left, right]):
            return _binary(type(joiner), of(left), of(right))
        case ast.IfExp(test, body, otherwise):
            return Term("if", "{1} if {0} else {2}", (of(test), of(body), of(otherwise)))
        case ast.Attribute(value=matrix, attr="T"):
            return Term("transpose", "{0}ᵀ", (of(matrix),))
        case ast.Call(func=ast.Name(id=name), args=args):
            slots = ", ".join(f"{{{position}}}" for position in range(len(args)))
            return Term(name, _FUNCTIONS.get(name, f"{name}({slots})"), tuple(map(of, args)))
    raise NotImplementedError(f"A formula cannot hold {ast.unparse(node)}.")


def _number(value: float) -> Term:
    return Term("number", words.number(value), value=repr(float(value)).replace("inf", "Infinity"))


def _binary(kind: type, left: Term, right: Term) -> Term:
    op, sign, binding = _OPERATORS[kind]
    if op in _FOLDS and left.op == right.op == "number":
        return _number(_FOLDS[op](float(left.value), float(right.value)))
    if (op in ("mul", "div", "pow") and _is(right, 1)) or (op in ("add", "sub") and _is(right, 0)):
        return left
    if op == "mul" and _is(left, 1):
        return right
    if op == "pow" and right.value in _RAISED:
        return Term(op, _slot(0, left, _ATOM) + _RAISED[right.value], (left, right))
    least_left = _ATOM if op == "pow" else binding
    least_right = binding if op in ("and", "or") else binding + 1
    return Term(op, _slot(0, left, least_left) + sign + _slot(1, right, least_right), (left, right))


def _is(term: Term, number: float) -> bool:
    return term.op == "number" and float(term.value) == number


def _slot(position: int, term: Term, least: int) -> str:
    """In brackets, if it binds less tightly than `least`."""
    binding = _SUM if term.form.startswith("-") else _BINDING.get(term.op, _ATOM)
    return f"({{{position}}})" if binding < least else f"{{{position}}}"
