"""The graph behind a tensor, with no recording and no backward."""

import torch
from torch import nn

from explorer.recorder import internals
from explorer.recorder.graphs import graph_of
from explorer.recorder.layers import infer_calls
from explorer.recorder.options import Options
from explorer.recorder.places import Places
from explorer.recorder.scene import Scene
from explorer.recorder.variables import reachable, variables
from explorer.recorder.walk import LiveNode, Walk
from explorer.trace.model import ABSENT, NOWHERE, Pass, Summary, Trace
from explorer.trace.records import Log, fold
from explorer.trace.retention import Marks, Retention


def structure(tensor: torch.Tensor, marks: Marks, model: nn.Module | None = None) -> Trace:
    """As a trace of one pass in which nothing ran."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"graph() takes a tensor, not {type(tensor).__name__}.")
    if model is not None and not isinstance(model, nn.Module):
        raise TypeError(f"graph() takes an nn.Module as its model, not {type(model).__name__}.")
    log = Log()
    scene = Scene(log, Places(log), Retention(log, marks), Options())
    with internals.unobserved():
        if not tensor.requires_grad:
            raise ValueError("This tensor has no backward graph: it does not require grad.")
        walk = Walk(scene.origin_key, scene.compiled_origin)
        walk.extend((tensor,))
        infer_calls(walk, scene.leaves.names, _named_models(scene, model))
        log.append("graphs", graph_of(walk, scene.leaves, {}))
        outlines = [_outline(live) for live in sorted(walk.nodes.values(), key=lambda live: live.index)]
        scene.settle()
    for live in walk.nodes.values():
        live.metadata.pop(scene.origin_key, None)
    tensors = {outline: index for index, outline in enumerate(dict.fromkeys(filter(None, outlines)))}
    nothing_ran = Pass(
        1,
        "backward",
        NOWHERE,
        graph=0,
        create_graph=False,
        loss=None,
        tensors=tuple(tensors),
        firings=(),
        leaves=(),
        values=tuple(tensors[outline] if outline else ABSENT for outline in outlines),
    )
    log.append("events", nothing_ran)
    log.set("title", "graph")
    log.set("torch_version", str(torch.__version__))
    log.set("ending", "finished")
    return fold(log.rows)


def _named_models(scene: Scene, given: nn.Module | None) -> list[nn.Module]:
    """Those in the caller's variables, and the one that was given."""
    frames = list(scene.places.user_frames())
    scene.leaves.names.name_everything(frames)
    found = [value for _, value in reachable(variables(frames)) if isinstance(value, nn.Module)]
    if given is not None:
        scene.leaves.names.name_model(given)
        found.append(given)
    return [internals.without_wrappers(model) for model in found]


def _outline(live: LiveNode) -> Summary | None:
    """The shape of a node's result, which autograd keeps to check gradients against. Its values are gone."""
    try:
        has_one = internals.has_one_result(live.node)
        return Summary(tuple(internals.gradient_shape(live.node, 0)), dtype="") if has_one else None
    except RuntimeError:  # A nested tensor has no one shape.
        return None
