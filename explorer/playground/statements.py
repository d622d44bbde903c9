"""Runs statements."""

import ast
import inspect
from dataclasses import dataclass
from typing import Any

import torch

from explorer.playground import limits, members, operators
from explorer.playground.expressions import UNBOUND, UNUSED, Defined, Evaluator, into
from explorer.playground.request import require
from explorer.recorder.cursor import Use


@dataclass(frozen=True)
class Jump:
    """A `break`, `continue` or `return`, on its way out of the blocks around it."""

    statement: ast.stmt
    value: Any = None


class Interpreter(Evaluator):
    result_use = UNUSED  # What becomes of the value that this scope returns.

    def block(self, statements: list[ast.stmt]) -> Jump | None:
        for statement in statements:
            self.cursor.begin_line(statement.lineno)
            self.at(statement).budget.spend(limits.STEPS)
            if jump := self._statement(statement):
                return jump
        return None

    def _statement(self, node: ast.stmt) -> Jump | None:
        match node:
            case ast.Expr():
                self.value(node.value)
            case ast.Assign():
                value = self.value(node.value, into(node.targets))
                for target in node.targets:
                    self.assign(target, value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                return self.block(node.body if self.holds(node.test, node) else node.orelse)
            case ast.For():
                return self._loop(node)
            case ast.With():
                with self._grad_mode(node):
                    return self.block(node.body)
            case ast.Break() | ast.Continue():
                return Jump(node)
            case ast.Return():
                return Jump(node, node.value and self.value(node.value, self.result_use))
            case ast.Assert():
                self._assert(node)
            case ast.FunctionDef():
                self._define(node)
            case ast.Import():
                for alias in node.names:
                    module, top = members.module(alias.name), alias.name.partition(".")[0]
                    self.variables[alias.asname or top] = module if alias.asname else members.module(top)
            case ast.ImportFrom():
                module = members.module("." * node.level + (node.module or ""))
                for alias in node.names:
                    self.variables[alias.asname or alias.name] = members.read(module, alias.name)
        return None

    def _update(self, node: ast.AugAssign) -> None:
        match target := node.target:
            case ast.Name():
                self.assign(target, self._updated(node, self.value(target)))
            case ast.Attribute():
                owner = self.value(target.value)
                value = self._updated(node, self.attribute(target, owner))
                self.at(target).set_attribute(owner, target.attr, value)
            case ast.Subscript():
                owner, index = self.value(target.value), self.value(target.slice)
                reading = ast.copy_location(ast.Subscript(target.value, target.slice, ast.Load()), target)
                value = self._updated(node, self.at(reading).get_item(owner, index))
                self.at(target).set_item(owner, index, value)

    def _updated(self, node: ast.AugAssign, old: Any) -> Any:
        operand = self.value(node.value)
        return self.at(node, into([node.target])).apply(*operators.IN_PLACE[type(node.op)], old, operand)

    def _loop(self, node: ast.For) -> Jump | None:
        source = self.value(node.iter)
        rounds = self.at(node).iterate(source)
        pace = None if _may_end_early(node) else limits.Pace(self.machine.budget, rounds)
        for item in rounds:
            self.assign(node.target, item)
            del item  # Only the program's variables may keep a graph alive.
            jump = self.block(node.body)
            if jump and not isinstance(jump.statement, ast.Continue):
                return jump if isinstance(jump.statement, ast.Return) else None
            self.cursor.begin_line(node.lineno)
            self.at(node)
            if pace:
                pace.round_ended()
        return None

    def _grad_mode(self, node: ast.With) -> Any:
        """A new one each time, because one that is entered twice forgets what to put back."""
        mode = self.value(node.items[0].context_expr)
        self.at(node)
        allowed = isinstance(mode, torch.no_grad | torch.enable_grad)
        require(allowed, "`with` is allowed as `with torch.no_grad():` or `with torch.enable_grad():`.")
        return type(mode)()

    def _assert(self, node: ast.Assert) -> None:
        if not self.holds(node.test, node, UNUSED):
            message = [self.value(node.msg)] if node.msg else []
            raise AssertionError(self.at(node).call(members.predefined("str"), message, {}))

    def _define(self, node: ast.FunctionDef) -> None:
        names = [argument.arg for argument in node.args.args]
        defaults = [self.value(default) for default in node.args.defaults]
        defaults = [inspect.Parameter.empty] * (len(names) - len(defaults)) + defaults
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in zip(names, defaults)])
        assigned = _assigned_in(node)

        def run(args: list[Any], kwargs: dict[str, Any], use: Use) -> Any:
            given = signature.bind(*args, **kwargs)
            given.apply_defaults()
            unbound = {name: UNBOUND for name in assigned if name not in given.arguments}
            return self._run_function(node, given.arguments | unbound, use)

        self.variables[node.name] = Defined(node.name, run)

    def _run_function(self, node: ast.FunctionDef, variables: dict[str, Any], use: Use) -> Any:
        limits.CALL_DEPTH.check(len(self.cursor.scopes))
        inner = Interpreter(self.machine, self.cursor, self.variables.new_child(variables))
        inner.result_use = Use("" if use.returned else use.name, returned=True)
        self.cursor.enter(variables)
        jump = inner.block(node.body)
        self.cursor.leave()
        return jump and jump.value


def _may_end_early(node: ast.stmt) -> bool:
    inner = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.stmt)]
    return isinstance(node, ast.Break | ast.Return) or any(map(_may_end_early, inner))


def _assigned_in(node: ast.AST) -> list[str]:
    """A comprehension's variables are its own."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return [node.id]
    children = [] if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return [name for child in children for name in _assigned_in(child)]
