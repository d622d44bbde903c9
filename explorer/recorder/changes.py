"""Watches what is done with gradients between passes: clearing, edits, reading, and steps of any make."""

import sys
import weakref
from collections.abc import Callable
from typing import Any, Literal

import torch

from explorer.recorder import internals, names, summaries
from explorer.recorder.notes import TensorNote
from explorer.recorder.operations import tensors_in
from explorer.recorder.registry import Registry
from explorer.trace import ABSENT, NOWHERE, Change, ChangeKind, NonLeafUse, Optimizer, Summary

MOST_WRITES = 4096


class Changes:
    def __init__(self, registry: Registry, emit: Callable[[Change], None]) -> None:
        self._registry = registry
        self._emit = emit
        self._open: dict[tuple[ChangeKind, int, str], dict[int, Summary | None]] = {}
        self._latest: dict[int, tuple[ChangeKind, int, str]] = {}
        self._read: set[int] = set()
        self._stepped: set[int] = set()
        self._buffer_names: dict[tuple[int, int], str] = {}
        self._optimizer_ids: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.optimizers: list[Optimizer] = []
        self.non_leaf_uses: dict[tuple[int, int], NonLeafUse] = {}
        self.writes: dict[int, tuple[int, int, bool]] = {}  # Storage address: sequence number, place, unchecked.

    def add(self, kind: ChangeKind, place: int, leaf: int, grad: Summary | None, name: str = "") -> None:
        """A loop over parameters becomes one event for each of its lines."""
        key = (kind, place, name)
        if key in self._open and self._latest.get(leaf, key) != key:
            keys = list(self._open)
            if keys.index(self._latest[leaf]) > keys.index(key):
                self.flush()
        self._open.setdefault(key, {})[leaf] = grad
        self._latest[leaf] = key

    def flush(self) -> None:
        for (kind, place, name), grads in self._open.items():
            self._emit(Change(kind, place, tuple(grads.items()), name))
        self._open.clear()
        self._latest.clear()

    def new_pass(self) -> None:
        self.flush()
        self._read.clear()
        self._stepped.clear()

    def wrote(self, tensor: torch.Tensor, sequence: int, place: int, unchecked: bool = False) -> None:
        if address := internals.storage_address(tensor):
            self.writes.pop(address, None)
            self.writes[address] = sequence, place, unchecked
            if len(self.writes) > MOST_WRITES:
                del self.writes[next(iter(self.writes))]

    def grad_changed(self, leaf: TensorNote, operation: str, place: int) -> None:
        tensor = leaf.ref()
        if tensor is None or not tensor.requires_grad or (leaf.index == ABSENT and tensor.grad is None):
            return
        grad = summaries.summarize_grad(tensor)
        kind: ChangeKind = "clip" if _inside_clipping() else "unscale" if operation == internals.UNSCALE else "edit"
        if grad is None or (kind == "edit" and grad.norm == 0):
            kind = "clear"
        self.add(kind, place, self._registry.leaf_id(tensor), grad)

    def grad_read(self, leaf: TensorNote, place: int) -> None:
        if leaf.index != ABSENT and leaf.index not in self._read and not _inside_clipping():
            self._read.add(leaf.index)
            self.add("read", place, leaf.index, None)

    def collected(self, leaf: TensorNote, buffer: torch.Tensor, place: int, name: str) -> None:
        """The user added a gradient to a tensor of their own."""
        if (place, leaf.index) not in self._buffer_names:
            found = name or names.name_of(buffer, self._registry.places.user_frames())
            self._buffer_names[place, leaf.index] = found.partition("[")[0] or "buffer"
        self._read.add(leaf.index)
        self.add("collect", place, leaf.index, summaries.summarize(buffer), self._buffer_names[place, leaf.index])

    def values_changed(self, leaf: TensorNote, place: int) -> None:
        """Changing a leaf after reading its gradient is a hand-written step."""
        if leaf.index in self._read and leaf.index not in self._stepped and (tensor := leaf.ref()) is not None:
            self._stepped.add(leaf.index)
            self.add("step", place, leaf.index, summaries.summarize_grad(tensor))

    def non_leaf(self, how: Literal["read", "optimizer"], tensor: torch.Tensor) -> None:
        origin, place = self._registry.origin(tensor.grad_fn), self._registry.places.here()
        made = origin.place if origin else NOWHERE
        if (made, place) not in self.non_leaf_uses and tensor.grad_fn:
            name = names.name_of(tensor, self._registry.places.user_frames())
            self.non_leaf_uses[made, place] = NonLeafUse(how, place, made, internals.op_name(tensor.grad_fn), name)

    def given(self, optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
        """An optimizer was handed a group of parameters, which it may have refused."""
        self._optimizer_id(optimizer)
        for tensor in tensors_in([group["params"]]):
            if not tensor.is_leaf:
                self.non_leaf("optimizer", tensor)

    def _optimizer_id(self, optimizer: torch.optim.Optimizer) -> int:
        if optimizer not in self._optimizer_ids:
            made = Optimizer(type(optimizer).__name__, self._registry.places.here(), next(self._registry.clock), ())
            alike = [index for index, known in enumerate(self.optimizers) if known.place == made.place]
            self._optimizer_ids[optimizer] = alike[0] if alike else len(self.optimizers)
            self.optimizers += [] if alike else [made]
        return self._optimizer_ids[optimizer]

    def step(self, optimizer: torch.optim.Optimizer, place: int) -> None:
        registry = self._registry
        tensors = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad and p.is_leaf]
        tensors = [tensor for tensor in tensors if not torch.nn.parameter.is_lazy(tensor)]
        registry.find_names(tensors, [])
        grads = {registry.leaf_id(tensor): summaries.summarize_grad(tensor) for tensor in tensors}
        index = self._optimizer_id(optimizer)
        known = self.optimizers[index]
        self.optimizers[index] = Optimizer(known.name, known.place, known.born, tuple(sorted({*known.leaves, *grads})))
        if getattr(optimizer, "found_inf", None):  # A fused optimizer skips the step itself, for GradScaler.
            return
        self.flush()
        self._stepped.update(grads)
        self._emit(Change("step", place, tuple(grads.items()), known.name))
        for tensor in tensors:
            if tensor.grad is not None:
                self.wrote(tensor, internals.next_sequence_number(), place)


def _inside_clipping() -> bool:
    frame: Any = sys._getframe(1)
    for _ in range(10):
        if frame is None:
            return False
        if frame.f_globals is vars(torch.nn.utils.clip_grad):
            return True
        frame = frame.f_back
    return False
