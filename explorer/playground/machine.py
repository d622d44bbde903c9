"""Carries out each operation of a program, once its check has passed."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from explorer.playground import layers, limits, members, plain, sizes
from explorer.playground.limits import Budget, Limit
from explorer.playground.listed import KEYWORDS, STRINGS
from explorer.playground.request import ITEMS_IN_A_STEP, Check, Listed, Request, admit, contents, require
from explorer.recorder import internals

_LAZY = (iter, zip, enumerate, next, any, all, sum)  # They take from an iterator only as far as they need.
_DTYPES = {"float": torch.float64, "int": torch.int64, "bool": torch.bool}  # As PyTorch reads Python's own types.


class Machine:
    def __init__(self, clock: Limit) -> None:
        self.budget = Budget(clock)
        self.printed: list[str] = []

    def apply(self, function: Callable[..., Any], check: Check, /, *args: Any, **kwargs: Any) -> Any:
        admit(self.budget, check, args, kwargs)
        result = function(*args, **kwargs)
        self.check_value(result)
        return result

    def check_value(self, value: Any) -> None:
        """For what costs nothing to make, but would be too much to use."""
        found = contents([value])
        self.budget.spend(limits.STEPS, len(found) // ITEMS_IN_A_STEP)
        for item in found:
            require(not isinstance(item, complex), "The result is a complex number. Real numbers are allowed.")
            if isinstance(item, torch.Tensor):
                with internals.unobserved():
                    limits.DIMENSIONS.check(item.dim())
                    limits.ELEMENTS.check(sizes.volume(item.shape))

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(callee, nn.Module):
            layers.budget.set(self.budget)
            return self.apply(operator.call, layers.calling, callee, *args, **kwargs)
        if not isinstance(callee, Listed):
            raise TypeError(f"{type(callee).__name__!r} object is not callable")
        function = callee.function
        if function not in _LAZY and callee.name != "append" and callee.check is not plain.showing:
            args = [self._drained(value) for value in args]
            kwargs = {key: self._drained(value) for key, value in kwargs.items()}
        if callee.of_torch:
            _check_torch_arguments(args, kwargs)
            if isinstance(dtype := kwargs.get("dtype"), Listed):
                kwargs["dtype"] = _DTYPES.get(dtype.name, dtype)
        else:
            require("key" not in kwargs, f"`{callee.name}` is allowed without `key`.")
        if function in (any, all):
            args = [self._one_by_one(value) for value in args]
        if function is print:
            return self._print(args, kwargs)
        return self.apply(self._sum if function is sum else function, callee.check, *callee.owner, *args, **kwargs)

    def _drained(self, value: Any) -> Any:
        """An iterator hides what it holds from the checks."""
        return self.items(value) if isinstance(value, Iterator) else value

    def items(self, value: Any) -> list[Any]:
        items = list(itertools.islice(self._one_by_one(value), limits.ITEMS.most + 1))
        limits.ITEMS.check(len(items))
        return items

    def iterate(self, value: Any) -> Iterator[Any]:
        return self.apply(iter, plain.iterating, value)

    def _one_by_one(self, value: Any) -> Iterator[Any]:
        for item in self.iterate(value):
            self.check_value(item)
            yield item

    def _sum(self, values: Any, /, start: Any = 0) -> Any:
        for value in self.iterate(values):
            self.budget.spend(limits.STEPS)
            start = self.apply(operator.add, plain.adding, start, value)
        return start

    def _print(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        require(set(kwargs) <= {"sep", "end"}, "`print` can be given `sep` and `end`.")
        admit(self.budget, plain.showing, tuple(args), kwargs)
        text = plain.text_of_print(*args, **kwargs)
        self.budget.spend(limits.PRINTED, len(text))
        self.printed.append(text)

    def get_item(self, target: Any, index: Any) -> Any:
        return self.apply(operator.getitem, _indexing, target, index)

    def set_item(self, target: Any, index: Any, value: Any) -> None:
        require(not isinstance(target, nn.Module), "A model can grow with `append` and `extend`.")
        require(isinstance(target, torch.Tensor) or not isinstance(index, slice), "Set one item of a list at a time.")
        self.apply(operator.setitem, _indexing, target, index, value)

    def set_attribute(self, target: Any, name: str, value: Any) -> None:
        self.apply(setattr, lambda request: members.check_write(*request.args), target, name, value)


def _indexing(request: Request) -> None:
    target, index = request.args[:2]
    if isinstance(target, torch.Tensor):
        sizes.indexing(request, target, index)
    else:
        plain.check_quotable(contents([index]))


def _check_torch_arguments(args: list[Any], kwargs: dict[str, Any]) -> None:
    for keyword in kwargs:
        if keyword not in KEYWORDS:
            raise members.not_listed(keyword, "as keywords", KEYWORDS, members.KEYWORD_ADVICE)
    require(kwargs.get("device") in ("cpu", None), 'The device must be "cpu".')
    given = contents((*args, *kwargs.values()))
    plain.check_quotable(given)
    for value in given:
        require(
            not isinstance(value, dict | Iterator), "PyTorch can be given lists here, but no dict or iterator in one."
        )
        if isinstance(value, str) and value not in STRINGS:
            raise members.not_listed(value[:40], "as strings for PyTorch", STRINGS, advice={})
