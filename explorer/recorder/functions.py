"""What the class of a custom autograd.Function says of it."""

import dis
import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch


def backward_of(function: Any) -> Callable[..., Any]:
    overridden = function.backward is not torch.autograd.Function.backward
    backward: Callable[..., Any] = function.backward if overridden else function.vjp
    return backward


def backward_code(function: Any) -> CodeType | None:
    return getattr(inspect.unwrap(backward_of(function)), "__code__", None)


def last_return(code: CodeType) -> int:
    """Its line."""
    returns = [step.positions for step in dis.get_instructions(code) if step.opname.startswith("RETURN_")]
    return max((at.lineno for at in returns if at and at.lineno), default=code.co_firstlineno)


def by_position(function: Any, args: tuple[Any, ...], kwargs: Any) -> tuple[tuple[Any, ...], Any]:
    """The same call, with as few keywords as can be."""
    try:
        call = _inputs(function).bind(*args, **kwargs)
    except TypeError:  # The real call will say so.
        return args, kwargs
    return call.args, call.kwargs


def input_name(function: Any, position: int) -> str:
    for index, parameter in enumerate(_inputs(function).parameters.values()):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"{parameter.name}[{position - index}]"
        if index == position:
            return parameter.name
    return f"input {position}"


def _inputs(function: Any) -> inspect.Signature:
    takes_ctx = function.setup_context is torch.autograd.Function.setup_context
    return inspect.signature(functools.partial(function.forward, None) if takes_ctx else function.forward)
