"""The settings that a node's derivative depends on, such as `alpha`, `dim` and `reduction`."""

import functools
from typing import Any

from explorer.recorder import internals
from explorer.recorder.backward import Backward
from explorer.recorder.detail import SMALL_GRAPH
from explorer.recorder.probe import Probe
from explorer.recorder.walk import Found, LiveNode
from explorer.trace.model import Setting

# By the node's name, without "Backward" and its number. Those that a variant does not save are passed over.
_WANTED = {
    "Add Sub Rsub": "alpha",
    "Mul Div": "other rounding_mode",
    "Pow": "exponent self",
    "Addmm Addmv Baddbmm": "alpha beta",
    "LeakyRelu": "negative_slope",
    "Elu": "alpha scale input_scale",
    "Gelu": "approximate",
    "Softplus": "beta threshold",
    "Hardtanh": "min_val max_val",
    "Clamp ClampMin ClampMax": "min max",
    "Sum Mean Logsumexp Max Min Amax Amin Softmax SafeSoftmax LogSoftmax": "dim",
    "Var Std": "dim correction",
    "LinalgVectorNorm": "dim ord",
    "Transpose": "dim0 dim1",
    "Permute": "dims",
    "Select": "dim index",
    "MseLoss SmoothL1Loss HuberLoss": "reduction beta delta",
    "NllLoss NllLoss2D BinaryCrossEntropy BinaryCrossEntropyWithLogits": "reduction ignore_index",
    "NativeBatchNorm NativeBatchNormLegit CudnnBatchNorm MiopenBatchNorm": "training",
    "Embedding": "padding_idx scale_grad_by_freq",
}
_BY_FAMILY = {family: names.split() for families, names in _WANTED.items() for family in families.split()}
_OPTIONAL_TENSORS = {  # Their setting is whether they were given.
    "NllLossBackward0": ("weight",),
    "NllLoss2DBackward0": ("weight",),
    "BinaryCrossEntropyBackward0": ("weight",),
    "BinaryCrossEntropyWithLogitsBackward0": ("weight", "pos_weight"),
}


class Settings(Probe):
    def nodes_found(self, backward: Backward, nodes: Found) -> None:
        large = len(backward.walk.nodes) > SMALL_GRAPH
        for kind, alike in nodes.by_class.items():
            names = _names_of(kind)
            if names and not (large and "index" in names):  # A long loop's every round would have a rule of its own.
                read = internals.settings_reader(names)
                for live in alike:
                    backward.node_facts[live]["settings"] = _settings(live, names, read(live.node))


@internals.cached_by_kind
def _names_of(kind: type) -> tuple[str, ...]:
    family, _, number = kind.__name__.partition("Backward")
    wanted = _BY_FAMILY.get(family, ()) if number.isdigit() else ()
    return tuple(name for name in wanted if internals.is_setting(kind, name))


def _settings(live: LiveNode, names: tuple[str, ...], values: Any) -> tuple[Setting, ...]:
    try:
        settings = _plain(names, values)
    except TypeError:  # A complex or a symbolic number.
        return ()
    for name in _OPTIONAL_TENSORS.get(live.op, ()):
        if (given := internals.was_given(live.node, name, live.origin.may_unpack)) is not None:
            settings += ((name, given),)
    if internals.CLAMP_STOPS_AT_BOUNDS and live.op.startswith("Clamp"):
        settings += (("stops_at_bounds", True),)
    return settings


@functools.lru_cache(1024)
def _plain(names: tuple[str, ...], values: Any) -> tuple[Setting, ...]:
    return tuple(zip(names, map(_plain_value, values if len(names) > 1 else (values,))))


def _plain_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain_value, value))
    if isinstance(value, int):
        return value - 2**64 if value >= 2**63 else value  # A negative one is saved as an unsigned number.
    if value is None or isinstance(value, float | str):
        return value
    raise TypeError(type(value))
