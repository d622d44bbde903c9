"""Runs each call of the autograd engine under a Backward, and files what it measured."""

from collections.abc import Callable
from typing import Any

import msgspec
import torch

from explorer.recorder import internals, summaries
from explorer.recorder.backward import Backward
from explorer.recorder.changes import Changes
from explorer.recorder.forward import Forward
from explorer.recorder.keeper import Keeper
from explorer.recorder.notes import Mark, Notebook
from explorer.recorder.registry import Registry
from explorer.recorder.retention import Retention
from explorer.trace import ABSENT, Change, LeafGradient, Pass, Summary

SUSPICIOUS_GRAPHS = 3  # With this many old graphs alive, look for what holds them.


class Passes:
    def __init__(self, registry: Registry, mode: object, guarded: Callable[..., None], module_call: Any) -> None:
        self._registry, self._mode, self._guarded = registry, mode, guarded
        self.retention = Retention()
        self.changes = Changes(registry, self._file_change)
        self.forward = Forward(registry, self.changes, module_call)
        self.keeper = Keeper(registry)
        self.count = 0
        self.current: Backward | None = None
        self._during: list[Change] = []  # From hooks, as when an optimizer steps inside backward.
        self._marks: Notebook[Callable[[], Mark]] = Notebook(lambda reference: reference)
        self._alive = 0
        self._unrounded: dict[int, tuple[Summary, Summary]] = {}  # The sum, and the .grad that it stands for.

    def _file_change(self, change: Change) -> None:
        (self._during.append if self.current else self.retention.add_change)(change)

    def begin(self, outputs: tuple[Any, ...], keep_graph: bool, create_graph: bool) -> None:
        self.changes.new_pass()
        self.count += 1
        mark = Mark(self.count, self._registry.places.here(), freed=not keep_graph)
        self._alive = len(self._marks.by_id)
        self.current = Backward(self._registry, self.changes, self._mode, mark, create_graph, self._guarded)
        self.current.attach(outputs)

    def end(self, inputs: tuple[Any, ...], results: Any, accumulates: bool, error: BaseException | None) -> None:
        backward = self.current
        if backward is None:
            return
        try:
            backward.detach()
            if not accumulates and not error:
                backward.returned(inputs, results)
            graph, event = backward.finish("backward" if accumulates else "grad", error, self._alive)
        finally:
            self.current = None
        self.retention.add_pass(graph, msgspec.structs.replace(event, leaves=tuple(map(self._summed, event.leaves))))
        for change in self._during:
            self.retention.add_change(change)
        self._during.clear()
        for tensor in backward.all_reduced():
            self.changes.add(
                "all-reduce", event.place, self._registry.leaf_id(tensor), summaries.summarize_grad(tensor)
            )
        if event.transformed:
            self._registry.notice("Inside torch.func, gradients carry vmap's batch dimension and are not diagnosed.")
        elif accumulates:
            self._enrol_models(backward)
        elif not error:
            self._follow_results(event, inputs, results)
        if not all(gradient.added.measured for gradient in event.leaves if gradient.added):
            self._registry.notice("Some gradients could not be measured: batched, distributed or subclassed tensors.")
        self.forward.cuts.settle(forget_escapes=accumulates)
        self._look_for_keeper(backward.mark, accumulates)

    def _summed(self, gradient: LeafGradient) -> LeafGradient:
        """Beside a half-precision .grad, keep the sum that it would hold without rounding."""
        added, after = gradient.added, gradient.after
        if not added or not after or after.dtype not in ("float16", "bfloat16"):
            return gradient
        known = self._unrounded.get(gradient.leaf)
        start = known[0] if known and gradient.before and known[1].data == gradient.before.data else gradient.before
        total = summaries.total([start, added] if start else [added]) or added
        self._unrounded[gradient.leaf] = total, after
        return msgspec.structs.replace(gradient, unrounded=total)

    def _enrol_models(self, backward: Backward) -> None:
        """List every parameter of the models that ran, so that those the graph lacks can be missed."""
        for call in backward.walk.calls():
            if call.parent is None and (model := call.module.ref()) is not None and not call.module.enrolled:
                call.module.enrolled = True
                parameters = [p for p in model.parameters() if p.requires_grad and not torch.nn.parameter.is_lazy(p)]
                for parameter in parameters:
                    self._registry.leaf_id(parameter)
                    self._registry.tensors.of(parameter).training = model.training

    def _follow_results(self, event: Pass, inputs: tuple[Any, ...], results: Any) -> None:
        notes = self._registry.tensors
        for tensor, gradient in zip(inputs, results):
            if gradient is None or not isinstance(tensor, torch.Tensor):
                continue
            if notes.of(tensor).index != ABSENT:
                notes.of(gradient).alias = "returned", notes.of(tensor)
            if not event.create_graph:
                leaves = [leaf.leaf for leaf in event.leaves]
                notes.of(gradient).cuts = self.forward.cuts.gradient(event.place, "autograd.grad", leaves)

    def _look_for_keeper(self, mark: Mark, accumulates: bool) -> None:
        steps, place = self.forward.longest_chain
        if steps >= SUSPICIOUS_GRAPHS:
            self.keeper.place = place
        elif len(self._marks.by_id) > SUSPICIOUS_GRAPHS and not self.keeper.searched:
            self.keeper.search(next(iter(self._marks.by_id.values()))().number)
        if accumulates and not internals.inside_transform():
            self._marks.of(mark)
            self.forward.last_pass = next(self._registry.clock)
