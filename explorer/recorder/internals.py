"""Every private name of PyTorch that the recorder leans on."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

Node = Any  # An autograd node. Their classes are made in C++ and share no usable base.


def _find(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        raise ImportError(
            f"Autograd Explorer needs torch.{path}, which torch {torch.__version__} does not have. "
            "Install a version of torch in the range that autograd-explorer declares."
        ) from None


def _patch_point(owner: str, name: str) -> tuple[Any, str]:
    _find(f"{owner}.{name}")
    return _find(owner), name


ENGINE = _patch_point("autograd", "_engine_run_backward")  # backward() and grad() both end here.
# Before torch 2.14, Function.apply is Python that calls super(): patching there also catches `f = MyFunction.apply`.
_calls_super = isinstance(vars(torch.autograd.Function).get("apply"), classmethod)
FUNCTION_APPLY = _patch_point(f"autograd.function.{'_SingleLevelFunction' if _calls_super else 'Function'}", "apply")
PythonNode = _find("autograd.function.BackwardCFunction")
LeafNode = _find("_C._functions.AccumulateGrad")
unobserved = _find("_C.DisableTorchFunction")
next_sequence_number: Callable[[], int] = _find("_C._autograd._get_sequence_nr")
inside_transform: Callable[[], bool] = _find("_C._are_functorch_transforms_active")
outside_transforms = _find("_C._DisableFuncTorch")
outside_dispatch_modes = _find("_C._DisableTorchDispatch")
is_wrapped: Callable[[torch.Tensor], bool] = _find("_C._functorch.is_functorch_wrapped_tensor")
_is_batched = _find("_C._functorch.is_legacy_batchedtensor")
_unwrap = _find("_C._functorch.get_unwrapped")
_graph_task = _find("_C._current_graph_task_id")
add_mode = _find("_C._push_on_torch_function_stack")
_pop_mode = _find("_C._pop_torch_function_stack")
_mode_count = _find("_C._len_torch_function_stack")
_dispatch_mode = _find("_C._get_dispatch_mode")
_dispatch_modes = _find("_C._len_torch_dispatch_stack")
_has_storage = _find("_C._has_storage")
_jit_is_tracing = _find("_C._is_tracing")
_frames = _find("_C._dynamo.eval_frame")
_find("_C._autograd.SavedTensor.data")

sequence_number: Callable[[Node], int] = operator.methodcaller("_sequence_nr")
base_of: Callable[[torch.Tensor], Any] = operator.attrgetter("_base")
values_of: Callable[[torch.Tensor], torch.Tensor] = operator.methodcaller("_values")
UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"


def identity(tensor: torch.Tensor) -> tuple[int, int]:
    """Equal only for the same tensor with no write in between."""
    return tensor._cdata, 0 if tensor.is_inference() else tensor._version


def op_name(node: Node) -> str:
    """A custom Function's node is its ctx, on which the user may have set `name`."""
    return type(node).__name__ if isinstance(node, PythonNode) else str(node.name()).rpartition("::")[2]


def node_of(tensor: torch.Tensor) -> Node:
    """Its grad_fn, which PyTorch refuses to give for some views whose base has been written to."""
    try:
        return tensor.grad_fn
    except RuntimeError:
        return None


def inside_backward() -> bool:
    return bool(_graph_task() != -1)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    while is_wrapped(tensor):
        tensor = _unwrap(tensor)
    return tensor


def is_readable(tensor: torch.Tensor) -> bool:
    """False for tensors with no values of their own, and for those whose every operation runs someone's code."""
    plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if (
        not plain
        or tensor.is_meta
        or tensor.is_nested
        or tensor.is_quantized
        or tensor.is_mkldnn
        or _is_batched(tensor)
    ):
        return False
    freed = _has_storage(tensor) and not is_wrapped(tensor) and not tensor.untyped_storage().nbytes()  # As FSDP does.
    return not (freed and tensor.numel())


def is_ordinary(tensor: torch.Tensor) -> bool:
    """A dense tensor with memory of its own, on which an operation runs nobody else's code. Called for every edge."""
    plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided and _has_storage(tensor)
    return bool(plain and not (tensor.is_meta or tensor.is_nested or _dispatch_modes() or inside_transform()))


def storage_address(tensor: torch.Tensor) -> int:
    """0 for tensors with no storage of their own."""
    try:
        return tensor.untyped_storage().data_ptr() if is_readable(tensor) else 0
    except (RuntimeError, NotImplementedError):
        return 0


@functools.cache
def _saved_names(kind: Hashable) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_tensors(node: Node) -> Iterator[tuple[str, torch.Tensor]]:
    """Reads round the unpack hooks and version checks, which would rerun a checkpoint or raise."""
    for name in _saved_names(node.__class__):
        try:
            slots = getattr(node, name)
        except RuntimeError:  # A list of saved tensors that a pass has freed.
            continue
        for slot in slots if isinstance(slots, tuple) else (slots,):
            if slot is not None and slot.unpack_hook is None and (tensor := slot.data) is not None:
                yield name.removeprefix("_raw_saved_"), tensor


def saved_setting(node: Node, name: str) -> Any:
    """A saved value that is not a tensor, such as `reduction` or `training`."""
    return getattr(node, f"_saved_{name}", None)


def is_compiled(module: torch.nn.Module) -> bool:
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None


def without_wrappers(module: torch.nn.Module) -> torch.nn.Module:
    """The user's module inside torch.compile and DistributedDataParallel."""
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        return without_wrappers(module.module)
    inner = module._modules["_orig_mod"] if "_orig_mod" in module._modules else None  # noqa: SIM401  TorchScript's has no get.
    return module if inner is None else without_wrappers(inner)


def compiler_is_watching() -> bool:
    """True anywhere inside a call of a compiled function, also in the parts that it runs eagerly."""
    return "torch._dynamo" in sys.modules and _frames.get_eval_frame_callback() is not None


def is_tracing() -> bool:
    """True while a compiler runs code to capture it, and would capture the recorder's own operations too."""
    return _jit_is_tracing() or _dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def never_compile(function: Callable[..., Any], callees_too: bool) -> None:
    skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
    _frames.set_code_exec_strategy(
        function.__code__, _frames._FrameExecStrategy(skip, skip if callees_too else default)
    )


def remove_mode(mode: object) -> None:
    """Take `mode` off this thread's stack, wherever in it it is."""
    for other in reversed([_pop_mode() for _ in range(_mode_count())]):
        if other is not mode:
            add_mode(other)


@contextlib.contextmanager
def mode_lifted(mode: object) -> Iterator[None]:
    before = _mode_count()
    remove_mode(mode)
    was_there = _mode_count() < before
    try:
        yield
    finally:
        if was_there:
            add_mode(mode)
