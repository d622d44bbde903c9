"""Names tensors and modules after the variables that hold them."""

import inspect
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType

import torch
from torch import nn

from explorer.recorder import internals
from explorer.recorder.notes import Call, ModuleNote, Notebook, TensorNote

DEPTH = 3
MOST_ITEMS = 200


def name_everything(frames: Iterable[FrameType], tensors: Notebook[TensorNote], modules: Notebook[ModuleNote]) -> None:
    """Give a name to whatever has none. The largest module's names win, then those of the outermost variables."""
    variables = [item for frame in reversed(list(frames)) for item in _variables(frame)]
    found = list(_reachable(variables))
    roots = [(name, internals.without_wrappers(value)) for name, value in found if isinstance(value, nn.Module)]
    fresh = [(name, root) for name, root in roots if not modules.of(root).name]
    for name, root in sorted(fresh, key=lambda item: -len(list(item[1].modules()))):
        name_module(name, root, tensors, modules)
    for _, root in roots:  # Again for those already named: they may have gained parameters.
        name_module(modules.of(root).name, root, tensors, modules)
    leaves = [(name, tensors.of(value)) for name, value in found if _is_leaf(value)]
    in_variables = {note for name, note in leaves if "[" not in name}
    # A list whose other members have no variable outranks the loop variable that is left on one of them.
    lists = {name.partition("[")[0] + "[" for name, note in leaves if note not in in_variables}
    for name, note in sorted(leaves, key=lambda leaf: not leaf[0].startswith(tuple(lists))):
        note.name = note.name or name


def name_after_classes(calls: list[Call], tensors: Notebook[TensorNote], modules: Notebook[ModuleNote]) -> None:
    """For modules that no variable holds."""
    for call in sorted(calls, key=lambda call: call.depth):
        if not call.module.name and (module := call.module.ref()) is not None:
            inner = internals.without_wrappers(module)
            name = modules.of(inner).name or type(inner).__name__
            name_module(name, inner, tensors, modules)
            call.module.name = name


def name_module(
    root_name: str,
    root: nn.Module,
    tensors: Notebook[TensorNote],
    modules: Notebook[ModuleNote],
    holder: str | None = None,
) -> None:
    """`holder` is the module that keeps `root` without having registered it."""
    owner = holder or root_name
    for path, module in root.named_modules(prefix=root_name):
        path = path.replace("._orig_mod", "")
        first_time = not modules.of(module).name
        modules.of(module).name = modules.of(module).name or path
        for name, parameter in module.named_parameters(prefix=path, recurse=False):
            note = tensors.of(parameter)
            if not note.owner:
                note.name, note.owner, note.registered = name, owner, holder is None
        held = [(f"{path}.{key}", value) for key, value in vars(module).items() if key[0] != "_"]
        for name, value in _reachable(held, depth=2, into_objects=False) if first_time else ():
            if isinstance(value, nn.Module) and not modules.of(value).name:
                name_module(name, value, tensors, modules, holder=owner)
            elif _is_leaf(value) and not tensors.of(value).name:
                tensors.of(value).name, tensors.of(value).owner = name, owner


def name_of(thing: object, frames: Iterable[FrameType]) -> str:
    variables = [item for frame in frames for item in _variables(frame)]
    return next((name for name, value in _reachable(variables) if value is thing), "")


def _is_leaf(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf


def _variables(frame: FrameType) -> list[tuple[str, object]]:
    local = frame.f_locals
    found = [*frame.f_globals.items(), *(() if local is frame.f_globals else local.items())]
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED and not frame.f_trace:
        # Reading f_locals leaves a copy on the frame, which would keep the user's graphs alive.
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            local.pop(name, None)
    return [(name, value) for name, value in found if isinstance(name, str) and not name.startswith(("_", ".", "@"))]


def _reachable(
    level: list[tuple[str, object]], depth: int = DEPTH, into_objects: bool = True
) -> Iterator[tuple[str, object]]:
    """Tensors and modules in variables, containers and attributes, nearest first. Runs none of the user's code."""
    seen: set[int] = set()
    for _ in range(depth):
        deeper: list[tuple[str, object]] = []
        for name, value in level:
            kind = type(value)
            if id(value) in seen or issubclass(kind, (str, int, float, type, ModuleType)):
                continue
            if issubclass(kind, (torch.Tensor, nn.Module)):
                yield name, value
            elif into_objects or issubclass(kind, (list, tuple, dict)):
                seen.add(id(value))
                deeper += itertools.islice(_members(name, value), MOST_ITEMS)
        level = deeper


def _members(name: str, value: object) -> Iterator[tuple[str, object]]:
    if type(value) in (list, tuple) and isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif issubclass(type(value), dict) and isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in list(dict.items(value)) if type(key) in (str, int))
    else:
        try:
            members = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        yield from ((f"{name}.{key}", item) for key, item in list(members.items()) if not str(key).startswith("_"))
