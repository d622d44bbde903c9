"""What a node saved for its backward: tensors and settings."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

from explorer.recorder.internals.kinds import cached_by_kind
from explorer.recorder.internals.lookup import find
from explorer.recorder.internals.nodes import Node, PythonNode, node_of

_pack_hooks = find("_C._autograd._top_saved_tensors_default_hooks")
_READS_RAW_SAVED = hasattr(find("_C._autograd.SavedTensor"), "data")  # From torch 2.10 on.


@cached_by_kind
def _saved_names(kind: type) -> list[tuple[str, str]]:
    return [(name, name.removeprefix("_raw_saved_")) for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_tensors(node: Node, may_unpack: bool) -> list[tuple[str, torch.Tensor | None]]:
    """Reads round the unpack hooks and version checks, which would rerun a checkpoint or raise.

    Before torch 2.10 there is no way round them. There, a tensor that has been overwritten is None.
    """
    if not _READS_RAW_SAVED:
        return _unpacked(node) if may_unpack else []
    found: list[tuple[str, torch.Tensor | None]] = []
    for attribute, name in _saved_names(node.__class__):
        try:
            slots = getattr(node, attribute)
        except RuntimeError:  # A list of saved tensors that a pass has freed.
            continue
        for slot in slots if isinstance(slots, tuple) else (slots,):
            if slot is not None and slot.unpack_hook is None and (tensor := slot.data) is not None:
                found.append((name, tensor))
    return found


@cached_by_kind
def can_save(kind: type) -> bool:
    """False for the many kinds of node that never hold a tensor."""
    return bool(_saved_names(kind)) or kind.__name__ in ("CopySlices", "CppFunction")


def is_workspace(node: Node, saved: torch.Tensor) -> bool:
    """A fused RNN's scratch bytes. Some were never written, and hold whatever the process had there before."""
    return saved.dtype is torch.uint8 and "Rnn" in type(node).__name__


def hides_saved_tensors(node: Node, may_unpack: bool) -> bool:
    """Where `saved_tensors` found none: whether a hook has packed some, or that kind of node does not show them."""
    return unpacks_by_hook(node, may_unpack) if _saved_names(node.__class__) else can_save(node.__class__)


def _unpacked(node: Node) -> list[tuple[str, torch.Tensor | None]]:
    found: list[tuple[str, torch.Tensor | None]] = []
    for _, name in _saved_names(node.__class__):
        try:
            saved = node.saved_tensors if isinstance(node, PythonNode) else getattr(node, f"_saved_{name}")
        except RuntimeError as error:
            found += [(name, None)] if "modified by an inplace" in str(error) else []
            continue
        found += [(name, tensor) for tensor in (saved if isinstance(saved, tuple) else (saved,)) if tensor is not None]
    return found


def saved_results(node: Node, may_unpack: bool) -> Iterator[torch.Tensor]:
    """Its saved tensors that some node computed, each with its grad_fn. Any that a hook has packed are left alone."""
    for attribute, name in _saved_names(node.__class__):
        try:
            slot = getattr(node, attribute)
            plain = getattr(slot, "unpack_hook", True) is None if _READS_RAW_SAVED else may_unpack
            tensor = getattr(node, f"_saved_{name}", None) if plain else None
        except RuntimeError:  # It was freed or overwritten.
            continue
        if isinstance(tensor, torch.Tensor) and node_of(tensor) is not None:
            yield tensor


def may_unpack_new_nodes() -> bool:
    """Whether the saved tensors of a node made now must be unpacked to be read, and can be without running a hook."""
    return not _READS_RAW_SAVED and _pack_hooks(True) is None


def results_saved_by(new_nodes: list[Node]) -> dict[Node, torch.Tensor]:
    """For the nodes that a call has just made: the tensors that they saved, by the node that computed each."""
    may_unpack = may_unpack_new_nodes()
    return {tensor.grad_fn: tensor for node in new_nodes for tensor in saved_results(node, may_unpack)}


def saves(node: Node, name: str) -> bool:
    """Whether its kind of node saves a tensor or a setting of that name."""
    return kind_saves(node.__class__, name)


@cached_by_kind
def kind_saves(kind: type, name: str) -> bool:
    return hasattr(kind, f"_saved_{name}")


def is_setting(kind: type, name: str) -> bool:
    """Whether that kind of node saves something of that name which is not a tensor, and so is safe to read."""
    return kind_saves(kind, name) and not hasattr(kind, f"_raw_saved_{name}")


@functools.cache
def settings_reader(names: tuple[str, ...]) -> Callable[[Node], Any]:
    """It gives a tuple for several names, and the value itself for one."""
    return operator.attrgetter(*(f"_saved_{name}" for name in names))


def was_given(node: Node, name: str, may_unpack: bool) -> bool | None:
    """Whether an optional tensor was saved. None where that cannot be seen without running an unpack hook."""
    if not _READS_RAW_SAVED:
        return name in dict(_unpacked(node)) if may_unpack else None
    slot = getattr(node, f"_raw_saved_{name}")
    return slot.unpack_hook is not None or slot.data is not None


def saved_setting(node: Node, name: str) -> Any:
    """A saved value that is not a tensor, such as `reduction` or `training`."""
    return getattr(node, f"_saved_{name}") if kind_saves(node.__class__, name) else None


def unpacks_by_hook(node: Node, may_unpack: bool) -> bool:
    """Whether reading its saved tensors would run someone's code, such as a checkpoint's forward."""
    names = _saved_names(node.__class__)
    if not _READS_RAW_SAVED:
        return bool(names) and not may_unpack
    for attribute, _ in names:
        try:
            slots = getattr(node, attribute)
        except RuntimeError:  # A list of saved tensors that a pass has freed.
            continue
        if any(slot and slot.unpack_hook for slot in (slots if isinstance(slots, tuple) else (slots,))):
            return True
    return False
