"""Wrappers for the rest of a training loop: batches, passes, clearing, clipping and optimizers."""

import functools
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from explorer.recorder import internals, warning_lines
from explorer.recorder.operations import tensors_in
from explorer.recorder.tags import Tags
from explorer.recorder.watcher import Watcher
from explorer.recorder.wrappers import Wrapper

WATCHED_BATCHES = 2
_CLIP_IN_STEP = "An optimizer clips inside its step(). The gradients that are shown for it are from before that."


def wrap_next_batch(watcher: Watcher, original: Wrapper) -> Wrapper:
    """A DataLoader may call torch for each item. Once some batches have stayed outside the graph, it runs unwatched."""
    plain_batches: Tags[int] = Tags()
    unwatched = unwatched_version(watcher, original)

    @functools.wraps(original)
    def next_batch(self: Any) -> Any:
        if is_dynamo_compiling():
            return original(self)
        count, first = plain_batches.get(self) or 0, internals.next_sequence_number()
        batch = unwatched(self) if count >= WATCHED_BATCHES else original(self)
        plain_batches.set(self, count + 1 if internals.next_sequence_number() == first else 0)
        return batch

    return next_batch


def wrap_tensor_backward(watcher: Watcher, original: Wrapper) -> Wrapper:
    """In a loop with no modules and no optimizer, this is the only place where the mode can be taken off."""

    @functools.wraps(original)
    def backward(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(self, *args, **kwargs)
        watcher.switch()
        result = original(self, *args, **kwargs)
        watcher.switch()
        return result

    return backward


def wrap_zero_grad(watcher: Watcher, original: Wrapper) -> Wrapper:
    unwatched = unwatched_version(watcher, original)

    @functools.wraps(original)
    def zero_grad(self: torch.optim.Optimizer, set_to_none: bool = True) -> None:
        if is_dynamo_compiling() or watcher.scene.thread.in_compiled:
            return original(self, set_to_none)
        if not (set_to_none and watcher.mode.on and watcher.is_ours()) or watcher.scene.thread.stepping:
            return original(self, set_to_none)
        with internals.unobserved():
            parameters = [tensor for group in self.param_groups for tensor in group["params"]]
            cleared = [tensor for tensor in parameters if tensor.is_leaf and tensor.grad is not None]
        unwatched(self, set_to_none)
        return watcher.tell("grads_assigned", cleared)

    internals.never_compile(zero_grad, callees_too=False)
    return zero_grad


def wrap_clip_by_norm(watcher: Watcher, original: Wrapper) -> Wrapper:
    unwatched = unwatched_version(watcher, original)

    @functools.wraps(original)
    def clip(parameters: Any, max_norm: float, total_norm: torch.Tensor, *args: Any, **kwargs: Any) -> None:
        tensors = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        unwatched(tensors, max_norm, total_norm, *args, **kwargs)
        if is_dynamo_compiling() or not watcher.full or not watcher.is_ours() or internals.is_capturing():
            return
        if watcher.scene.thread.stepping:
            watcher.scene.guarded(watcher.scene.log.notice, _CLIP_IN_STEP)
        else:
            watcher.tell("clipped", tensors, max_norm, total_norm)

    return clip


def wrap_add_param_group(watcher: Watcher, original: Wrapper) -> Wrapper:
    def given(optimizer: torch.optim.Optimizer, group: object) -> None:
        watcher.schedule.has_optimizer = True
        tensors = tensors_in([group.get("params")]) if isinstance(group, dict) else []
        watcher.dispatcher.tell("optimizer_given", optimizer, tensors)

    @functools.wraps(original)
    def add_param_group(self: torch.optim.Optimizer, param_group: dict[str, Any]) -> Any:
        try:
            return original(self, param_group)
        finally:
            if watcher.is_ours():
                watcher.scene.guarded(given, self, param_group)

    return add_param_group


def wrap_scheduler_step(watcher: Watcher, original: Wrapper) -> Wrapper:
    @functools.wraps(original)
    def step(self: LRScheduler, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not watcher.is_ours():
            return original(self, *args, **kwargs)
        warning_lines.put_filter_first()
        result = original(self, *args, **kwargs)
        if self.last_epoch > 0:  # A scheduler's constructor takes step 0.
            watcher.tell("scheduler_stepped", self.optimizer, isinstance(self, ReduceLROnPlateau))
        return result

    return step


def wrap_replay(watcher: Watcher, original: Wrapper) -> Wrapper:
    """The graph may hold no pass and no step, or have been captured before the recording."""

    @functools.wraps(original)
    def replay(self: torch.cuda.CUDAGraph) -> Any:
        if not is_dynamo_compiling():
            watcher.scene.guarded(watcher.stand_aside, False)
        return original(self)

    internals.never_compile(replay, callees_too=False)
    return replay


def unwatched_version(watcher: Watcher, original: Wrapper) -> Wrapper:
    """For a function of torch's that makes many calls, none of which tells anything."""

    @functools.wraps(original)
    def unwatched(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or not watcher.full:
            return original(*args, **kwargs)
        with internals.mode_lifted(watcher.mode):
            return original(*args, **kwargs)

    return unwatched
