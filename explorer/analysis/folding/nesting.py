"""Groups a graph's operations by the module calls that made them, and regroups the top level to suit a picture."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from explorer.analysis import words
from explorer.analysis.flow import RESHAPES, Flow
from explorer.analysis.folding.groups import Group, Part
from explorer.trace.model import ABSENT, Graph

BULK = 0.6  # A module with this share of the graph is the model, and a frame around it would tell nothing.
MOST_UNROLLED = 8
LONGEST_STAGE = 4  # Parts, for each layer.


def by_module(flow: Flow, operations: list[int]) -> Group:
    root = _calls(flow.graph, operations)
    while bulk := _bulk_of(root, len(operations)):
        at = root.parts.index(bulk)
        root.parts[at : at + 1] = bulk.parts
    for group in root.groups():
        if group.inner:
            _tuck_reshapes(flow, group)
    return root


def _bulk_of(root: Group, size: int) -> Group | None:
    return next((part for part in root.inner if part.inner and len(part.nodes()) > BULK * size), None)


def _calls(graph: Graph, operations: list[int]) -> Group:
    chains: dict[int, tuple[int, ...]] = {ABSENT: ()}  # The calls that lead to each scope, outermost first.
    for index, scope in enumerate(graph.scopes):
        chains[index] = (*chains[scope.parent], index)
    stack = [Group("root", "")]
    current: tuple[int, ...] = ()
    for node in operations:
        chain = chains[graph.nodes[node].scope]
        if chain != current:
            shared = sum(ours == theirs for ours, theirs in zip(chain, current))
            del stack[shared + 1 :]
            for index in chain[shared:]:
                module = Group("module", graph.scopes[index].name, detail=graph.scopes[index].kind)
                stack[-1].parts.append(module)
                stack.append(module)
            current = chain
        stack[-1].parts.append(node)
    return stack[0]


def _tuck_reshapes(flow: Flow, group: Group) -> None:
    """A reshape that only prepares the next layer's input goes into that layer's box."""
    kept: list[Part] = []
    for part in reversed(group.parts):
        layer = kept[-1] if kept else None
        if isinstance(part, int) and isinstance(layer, Group) and _only_prepares(flow, part, layer):
            layer.parts.insert(0, part)
        else:
            kept.append(part)
    group.parts = kept[::-1]


def _only_prepares(flow: Flow, node: int, layer: Group) -> bool:
    if flow.ops[node] not in RESHAPES or not (layer.inner or len(layer.parts) > 1 or _has_leaf(flow, layer)):
        return False
    users = {user for user, _ in flow.parents[node]}
    return bool(users) and users <= set(layer.nodes())


def _has_leaf(flow: Flow, layer: Group) -> bool:
    return any(flow.nodes[child].leaf != ABSENT for node in layer.nodes() for child in flow.children(node))


def unrolled(root: Group) -> Group | None:
    """With each short repeat of several layers written out, as in a small MLP or U-Net. None if it has none."""
    parts: list[Part] = []
    for part in root.parts:
        parts += _written_out(part) if isinstance(part, Group) and _is_short(part) else [part]
    return None if parts == root.parts else Group("root", "", parts)


def _is_short(repeat: Group) -> bool:
    last = repeat.parts[-1]
    if repeat.kind != "repeat" or len(repeat.repeats) > MOST_UNROLLED or not isinstance(last, Group):
        return False
    if last.kind == "step":
        modules = {part.title for part in last.inner if part.kind == "module"}
        first = repeat.repeats[0]
        called_again = isinstance(first, Group) and any(part.title in modules for part in first.inner)
        return bool(modules) and not called_again  # A loop over one module is no series of layers.
    return last.detail == "Sequential"  # That they share this class does not make them alike.


def _written_out(group: Group) -> list[Part]:
    parts: list[Part] = []
    for part in group.parts:
        parts += _written_out(part) if isinstance(part, Group) and part.kind in ("earlier", "step") else [part]
    return parts


def in_stages(group: Group, sinks: Collection[int], leaves: Collection[int], layers: int) -> Group:
    """For a level that is too long: so many layers to a box, with the operations that follow them."""
    outside, chain = _sinks_and_chain(group, sinks)
    starts = [isinstance(part, Group) and any(node in leaves for node in part.nodes()) for part in chain]
    seen = itertools.accumulate(_without_long_runs(starts) if sum(starts) > 1 else [True] * len(chain))
    stage_of = {part: (count - 1) // layers for part, count in zip(chain, seen)}
    runs = [list(run) for _, run in itertools.groupby(chain[:-1], stage_of.__getitem__)]
    within = group.title if group.kind == "module" else group.within
    stages = [stage for run in runs for stage in as_one(run, within)]
    return replace(group, parts=[*outside, *stages, *chain[-1:]])


def _without_long_runs(starts: list[bool]) -> Iterator[bool]:
    """A long stretch with no layer, such as the terms of a loss, does not all go into the box of the layer before."""
    length = 0
    for is_start in starts:
        length = 1 if is_start or length == LONGEST_STAGE else length + 1
        yield length == 1


def gathered_around(root: Group, repeat: Group, sinks: Collection[int]) -> list[Group]:
    """With all that comes before the repeat in one box. Then also with all that lies between it and the loss."""
    outside, chain = _sinks_and_chain(root, sinks)
    at = chain.index(repeat)
    start = [*outside, *as_one(chain[:at]), repeat]
    after = chain[at + 1 :]
    ways = [start + after, start + as_one(after[:-1]) + after[-1:]]
    return [replace(root, parts=parts) for parts, fuller in zip(ways, [root.parts, *ways]) if len(parts) < len(fuller)]


def with_leaves_bundled(root: Group, leaves: Collection[int]) -> Group | None:
    """For a top level that is too broad, as when a penalty also uses a layer's weights. None if it has few leaves."""
    loose = [part for part in root.parts if part in leaves]
    if len(loose) < 2:
        return None
    bundle = Group("leaves", words.count(len(loose), "leaf"), loose)
    return replace(root, parts=[bundle, *(part for part in root.parts if part not in leaves)])


def with_reshapes_tucked(flow: Flow, group: Group) -> Group:
    """A reshape that only the next operation uses shares that one's box."""
    parts: list[Part] = []
    for part in group.parts:
        if parts and isinstance(part, int) and _reshapes_for(flow, parts[-1], part):
            parts.append(Group("line", flow.ops[part], [parts.pop(), part]))
        else:
            parts.append(part)
    return replace(group, parts=parts)


def _reshapes_for(flow: Flow, part: Part, user: int) -> bool:
    if isinstance(part, Group) or part >= len(flow.ops):
        return False
    return flow.ops[part] in RESHAPES and {node for node, _ in flow.parents[part]} == {user}


def _sinks_and_chain(group: Group, sinks: Collection[int]) -> tuple[list[Part], list[Part]]:
    outside: list[Part] = []
    chain: list[Part] = []
    for part in group.parts:
        (outside if is_sink(part, sinks) else chain).append(part)
    return outside, chain


def is_sink(part: Part, sinks: Collection[int]) -> bool:
    return part.kind == "leaves" if isinstance(part, Group) else part in sinks


def as_one(run: list[Part], within: str = "") -> list[Part]:
    return run if len(run) < 2 else [Group("stage", "", run, within=within)]
