"""Evaluates expressions, in Python's order, and keeps the recorder's cursor on the one that is running."""

import ast
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from explorer.playground import limits, members, operators, plain
from explorer.playground.machine import Machine
from explorer.recorder.cursor import Cursor, Use

UNUSED = Use()
GUARD = Use(guard=True)
UNBOUND = object()  # A function's variable, before it is assigned.
_CONVERSIONS: dict[int, Callable[[object], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
Comprehension = ast.ListComp | ast.GeneratorExp | ast.DictComp


@dataclass(frozen=True, eq=False, repr=False)
class Defined:
    """A function that the program has defined."""

    name: str
    run: Callable[[list[Any], dict[str, Any], Use], Any]

    def __repr__(self) -> str:
        return f"<function {self.name}>"


def into(targets: list[ast.expr]) -> Use:
    return Use(targets[0].id) if len(targets) == 1 and isinstance(targets[0], ast.Name) else UNUSED


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


class Evaluator:
    """For one scope."""

    def __init__(self, machine: Machine, cursor: Cursor, variables: ChainMap[str, Any]) -> None:
        self.machine = machine
        self.cursor = cursor
        self.variables = variables

    def at(self, node: ast.expr | ast.stmt, use: Use = UNUSED) -> Machine:
        """The machine, for an operation that belongs to `node`."""
        self.cursor.node = node
        self.cursor.use = use
        return self.machine

    def value(self, node: ast.expr, use: Use = UNUSED) -> Any:
        self.at(node).budget.spend(limits.STEPS)
        match node:
            case ast.Constant():
                return self._checked(node, node.value)
            case ast.Name():
                return self._variable(node.id)
            case ast.Attribute():
                return self.attribute(node, self.value(node.value), use)
            case ast.Subscript():
                target, index = self.value(node.value), self.value(node.slice)
                return self.at(node, use).get_item(target, index)
            case ast.Slice():
                return slice(*(part and self.value(part) for part in (node.lower, node.upper, node.step)))
            case ast.Call():
                return self._call(node, use)
            case ast.BinOp():
                left, right = self.value(node.left), self.value(node.right)
                return self.at(node, use).apply(*operators.BINARY[type(node.op)], left, right)
            case ast.UnaryOp():
                operand = self.value(node.operand, use if use.guard and isinstance(node.op, ast.Not) else UNUSED)
                return self.at(node, use).apply(*operators.UNARY[type(node.op)], operand)
            case ast.Compare():
                return self._compare(node, use)
            case ast.BoolOp():
                return self._and_or(node, use)
            case ast.IfExp():
                return self.value(node.body) if self.holds(node.test, node) else self.value(node.orelse, use)
            case ast.List():
                return self._checked(node, self._spread(node, node.elts))
            case ast.Tuple():
                return self._checked(node, tuple(self._spread(node, node.elts)))
            case ast.Dict():
                pairs = [(self.value(key), self.value(value)) for key, value in zip(node.keys, node.values) if key]
                return dict(self._checked(node, pairs))
            case ast.ListComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.JoinedStr():
                return self._checked(node, "".join([self.value(part) for part in node.values]))
            case ast.FormattedValue():
                return self._formatted(node)
        raise AssertionError(f"{type(node).__name__} got past the check of syntax.")

    def holds(self, test: ast.expr, owner: ast.expr | ast.stmt, use: Use = GUARD) -> bool:
        value = self.value(test, use)
        self.at(owner)
        return bool(value)

    def attribute(self, node: ast.Attribute, owner: Any, use: Use = UNUSED) -> Any:
        self.at(node, use)
        return members.read(owner, node.attr)

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.variables[target.id] = value
            case ast.Attribute():
                owner = self.value(target.value)
                self.at(target).set_attribute(owner, target.attr, value)
            case ast.Subscript():
                owner, index = self.value(target.value), self.value(target.slice)
                self.at(target).set_item(owner, index, value)
            case ast.Tuple() | ast.List():
                for part, item in zip(target.elts, self._unpacked(target, value)):
                    self.assign(part, item)

    def _unpacked(self, target: ast.Tuple | ast.List, value: Any) -> list[Any]:
        count = len(target.elts)
        items = list(itertools.islice(self.at(target, into(target.elts[:1])).iterate(value), count + 1))
        if len(items) > count:
            raise ValueError(f"too many values to unpack (expected {count})")
        if len(items) < count:
            raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
        return items

    def _variable(self, name: str) -> Any:
        if name not in self.variables:
            return members.predefined(name)
        if self.variables[name] is UNBOUND:
            raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")
        return self.variables[name]

    def _checked(self, node: ast.expr, value: Any) -> Any:
        self.at(node).check_value(value)
        return value

    def _spread(self, owner: ast.expr, nodes: list[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                spread = self.value(node.value)
                values += self.at(owner).items(spread)
                limits.ITEMS.check(len(values))
            else:
                values.append(self.value(node))
        return values

    def _call(self, node: ast.Call, use: Use) -> Any:
        callee, args = self.value(node.func), self._spread(node, node.args)
        kwargs = {keyword.arg or "": self.value(keyword.value) for keyword in node.keywords}
        machine = self.at(node, use)
        return callee.run(args, kwargs, use) if isinstance(callee, Defined) else machine.call(callee, args, kwargs)

    def _compare(self, node: ast.Compare, use: Use) -> Any:
        with_none = isinstance(node.ops[0], ast.Is | ast.IsNot) and _is_none(node.comparators[0])
        left = self.value(node.left, use if use.guard and with_none else UNUSED)
        for comparison, comparator in zip(node.ops, node.comparators):
            right = self.value(comparator)
            result = self.at(node, use).apply(*operators.COMPARISONS[type(comparison)], left, right)
            if comparator is node.comparators[-1] or not result:
                break
            left = right
        return result

    def _and_or(self, node: ast.BoolOp, use: Use) -> Any:
        for part in node.values[:-1]:
            value = self.value(part, use if use.guard else UNUSED)
            self.at(node)
            if bool(value) == isinstance(node.op, ast.Or):
                return value
        return self.value(node.values[-1], use)

    def _formatted(self, node: ast.FormattedValue) -> str:
        value = self.value(node.value)
        form = self.value(node.format_spec) if node.format_spec else ""
        if node.conversion in _CONVERSIONS:
            value = self.at(node).apply(_CONVERSIONS[node.conversion], plain.showing, value)
        return self.at(node).apply(format, plain.formatting, value, form)

    def _comprehension(self, node: Comprehension) -> Any:
        source = self.value(node.generators[0].iter)
        inner = Evaluator(self.machine, self.cursor, self.variables.new_child())
        results = inner._results(node, node.generators, self.at(node).iterate(source))
        if isinstance(node, ast.GeneratorExp):
            return inner._in_scope(results)
        items = self._checked(node, self.machine.items(inner._in_scope(results)))
        return dict(items) if isinstance(node, ast.DictComp) else items

    def _in_scope(self, results: Iterator[Any]) -> Iterator[Any]:
        """After each result, the cursor goes back to whatever asked for it."""
        while True:
            asking = self.cursor.node, self.cursor.use
            self.cursor.enter(self.variables.maps[0])
            result = next(results, UNBOUND)
            self.cursor.leave()
            self.at(*asking)
            if result is UNBOUND:
                return
            yield result

    def _results(self, node: Comprehension, loops: list[ast.comprehension], items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            self.at(node).budget.spend(limits.STEPS)
            self.assign(loops[0].target, item)
            if not all(self.holds(condition, node) for condition in loops[0].ifs):
                continue
            if loops[1:]:
                source = self.value(loops[1].iter)
                yield from self._results(node, loops[1:], self.at(node).iterate(source))
            elif isinstance(node, ast.DictComp):
                yield self.value(node.key), self.value(node.value)
            else:
                yield self.value(node.elt)
