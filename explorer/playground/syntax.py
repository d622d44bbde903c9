"""Parses the text, and refuses any syntax that the interpreter does not know."""

import ast
from collections import Counter

from explorer.playground import limits
from explorer.playground.refusal import Refusal
from explorer.trace.parsing import syntax_tree

STATEMENTS = (
    "assignments (also `+=` and the like), `for`, `if`, `break`, `continue`, `pass`, `def`, `return`, `assert`, "
    "`import` and `with torch.no_grad()`"
)
EXPRESSIONS = (
    "numbers, strings, f-strings, lists, tuples, dicts, comprehensions, calls, indexing, comparisons, "
    "`a if b else c`, `and`, `or`, `not` and `+ - * / // % ** @ & | ~`"
)
_KNOWN = (
    *(ast.Module, ast.Expr, ast.Assign, ast.AugAssign, ast.For, ast.If, ast.Break, ast.Continue, ast.Pass),
    *(ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Assert),
    *(ast.Import, ast.ImportFrom, ast.alias, ast.With, ast.withitem),
    *(ast.Constant, ast.JoinedStr, ast.FormattedValue, ast.List, ast.Tuple, ast.Dict, ast.Starred),
    *(ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.comprehension),
    *(ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.Subscript, ast.Slice, ast.Load, ast.Store),
    *(ast.Compare, ast.cmpop, ast.IfExp, ast.BoolOp, ast.boolop, ast.UnaryOp, ast.unaryop, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult, ast.BitAnd, ast.BitOr),
)
_ADVICE = {
    ast.While: "Write `for step in range(n)` in place of `while`. ",
    ast.ClassDef: "Write `nn.Sequential` or a `def` in place of a class. ",
    ast.Lambda: "Write `def` in place of `lambda`. ",
    ast.AnnAssign: "Leave the type annotation out: write `x = 1` in place of `x: int = 1`. ",
    ast.BitXor: "For a power, write `**` in place of `^`. ",
}


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str) -> ast.Module:
    if len(text) > limits.TEXT.most:
        raise limits.TEXT.refusal(_line_at(text, limits.TEXT.most))
    for position, character in enumerate(text):
        if character == "\0" or "\ud800" <= character <= "\udfff":
            raise Refusal(f"The character {character!a} cannot be part of a program.", _line_at(text, position))
    try:
        tree = syntax_tree(text)
    except SyntaxError as error:
        raise Refusal(f"This is not valid Python: {error.msg}.", error.lineno or 1) from None
    except (RecursionError, MemoryError):
        longest_line = max(text.split("\n"), key=len)
        raise limits.NESTING.refusal(_line_at(text, text.index(longest_line))) from None
    _check(tree, [], 1)
    return tree


def _line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _check(node: ast.AST, ancestors: list[ast.AST], line: int) -> None:
    line = node.lineno if isinstance(node, ast.stmt | ast.expr) else line
    if len(ancestors) > limits.NESTING.most:
        raise limits.NESTING.refusal(line)
    if not isinstance(node, _KNOWN):
        allowed = f"Statements can be {STATEMENTS}" if isinstance(node, ast.stmt) else f"You can write {EXPRESSIONS}"
        raise Refusal(f"The Playground does not run this. {_ADVICE.get(type(node), '')}{allowed}.", line)
    if objection := _objection(node, ancestors):
        raise Refusal(objection, line)
    for child in ast.iter_child_nodes(node):
        _check(child, [*ancestors, node], line)


def _objection(node: ast.AST, ancestors: list[ast.AST]) -> str:
    match node:
        case (
            ast.Name(id=name)
            | ast.Attribute(attr=name)
            | ast.arg(arg=name)
            | ast.FunctionDef(name=name)
            | ast.alias(asname=str(name))
        ) if name.startswith("__"):
            return f"`{name}` is not allowed: a name may not start with two underscores."
        case ast.Constant(value=bytes() | complex()):
            return "A constant can be a real number, a string, True, False or None."
        case ast.For(orelse=[_, *_]):
            return "A `for` loop is allowed without `else`."
        case ast.Break() | ast.Continue() if not _inside(ast.For, ancestors):
            return "`break` and `continue` are allowed inside a `for` loop."
        case ast.Return() if not _inside(ast.FunctionDef, ancestors):
            return "`return` is allowed inside a `def`."
        case ast.FunctionDef() if node.decorator_list or not isinstance(ancestors[-1], ast.Module):
            return "A `def` is allowed at the top level, without decorators."
        case ast.Import() | ast.ImportFrom() if _inside(ast.FunctionDef, ancestors):
            return "An `import` is allowed outside a `def`."
        case ast.arguments() if node.vararg or node.kwarg or node.kwonlyargs or node.posonlyargs:
            return "A `def` can take plain arguments, with or without defaults."
        case ast.arguments() if _repeats([argument.arg for argument in node.args]):
            return "Each argument needs a name of its own."
        case ast.Call() if _repeats([keyword.arg for keyword in node.keywords]):
            return "Each keyword can be given once."
        case ast.With() if len(node.items) > 1 or node.items[0].optional_vars:
            return "`with` is allowed as `with torch.no_grad():` or `with torch.enable_grad():`."
        case ast.keyword(arg=None):
            return "Write each keyword out, in place of `**`."
        case ast.Dict() if None in node.keys:
            return "Write each key out, in place of `**`."
        case ast.Starred() if isinstance(node.ctx, ast.Store) or not _is_item(node, ancestors[-1]):
            return "`*` can spread a value into a call, a list or a tuple."
        case ast.comprehension(is_async=1):
            return "A comprehension is allowed without `async`."
    return ""


def _inside(kind: type, ancestors: list[ast.AST]) -> bool:
    return any(isinstance(ancestor, kind) for ancestor in ancestors)


def _is_item(node: ast.expr, parent: ast.AST) -> bool:
    return isinstance(parent, ast.List | ast.Tuple) or (isinstance(parent, ast.Call) and node in parent.args)


def _repeats(names: list[str | None]) -> bool:
    return any(count > 1 for count in Counter(names).values())
