"""Caches of what is known about each class of node."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
_caches: list[Any] = []


def cached_by_kind(question: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    _caches.append(functools.cache(question))
    return cast(Callable[Arguments, Answer], _caches[-1])


def forget_kinds() -> None:
    """A program may define a Function anew for each call, and its class would keep the tensors that it closes over."""
    for cache in _caches:
        cache.cache_clear()
