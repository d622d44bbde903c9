"""Autograd's nodes and their hooks."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from explorer.recorder.internals.kinds import cached_by_kind
from explorer.recorder.internals.lookup import find

Node = Any  # An autograd node. Their classes are made in C++ and share no usable base.
PythonNode = find("autograd.function.BackwardCFunction")
LeafNode = find("_C._functions.AccumulateGrad")
next_sequence_number: Callable[[], int] = find("_C._autograd._get_sequence_nr")
_graph_task = find("_C._current_graph_task_id")
sequence_number: Callable[[Node], int] = operator.methodcaller("_sequence_nr")
CLAMP_STOPS_AT_BOUNDS = torch.__version__ >= "2.14"  # Before that, a value that lay on a bound got the gradient.


def hooks_registered() -> int:
    """Counts every Python hook of any kind that this process has ever registered."""
    return torch.utils.hooks.RemovableHandle.next_id


def has_other_hooks(leaf: torch.Tensor, own: torch.utils.hooks.RemovableHandle) -> bool:
    """`own` is the recorder's prehook on that leaf's node."""
    return bool(leaf._backward_hooks) or shares_hooks(own)


def has_later_hooks(leaf: torch.Tensor, own: torch.utils.hooks.RemovableHandle) -> bool:
    """Whether any run once its .grad is filled. `own` is the recorder's hook on that leaf's node."""
    return bool(leaf._post_accumulate_grad_hooks) or shares_hooks(own)


def op_name(node: Node) -> str:
    """A custom Function's node is its ctx, on which the user may have set `name`."""
    name = type(node).__name__
    return str(node.name()).rpartition("::")[2] if name == "CppFunction" else name


def node_of(tensor: torch.Tensor) -> Node:
    """Its grad_fn, which PyTorch refuses to give for some views whose base has been written to."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


def is_leaf(tensor: torch.Tensor) -> bool:
    """`tensor.is_leaf` raises for the same views. They were made with gradients off, and have no node."""
    try:
        return tensor.is_leaf
    except RuntimeError:
        return True


def inside_backward() -> bool:
    return bool(_graph_task() != -1)


def has_one_result(node: Node) -> bool:
    return result_count(node) == 1


def shares_hooks(own: torch.utils.hooks.RemovableHandle) -> bool:
    """Whether someone else has a hook of the same kind in the same place."""
    return len(own.hooks_dict_ref() or ()) > 1


def gradient_shape(node: Any, slot: int) -> list[int]:
    """Of the gradient that a node expects in that slot."""
    return list(node._input_metadata[slot].shape)


def result_shapes(node: Any) -> list[list[int] | None]:
    return [_shape_of(result) for result in node._input_metadata]


def _shape_of(result: Any) -> list[int] | None:
    try:
        return list(result.shape)
    except RuntimeError:  # A nested tensor has no one shape.
        return None


def gradient_dtype(node: Node, slot: int) -> torch.dtype:
    dtype: torch.dtype = node._input_metadata[slot].dtype
    return dtype


def result_count(node: Node) -> int:
    return len(getattr(node, "_input_metadata", ()))


@cached_by_kind
def is_in_python(kind: type) -> bool:
    return issubclass(kind, PythonNode)


@cached_by_kind
def is_native_operation(kind: type) -> bool:
    return not issubclass(kind, (PythonNode, LeafNode))


@cached_by_kind
def is_foreign(kind: type) -> bool:
    """Written in Python, or made by TorchScript or a C++ extension. Not one of PyTorch's own derivatives."""
    return issubclass(kind, PythonNode) or kind.__name__ == "CppFunction"


def function_of(node: Node) -> Any:
    """The custom Function that made a PythonNode."""
    return node._forward_cls
