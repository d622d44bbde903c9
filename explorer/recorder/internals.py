"""Every private name of PyTorch that the recorder leans on."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
import torch.multiprocessing
import torch.utils._python_dispatch
import torch.utils.data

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
TOTAL_NORM = _patch_point("nn.utils.clip_grad", "_get_total_norm")
CLIP_BY_NORM = _patch_point("nn.utils.clip_grad", "_clip_grads_with_norm_")  # The two halves of clip_grad_norm_.
NEXT_BATCH = _patch_point("utils.data.dataloader._BaseDataLoaderIter", "__next__")
SPAWN_MODULE = sys.modules["torch.multiprocessing.spawn"]  # As an attribute, the function of that name hides it.
PythonNode = _find("autograd.function.BackwardCFunction")
LeafNode = _find("_C._functions.AccumulateGrad")
unobserved = _find("_C.DisableTorchFunction")
observed = _find("_C._EnableTorchFunction")
next_sequence_number: Callable[[], int] = _find("_C._autograd._get_sequence_nr")
inside_transform: Callable[[], bool] = _find("_C._are_functorch_transforms_active")
_outside_transforms = _find("_C._DisableFuncTorch")
_outside_dispatch_modes = _find("_C._DisableTorchDispatch")
outside_autocast = _find("_C._DisableAutocast")
without_dispatch_modes = _find("utils._python_dispatch._disable_current_modes")
_SchemaInfo = _find("_C._SchemaInfo")
is_wrapped: Callable[[torch.Tensor], bool] = _find("_C._functorch.is_functorch_wrapped_tensor")
_is_batched = _find("_C._functorch.is_legacy_batchedtensor")
_unwrap = _find("_C._functorch.get_unwrapped")
_graph_task = _find("_C._current_graph_task_id")
_push_mode = _find("_C._push_on_torch_function_stack")
_pop_mode = _find("_C._pop_torch_function_stack")
_mode_count = _find("_C._len_torch_function_stack")
_dispatch_mode = _find("_C._get_dispatch_mode")
_dispatch_modes = _find("_C._len_torch_dispatch_stack")
_has_storage = _find("_C._has_storage")
_jit_is_tracing = _find("_C._is_tracing")
_frames = _find("_C._dynamo.eval_frame")
_foreach_norm = _find("_foreach_norm")
_FAKE = _find("_C._TorchDispatchModeKey.FAKE")
_CLIPPING = vars(torch.nn.utils.clip_grad)
_ORDINARY = (torch.Tensor, torch.nn.Parameter)
_pack_hooks = _find("_C._autograd._top_saved_tensors_default_hooks")
_READS_RAW_SAVED = hasattr(_find("_C._autograd.SavedTensor"), "data")  # From torch 2.10 on.

sequence_number: Callable[[Node], int] = operator.methodcaller("_sequence_nr")
base_of: Callable[[torch.Tensor], Any] = operator.attrgetter("_base")
values_of: Callable[[torch.Tensor], torch.Tensor] = operator.methodcaller("_values")
UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"


class measuring:
    """Hides the recorder's own arithmetic from autocast, torch.func and the program's dispatch modes."""

    __slots__ = ("_guards",)

    def __enter__(self) -> None:
        self._guards = _outside_transforms(), _outside_dispatch_modes(), outside_autocast()
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


def norms_of(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Of tensors of one type on one device, in one kernel where the device has it."""
    dtype = torch.float64 if tensors[0].dtype is torch.float64 else torch.float32
    return torch.stack(_foreach_norm(tensors, 2, dtype=dtype))


def wait_for(device: torch.device) -> None:
    module = torch.get_device_module(device.type)
    if device.type == "mps":
        module.synchronize()
    elif hasattr(module, "synchronize"):
        module.synchronize(device)


def is_capturing(device: torch.device | None = None) -> bool:
    """True while a CUDA graph is being captured on this device, or on the accelerator that is in use."""
    device = device or torch.accelerator.current_accelerator()
    if device is None or device.type == "cpu":
        return False
    module = getattr(torch, device.type, None)
    capturing = getattr(module, "is_current_stream_capturing", None)
    return bool(module and capturing and module.is_initialized() and capturing())


def hooks_registered() -> int:
    """Counts every Python hook of any kind that this process has ever registered."""
    return torch.utils.hooks.RemovableHandle.next_id


def has_other_hooks(leaf: torch.Tensor, own: torch.utils.hooks.RemovableHandle) -> bool:
    """`own` is the recorder's prehook on that leaf's node."""
    return bool(leaf._backward_hooks) or shares_hooks(own)


