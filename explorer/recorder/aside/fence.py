"""Stops an extra call of the user's code before it does what could not be undone."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from explorer.recorder import internals
from explorer.recorder.aside.refusal import Refusal
from explorer.recorder.operations import tensors_in
from explorer.recorder.walk import leaves_behind, root_nodes

_SMALL_INTEGERS = (torch.int8, torch.uint8, torch.int16)
_OUTSIDE_EVENTS = ("os.remove", "os.rename", "os.system", "subprocess.", "socket.", "pdb.", "builtins.input")
_fenced = threading.local()


class Fence(internals.EagerDispatchMode):
    """Sees each of torch's kernels just before it runs."""

    def __init__(self, originals: Iterable[torch.Tensor] = (), own_generator: torch.Generator | None = None) -> None:
        """The call may not even read `originals`."""
        super().__init__()
        self.own_generator = own_generator
        self.fewest_bytes = 8  # Of any type that a real number was held in.
        self._originals = set(map(internals.storage_key, originals))
        self._own: set[int] = set()

    @contextlib.contextmanager
    def around(self, copies: list[torch.Tensor]) -> Iterator[None]:
        _watch_outside_events()
        self._own = set(map(internals.storage_key, copies))
        engine = getattr(*internals.ENGINE)
        setattr(*internals.ENGINE, functools.partial(self._run_pass, engine))
        _fenced.on = True
        try:
            with self:
                yield
        finally:
            _fenced.on = False
            setattr(*internals.ENGINE, engine)

    def __torch_dispatch__(self, kernel: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "c10d" in kernel.namespace:
            raise Refusal("collective")
        if kwargs.get("generator") not in (None, self.own_generator):
            raise Refusal("random")
        if not self._owns(tensors_in(internals.written_arguments(kernel, args, kwargs))):
            raise Refusal("writes")
        inputs = tensors_in((*args, *kwargs.values()))
        given = set(map(internals.storage_key, inputs))
        if given & self._originals:
            raise Refusal("aliased")
        result = kernel(*args, **kwargs)
        from_reals = any(tensor.is_floating_point() for tensor in inputs)
        for tensor in tensors_in((result,)):
            key = internals.storage_key(tensor)
            if key not in given or kernel is torch.ops.aten.lift_fresh.default:  # That is how torch.tensor() ends.
                self._own.add(key)
            if tensor.is_floating_point() or (from_reals and tensor.dtype in _SMALL_INTEGERS):
                self.fewest_bytes = min(self.fewest_bytes, tensor.element_size())
        return result

    def _run_pass(self, engine: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """A pass that reached the program's own leaves would add to their .grad, run their hooks or free a graph."""
        if is_fenced() and not self._owns(leaves_behind(root_nodes(outputs), set())):
            raise Refusal("nested-pass")
        return engine(outputs, *args, **kwargs)

    def _owns(self, tensors: list[torch.Tensor]) -> bool:
        return all(internals.storage_key(tensor) in self._own for tensor in tensors)


def is_fenced() -> bool:
    """Whether this thread is in an extra call."""
    return getattr(_fenced, "on", False)


@functools.cache
def _watch_outside_events() -> None:
    sys.addaudithook(_refuse_outside_event)


def _refuse_outside_event(event: str, args: tuple[Any, ...]) -> None:
    if not is_fenced():
        return
    writes_file = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
    if not (writes_file or event.startswith(_OUTSIDE_EVENTS)):
        return
    if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):  # An import writes bytecode.
        raise Refusal("outside")
