"""Whether a node can be run an extra time with no effect on the program."""

import builtins
import dis
import inspect
import math
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.operations import tensors_in
from explorer.recorder.walk import LiveNode

_KNOWN = {"CheckpointFunctionBackward": "a reentrant checkpoint", "CompiledFunctionBackward": "a compiled backward"}
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "DELETE_ATTR", "DELETE_GLOBAL", "DELETE_DEREF", "IMPORT_NAME")
# Names through which code reaches beyond arithmetic on tensors.
_REACHING = {
    *("apply", "autograd", "backward", "grad", "distributed", "numpy", "save", "append", "__dict__", "metadata"),
    *("print", "input", "open", "exec", "eval", "globals", "vars", "getattr", "setattr", "delattr", "next"),
}
_MODULES = (math, torch, torch.nn, torch.nn.functional, torch.linalg, torch.fft, torch.special)
_VALUES = (bool, int, float, complex, str, slice, type(None), torch.dtype, torch.device, torch.Tensor)
_DECORATORS = (inspect.getfile(torch.autograd.function), inspect.getfile(torch.amp.autocast_mode))


class NotRepeatable(Exception):
    """The message names the obstacle."""


def obstacle(live: LiveNode) -> str:
    """Empty if there is none."""
    node = live.node
    if live.tensor is not None:
        return "" if internals.is_readable(live.tensor) else "a sharded or subclassed parameter"
    if live.op in _KNOWN:
        return _KNOWN[live.op]
    if internals.unpacks_by_hook(node, live.origin.may_unpack):
        return "a checkpoint, or another hook on saved tensors"
    if not all(tensor is None or internals.is_readable(tensor) for _, tensor in live.saved_tensors()):
        return "a sharded or subclassed tensor"
    if internals.is_foreign(node) or (isinstance(node, internals.PythonNode) and not _only_computes(node)):
        return f"{live.op}, which may do more than compute a gradient"
    return ""


def _only_computes(node: internals.Node) -> bool:
    """Judged from its code, and from all that the code can reach. WritesRefused looks after the tensors."""
    function = internals.repeatable_backward(node)
    return function is not None and all(_is_inert(value, set()) for value in (function, *vars(node).values()))


def _is_inert(value: object, seen: set[FunctionType]) -> bool:
    if isinstance(value, tuple):
        return all(_is_inert(item, seen) for item in value)
    if isinstance(value, ModuleType):
        return value in _MODULES
    if isinstance(value, FunctionType):
        return value in seen or _is_inert_function(value, seen)
    return isinstance(value, _VALUES)


def _is_inert_function(function: FunctionType, seen: set[FunctionType]) -> bool:
    seen.add(function)
    if function.__code__.co_filename in _DECORATORS:
        return hasattr(function, "__wrapped__") and _is_inert(function.__wrapped__, seen)
    reached = [cell.cell_contents for cell in function.__closure__ or ()]
    reached += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for step in _instructions(function.__code__):
        named = step.opcode in dis.hasname
        if step.opname in _STORES or (named and (step.argval in _REACHING or step.argval.startswith("set_"))):
            return False
        if step.opname == "LOAD_GLOBAL" and (step.argval in function.__globals__ or step.argval not in vars(builtins)):
            reached.append(function.__globals__.get(step.argval))
    return all(_is_inert(value, seen) for value in reached)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


class WritesRefused(internals.DispatchMode):
    """Stops a custom backward just before it would write to a tensor that is not its own, or talk to other ranks."""

    def __init__(self, own: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._own = _addresses(own)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            raise NotRepeatable("a custom backward that calls a collective or an extension")
        if not _addresses(tensors_in(internals.written_arguments(func, args, kwargs))) <= self._own:
            raise NotRepeatable("a custom backward that writes to the program's tensors")
        result = func(*args, **kwargs)
        self._own |= _addresses(tensors_in([result])) - _addresses(tensors_in([*args, *kwargs.values()]))
        return result


def _addresses(tensors: Iterable[torch.Tensor]) -> set[int]:
    return {internals.storage_address(tensor) for tensor in tensors}
