"""Finds a private name of PyTorch, or says that this version lacks it."""

import operator
from typing import Any

import torch


def find(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        raise ImportError(
            f"Autograd Explorer needs torch.{path}, which torch {torch.__version__} does not have. "
            "Install a version of torch in the range that autograd-explorer declares."
        ) from None


def patch_point(owner: str, name: str) -> tuple[Any, str]:
    find(f"{owner}.{name}")
    return find(owner), name
