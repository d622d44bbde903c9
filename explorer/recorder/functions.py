"""What the class of a custom autograd.Function says of it."""

import dis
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


def input_name(function: Any, position: int) -> str:
    parameters = list(inspect.signature(function.forward).parameters.values())
    if function.setup_context is torch.autograd.Function.setup_context:
        position += 1  # The first is ctx.
    for index, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return f"{parameter.name}[{position - index}]"
        if index == position:
            return parameter.name
    return f"input {position}"