def identity(tensor: torch.Tensor) -> tuple[int, int]:
    """Equal only for the same tensor with no write in between."""
    try:
        return tensor._cdata, tensor._version
    except RuntimeError:  # An inference tensor has no version.
        return tensor._cdata, 0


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


def inside_backward() -> bool:
    return bool(_graph_task() != -1)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    while is_wrapped(tensor):
        tensor = _unwrap(tensor)
    tensor = local_part(tensor)
    # The program has already started this collective, and any use of the result would wait for it too.
    return tensor.trigger_wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor  # type: ignore[attr-defined]


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """Of a DTensor, this rank's own shard."""
    return tensor if type(tensor) in _ORDINARY else getattr(tensor, "_local_tensor", tensor)


def gathered_parameters() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Under FSDP2: the whole copy of each parameter that a forward uses, and the shard that is trained."""
    if "torch.distributed.fsdp" not in sys.modules:
        return
    states = {reference() for reference in _find("distributed._composable_state._module_state_mapping").values()}
    for state in states:
        groups = getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        for group in filter(None, groups):
            for parameter in group.fsdp_params:
                if hasattr(parameter, "_unsharded_param"):
                    yield parameter._unsharded_param, parameter.sharded_param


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
    if type(tensor) not in _ORDINARY or tensor.is_nested or _dispatch_modes() or inside_transform():
        return False
    try:
        return bool(tensor.untyped_storage().data_ptr())  # Meta tensors have none, and FSDP frees it.
    except RuntimeError:  # It is sparse, batched or wrapped.
        return False


def plain_cpu_bytes(tensor: torch.Tensor) -> int:
    """The size of its storage, if its values lie there in the host's memory just as they read. Otherwise 0."""
    if type(tensor) not in _ORDINARY or not tensor.is_cpu or tensor.is_nested or tensor.is_neg():
        return 0
    try:
        storage = tensor.untyped_storage()
        return storage.nbytes() if storage.data_ptr() else 0
    except RuntimeError:  # It is sparse, batched or wrapped.
        return 0


