"""The Python state that a Function can reach, so that what an extra call changes can be put back."""

import contextlib
import dis
import functools
import gc
import logging
import operator
import queue
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch

from explorer.recorder import internals
from explorer.recorder.aside.randomness import same_state
from explorer.recorder.aside.refusal import Refusal

MOST_OBJECTS = 50_000
MOST_BYTES = 8 * 2**20  # Of arrays and tensors that are copied.
_MISSING = object()
_INERT = (str, bytes, int, float, complex, type(None), CodeType, logging.Logger, internals.PythonNode)
_IRREVERSIBLE = (Iterator, queue.Queue, queue.SimpleQueue, type(functools.cache(int)))


class State:
    def __init__(self, roots: Iterable[object], is_users: Callable[[str], bool]) -> None:
        self.drew = False  # From a random generator that the program holds.
        self._is_users = is_users
        self._undo: list[Callable[[], None]] = []
        self._bytes_left = MOST_BYTES
        self._namespaces: set[int] = set()
        seen: dict[int, object] = {}
        waiting = list(roots)
        while waiting:
            thing = waiting.pop()
            if id(thing) not in seen and not issubclass(type(thing), _INERT):
                seen[id(thing)] = thing
                waiting += self._keep(thing)
            if len(seen) > MOST_OBJECTS:
                raise Refusal("state", "too many objects")

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _keep(self, thing: Any) -> Iterable[object]:
        """Returns what can be reached from it."""
        kind = type(thing)
        if issubclass(kind, _IRREVERSIBLE):
            raise Refusal("state", kind.__name__.strip("_"))
        if issubclass(kind, ModuleType):
            return ()  # The functions that name it say which parts of it matter.
        if issubclass(kind, FunctionType):
            return self._function(thing)
        if issubclass(kind, type):
            return self._class(thing)
        if issubclass(kind, torch.Tensor):
            self._tensor(thing)
            return [vars(thing)]
        if issubclass(kind, np.ndarray):
            self._array(thing)
        elif issubclass(kind, CellType):
            self._attribute(thing, "cell_contents")
        elif issubclass(kind, dict):
            self._dictionary(thing)
        elif issubclass(kind, list | deque | set):
            self._collection(thing)
        elif issubclass(kind, bytearray):
            self._array(np.frombuffer(thing, np.uint8))
        else:
            self._generator(thing)
        return [*self._attributes(thing), *gc.get_referents(thing)]

    def _function(self, function: FunctionType) -> Iterator[object]:
        if not self._is_users(function.__code__.co_filename):
            yield getattr(function, "__wrapped__", None)
            return
        yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
        variables, attributes = _names_in(function.__code__)
        yield from self._named(function.__globals__, variables, attributes, set())

    def _named(
        self, namespace: dict[str, Any], names: set[str], attributes: set[str], visited: set[int]
    ) -> Iterator[object]:
        """Of a module's variables, only those that the code names are followed."""
        visited.add(id(namespace))
        if id(namespace) not in self._namespaces:
            self._namespaces.add(id(namespace))
            self._dictionary(namespace)
        for name in names & namespace.keys():
            value = namespace[name]
            if not issubclass(type(value), ModuleType):
                yield value
            elif id(vars(value)) not in visited and self._is_users_module(value):
                yield from self._named(vars(value), attributes, attributes, visited)

    def _is_users_module(self, module: ModuleType) -> bool:
        filename = vars(module).get("__file__")
        return module.__name__ == "__main__" or bool(filename and self._is_users(filename))

    def _class(self, kind: type) -> Iterable[object]:
        module = sys.modules.get(kind.__module__)
        if module and not self._is_users_module(module):
            return ()
        before = dict(vars(kind))

        def undo() -> None:
            for name in vars(kind).keys() - before.keys():
                delattr(kind, name)
            for name, value in before.items():
                if vars(kind).get(name, _MISSING) is not value:
                    setattr(kind, name, value)

        self._undo.append(undo)
        return [*before.values(), *kind.__bases__]

    def _attributes(self, thing: object) -> Iterator[object]:
        yield type(thing)
        with contextlib.suppress(AttributeError):
            yield object.__getattribute__(thing, "__dict__")
        for kind in type(thing).__mro__:
            for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if isinstance(member, MemberDescriptorType):
                    self._attribute(thing, name)

    def _attribute(self, thing: object, name: str) -> None:
        before = _read(thing, name)

        def undo() -> None:
            if _read(thing, name) is before:
                return
            if before is _MISSING:
                object.__delattr__(thing, name)
            else:
                object.__setattr__(thing, name, before)

        self._undo.append(undo)

    def _dictionary(self, mapping: dict[Any, Any]) -> None:
        before = dict(mapping)

        def undo() -> None:
            if _same(mapping.keys(), before.keys()) and _same(mapping.values(), before.values()):
                return
            for key in mapping.keys() - before.keys():
                del mapping[key]
            reordered = not _same(mapping.keys(), before.keys())
            for key, value in before.items():
                if reordered:
                    mapping.pop(key, None)
                mapping[key] = value

        self._undo.append(undo)

    def _collection(self, items: Any) -> None:
        before = list(items)
        refill = items.update if isinstance(items, set) else items.extend

        def undo() -> None:
            if not _same(items, before):
                items.clear()
                refill(before)

        self._undo.append(undo)

    def _array(self, array: np.ndarray) -> None:
        if not array.flags.writeable:
            return
        self._bytes_left -= array.nbytes
        if self._bytes_left < 0:
            raise Refusal("state", "large NumPy array")
        self._undo.append(functools.partial(np.copyto, array, array.copy()))

    def _tensor(self, tensor: torch.Tensor) -> None:
        """The fence stops torch's own writes. These are the changes that it does not see."""
        if not internals.is_ordinary(tensor):
            return
        data, was_leaf, required = tensor.data, tensor.is_leaf, tensor.requires_grad
        grad = tensor.grad if was_leaf else None
        small = tensor.is_cpu and tensor.nbytes <= self._bytes_left // 8 and not tensor.is_inference()
        values = data.clone() if small else None
        self._bytes_left -= tensor.nbytes if small else 0

        def undo() -> None:
            if (tensor.data_ptr(), tensor.shape, tensor.dtype) != (data.data_ptr(), data.shape, data.dtype):
                tensor.data = data
            if values is not None and not torch.equal(_bytes_of(data), _bytes_of(values)):
                data.copy_(values)
            if was_leaf and not tensor.is_leaf:  # The Function returned it.
                tensor.detach_()
            if was_leaf and (tensor.grad is not grad or tensor.requires_grad != required):
                tensor.requires_grad_(required).grad = grad

        self._undo.append(undo)

    def _generator(self, thing: object) -> None:
        read: Callable[[], Any]
        write: Callable[[Any], object]
        if isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
            read, write = thing.getstate, thing.setstate
        elif isinstance(thing, np.random.RandomState):
            read, write = functools.partial(thing.get_state, legacy=False), thing.set_state
        elif isinstance(thing, np.random.BitGenerator):
            read, write = functools.partial(getattr, thing, "state"), functools.partial(setattr, thing, "state")
        elif isinstance(thing, torch.Generator):
            read, write = thing.get_state, thing.set_state
        else:
            return
        before: Any = read()

        def undo() -> None:
            self.drew |= not same_state(read(), before)
            write(before)

        self._undo.append(undo)


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The global variables that it reads, and all the names that it uses."""
    variables = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            variables |= _names_in(constant)[0]
            names |= _names_in(constant)[1]
    return variables, names


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)


def _read(thing: object, name: str) -> object:
    try:
        return object.__getattribute__(thing, name)
    except (AttributeError, ValueError):  # An empty slot or cell.
        return _MISSING


def _same(now: Any, before: Any) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))
