"""Where the recorder touches PyTorch, besides its function mode: a few wrapped functions, and the optimizer hooks."""

import contextlib
import functools
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from explorer.recorder import internals, warning_lines
from explorer.recorder.watcher import Watcher
from explorer.recorder.workers import Workers
from explorer.recorder.wrappers import compiled_calls, loops, models
from explorer.recorder.wrappers.step_hooks import StepHooks


@contextlib.contextmanager
def installed(watcher: Watcher, workers: Workers) -> Iterator[None]:
    call_module = models.wrap_module_call(watcher, nn.Module.__call__)
    watcher.scene.module_call = call_module.__code__
    # A function with two names is replaced under both, or pickle would refuse it.
    start_processes = workers.wrap_spawn(torch.multiprocessing.start_processes)
    total_norm = loops.unwatched_version(watcher, getattr(*internals.TOTAL_NORM))
    clip_by_norm = loops.wrap_clip_by_norm(watcher, getattr(*internals.CLIP_BY_NORM))
    replacements: dict[tuple[Any, str], object] = {
        internals.ENGINE: functools.partial(watcher.run_pass, getattr(*internals.ENGINE)),
        internals.FUNCTION_APPLY: classmethod(models.wrap_function_apply(watcher)),
        (internals.SPAWN_MODULE, "start_processes"): start_processes,
        (torch.multiprocessing, "start_processes"): start_processes,
        (BaseProcess, "start"): workers.wrap_start(BaseProcess.start),
        (nn.Module, "__call__"): call_module,
        (nn.Parameter, "__new__"): staticmethod(models.wrap_new_parameter(watcher, nn.Parameter.__new__)),
        (Optimizer, "add_param_group"): loops.wrap_add_param_group(watcher, Optimizer.add_param_group),
        (Optimizer, "zero_grad"): loops.wrap_zero_grad(watcher, Optimizer.zero_grad),
        internals.TOTAL_NORM: total_norm,
        (nn.utils, "get_total_norm"): total_norm,
        internals.CLIP_BY_NORM: clip_by_norm,
        (nn.utils, "clip_grads_with_norm_"): clip_by_norm,
        internals.NEXT_BATCH: loops.wrap_next_batch(watcher, getattr(*internals.NEXT_BATCH)),
        (LRScheduler, "step"): loops.wrap_scheduler_step(watcher, LRScheduler.step),
        (ReduceLROnPlateau, "step"): loops.wrap_scheduler_step(watcher, ReduceLROnPlateau.step),
        (nn.parallel.DistributedDataParallel, "__getattr__"): models.wrap_ddp_attribute(watcher, nn.Module.__getattr__),
        (torch.ScriptFunction, "__call__"): compiled_calls.scripted(watcher, torch.ScriptFunction.__call__),
        (torch.ScriptMethod, "__call__"): compiled_calls.scripted(watcher, torch.ScriptMethod.__call__),
        (torch.cuda.CUDAGraph, "replay"): loops.wrap_replay(watcher, torch.cuda.CUDAGraph.replay),
        (torch.utils, "swap_tensors"): models.wrap_swap_tensors(watcher, torch.utils.swap_tensors),
        warning_lines.SHOW: warning_lines.wrap_show(getattr(*warning_lines.SHOW)),
    }
    if not watcher.schedule.always_full:
        replacements[torch.Tensor, "backward"] = loops.wrap_tensor_backward(watcher, torch.Tensor.backward)
    steps = StepHooks(watcher)
    with contextlib.ExitStack() as undo:
        for (owner, name), replacement in replacements.items():
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, replacement)
        undo.callback(setattr, torch.overrides, "__class__", type(torch.overrides))
        torch.overrides.__class__ = models.overrides_hiding(watcher.mode)
        undo.callback(register_optimizer_step_pre_hook(steps.before).remove)
        undo.callback(register_optimizer_step_post_hook(steps.after).remove)
        undo.enter_context(internals.around_compiled_calls(functools.partial(compiled_calls.enter, watcher)))
        warning_lines.put_filter_first()
        undo.callback(warning_lines.remove_filter)
        undo.callback(watcher.stand_down)
        watcher.dispatcher.tell("recording_began")
        watcher.switch()
        yield