def same_values(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether each is the whole of one block of memory, in whatever order."""
    if type(one) not in _ORDINARY or type(other) not in _ORDINARY or one.dtype is not other.dtype:
        return False
    try:
        if one.data_ptr() != other.data_ptr() or one.nbytes != other.nbytes:
            return False
        storage = one.untyped_storage()
        return bool(storage.data_ptr()) and storage.nbytes() == one.nbytes and 0 not in one.stride() + other.stride()
    except RuntimeError:  # It is sparse, nested, batched or wrapped.
        return False


def storage_address(tensor: torch.Tensor) -> int:
    """0 for tensors with no storage of their own."""
    try:
        return tensor.untyped_storage().data_ptr() if type(tensor) in _ORDINARY or is_readable(tensor) else 0
    except (RuntimeError, NotImplementedError):
        return 0


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage() if type(tensor) in _ORDINARY or is_readable(tensor) else None
    except (RuntimeError, NotImplementedError):
        return None


@functools.cache
def _saved_names(kind: Hashable) -> list[tuple[str, str]]:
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


@functools.cache
def can_save(kind: Hashable) -> bool:
    """False for the many kinds of node that never hold a tensor."""
    return bool(_saved_names(kind)) or getattr(kind, "__name__", "") in ("CopySlices", "CppFunction")


def hides_saved_tensors(node: Node, may_unpack: bool) -> bool:
    """Where `saved_tensors` found none: whether a hook has packed some, or that kind of node does not show them."""
    names = _saved_names(node.__class__)
    if not names:
        return can_save(node.__class__)
    if not _READS_RAW_SAVED:
        return not may_unpack
    try:
        found = [getattr(node, attribute) for attribute, _ in names]
    except RuntimeError:  # A pass has freed them.
        return False
    slots = [slot for item in found for slot in (item if isinstance(item, tuple) else (item,))]
    return any(slot is not None and slot.unpack_hook is not None for slot in slots)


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


def has_one_result(node: Node) -> bool:
    return len(getattr(node, "_input_metadata", ())) == 1


def may_unpack_new_nodes() -> bool:
    """Whether the saved tensors of a node made now must be unpacked to be read, and can be without running a hook."""
    return not _READS_RAW_SAVED and _pack_hooks(True) is None


def saves(node: Node, name: str) -> bool:
    """Whether its kind of node saves a tensor or a setting of that name."""
    return _kind_saves(node.__class__, name)


@functools.cache
def _kind_saves(kind: Hashable, name: str) -> bool:
    return hasattr(kind, f"_saved_{name}")


def is_setting(kind: type, name: str) -> bool:
    """Whether that kind of node saves something of that name which is not a tensor, and so is safe to read."""
    return _kind_saves(kind, name) and not hasattr(kind, f"_raw_saved_{name}")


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


def shares_hooks(own: torch.utils.hooks.RemovableHandle) -> bool:
    """Whether someone else has a hook of the same kind in the same place."""
    return len(own.hooks_dict_ref() or ()) > 1


def borrows_memory(tensor: torch.Tensor) -> bool:
    """As the results of torch.from_numpy do."""
    return bool(storage_address(tensor)) and not tensor.untyped_storage().resizable()


def skips_itself(optimizer: torch.optim.Optimizer) -> bool:
    """A fused optimizer is called even when GradScaler wants the step skipped."""
    return bool(getattr(optimizer, "found_inf", None))


def loss_scale(optimizer: torch.optim.Optimizer) -> torch.Tensor | None:
    """GradScaler leaves a fused optimizer to divide the gradients by this."""
    return getattr(optimizer, "grad_scale", None)


def parameters_with_state(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    states = [(key, state) for key, state in optimizer.state.items() if isinstance(key, torch.Tensor)]
    return [key for key, state in states if isinstance(state, dict) and any(map(torch.is_tensor, state.values()))]


def group_size() -> int:
    distributed = torch.distributed
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def inside_clipping() -> bool:
    frame: Any = sys._getframe(1)
    for _ in range(16):
        if frame is None or frame.f_globals is _CLIPPING:
            return frame is not None
        frame = frame.f_back
    return False


def saved_setting(node: Node, name: str) -> Any:
    """A saved value that is not a tensor, such as `reduction` or `training`."""
    return getattr(node, f"_saved_{name}") if _kind_saves(node.__class__, name) else None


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
    return _jit_is_tracing() or (_dispatch_modes() > 0 and _dispatch_mode(_FAKE) is not None)


def never_compile(function: Callable[..., Any], callees_too: bool) -> None:
    skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
    _frames.set_code_exec_strategy(
        function.__code__, _frames._FrameExecStrategy(skip, skip if callees_too else default)
    )


def add_mode(mode: object) -> bool:
    """Put `mode` under the program's own modes, which pop whatever is on top when they end.

    A default device's mode must stay at the bottom. While that is lifted, this refuses.
    """
    devices = sys.modules.get("torch.utils._device")
    stack = [_pop_mode() for _ in range(_mode_count())][::-1]
    below = int(bool(devices and stack and isinstance(stack[0], devices.DeviceContext)))
    possible = bool(below or not devices or devices.CURRENT_DEVICE is None or inside_backward())
    if possible and mode not in stack:
        stack.insert(below, mode)
    for other in stack:
        _push_mode(other)
    return possible


def remove_mode(mode: object) -> bool:
    """Take `mode` off this thread's stack, wherever in it it is. False if it was not there."""
    stack = [_pop_mode() for _ in range(_mode_count())]
    for other in reversed(stack):
        if other is not mode:
            _push_mode(other)
    return mode in stack


@contextlib.contextmanager
def mode_lifted(mode: object) -> Iterator[None]:
    was_there = remove_mode(mode)
    try:
        yield
    finally:
        if was_there:
            add_mode(mode)


def gradient_shape(node: Any, slot: int) -> list[int]:
    """Of the gradient that a node expects in that slot."""
    return list(node._input_metadata[slot].shape)


def gradient_dtype(node: Node, slot: int) -> torch.dtype:
    dtype: torch.dtype = node._input_metadata[slot].dtype
    return dtype


def result_count(node: Node) -> int:
    return len(node._input_metadata)


def is_foreign(node: Node) -> bool:
    """Made by TorchScript or by a C++ extension, and not by one of PyTorch's own derivatives."""
    return type(node).__name__ == "CppFunction"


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


def function_of(node: Node) -> Any:
    """The custom Function that made a PythonNode."""
    return node._forward_cls


class EagerDispatchMode(torch.utils._python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # That would import the compiler, which takes seconds.


def storage_key(tensor: torch.Tensor) -> int:
    """Equal for tensors that share their memory."""
    return int(tensor.untyped_storage()._cdata if _has_storage(tensor) else tensor._cdata)


def written_arguments(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a kernel may write to."""
    return [args[at] if at < len(args) else kwargs.get(name) for at, name in _written_positions(kernel)]


@functools.cache
def _written_positions(kernel: Any) -> list[tuple[int, str]]:
    info = _SchemaInfo(kernel._schema)  # Unlike the schema, it knows that batch norm updates its statistics.
    return [
        (at, argument.name) for at, argument in enumerate(kernel._schema.arguments) if info.is_mutable(argument.name)
    ]
