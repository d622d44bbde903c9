"""Chooses how a graph is folded at first sight: the most telling way whose real layout fits the room."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from explorer.analysis.folding import nesting
from explorer.analysis.folding.groups import Group, Part
from explorer.draw.graph.diagram import Diagram
from explorer.draw.graph.fitting import Shape
from explorer.draw.graph.group_labels import FEWEST_ROWS, MOST_ROWS, GroupLabels

MOST_BOXES = 40
FEW_BOXES = 17  # A graph this small keeps its single nodes, even if it has to wrap.
MOST_UNNESTED = 300  # More nodes than this never make so few expressions.
MOST_TRIED = 4  # Of the modules that might be opened in the room that is left.
ROW_COUNTS = (MOST_ROWS, 6, FEWEST_ROWS)
SAMPLE_COUNTS = (6, 2, 1)
LAYERS_TO_A_STAGE = (1, 2, 4, 8)


@dataclass(frozen=True)
class Folded:
    labels: GroupLabels
    root: Group
    opened: frozenset[Group]  # Besides the root.
    may_wrap: bool = True

    @functools.cached_property
    def parts(self) -> list[Part]:
        """The boxes on show."""
        groups = [self.root]
        for group in groups:  # Grows as it goes.
            groups += [part for part in group.inner if part in self.opened]
        return [part for group in groups for part in group.parts if part not in self.opened]

    @functools.cached_property
    def position_of(self) -> dict[int, int]:
        """Which of them shows each node."""
        inside = map(self.labels.diagram.levels.nodes, self.parts)
        return {node: position for position, nodes in enumerate(inside) for node in nodes}

    @functools.cached_property
    def shape(self) -> Shape:
        ends = {(self.position_of[link.source], self.position_of[link.target]) for link in self.labels.diagram.links}
        links = tuple(sorted((source, target) for source, target in ends if source != target))
        return Shape(tuple(self.labels.label(part).size for part in self.parts), links)

    @property
    def count(self) -> int:
        return len(self.parts) + len(self.opened)


Scale = Callable[[Folded], float]  # By how much its layout could grow and still fit. It may say 0 for "less than 1".


def first_view(diagrams: list[Diagram], scale: Scale, spare: float = 1.0) -> Folded:
    """`diagrams` are of one graph, the fullest first. More modules are opened while the scale stays above `spare`."""
    for folded in _unnested(diagrams):
        if folded.count <= MOST_BOXES and scale(folded) >= 1:
            return folded
    root = diagrams[-1].by_structure()
    labels = [GroupLabels(diagrams[-1], rows) for rows in ROW_COUNTS]
    for folded in _nested(root, labels):
        if folded.count <= MOST_BOXES and (room := scale(folded)) >= 1:
            return _with_samples(_opened_further(folded, scale, spare) if room >= spare else folded, scale)
    return Folded(labels[0], root, frozenset())


def to_depth(diagram: Diagram, depth: int) -> Folded:
    root = diagram.by_structure()
    level = [root]
    opened: set[Group] = set()
    while depth and (level := [part for group in level for part in group.inner]):
        opened.update(level)
        depth -= 1
    return Folded(GroupLabels(diagram), root, frozenset(opened))


def _unnested(diagrams: list[Diagram]) -> Iterator[Folded]:
    """Single nodes, and then one box for each expression. A model with layers is better folded by those."""
    if len(diagrams[-1].labels) > MOST_UNNESTED:
        return
    few = len(diagrams[0].labels) <= FEW_BOXES
    layered = len(diagrams[0].flow.graph.scopes) > 1
    ways = [(Diagram.flat, False)] if few or not layered else []
    if few:
        ways.append((Diagram.flat, True))
    if not layered:
        ways.append((Diagram.by_expression, True))
    for fold, may_wrap in ways:
        yield from (Folded(GroupLabels(diagram), fold(diagram), frozenset(), may_wrap) for diagram in diagrams)


def _nested(root: Group, labels: list[GroupLabels]) -> Iterator[Folded]:
    """From the most telling to the smallest."""
    if written_out := nesting.unrolled(root):
        yield from (Folded(each, written_out, frozenset()) for each in labels)
        yield from _staged(written_out, labels, LAYERS_TO_A_STAGE[:2])
    repeats = sorted((part for part in root.inner if part.kind == "repeat"), key=labels[0].node_count, reverse=True)
    instances = [last for repeat in repeats if isinstance(last := repeat.parts[-1], Group)]
    # The rest of the model gives way only to a repeat that is most of it.
    is_main = bool(repeats) and 2 * labels[0].node_count(repeats[0]) > labels[0].node_count(root)
    if instances:
        fullest = labels[:1] if is_main and len(repeats) == 1 else labels
        yield from (Folded(each, root, frozenset([*repeats, *instances])) for each in fullest)
    if is_main:
        yield from _around(repeats[0], root, labels)
    for opened in dict.fromkeys(map(frozenset, (repeats, repeats[:1], []))):
        yield from (Folded(each, root, opened) for each in labels)
    if bundled := nesting.with_leaves_bundled(root, set(labels[0].diagram.flow.leaf_nodes.values())):
        yield from (Folded(each, bundled, frozenset()) for each in labels)
    yield from _staged(bundled or root, labels, LAYERS_TO_A_STAGE)


def _around(repeat: Group, root: Group, labels: list[GroupLabels]) -> Iterator[Folded]:
    """To keep this repeat's last round open, the rest of the model gives way, and then the round's own parts."""
    *others, instance = repeat.parts
    if not isinstance(instance, Group):
        return
    diagram = labels[0].diagram
    tucked = nesting.with_reshapes_tucked(diagram.flow, instance)
    staged = [way for layers in LAYERS_TO_A_STAGE[:-1] for way in diagram.in_stages(tucked, layers)]
    roots = [root, *nesting.gathered_around(root, repeat, diagram.users)]
    count = math.inf
    for shorter in (tucked, *staged):
        if len(shorter.parts) >= count:
            continue
        count = len(shorter.parts)
        opened = replace(repeat, parts=[*others, shorter])
        for way in roots:
            around = replace(way, parts=[opened if part is repeat else part for part in way.parts])
            yield from (Folded(each, around, frozenset([opened, shorter])) for each in labels)


def _staged(root: Group, labels: list[GroupLabels], layer_counts: tuple[int, ...]) -> Iterator[Folded]:
    diagram = labels[0].diagram
    for layers in layer_counts:
        for staged in diagram.in_stages(root, layers):
            yield from (Folded(each, staged, frozenset()) for each in labels[1:])


def _opened_further(folded: Folded, scale: Scale, spare: float) -> Folded:
    """Opens modules that are made of layers: the largest first, and one of each class."""
    tried: set[str] = set()
    for _ in range(MOST_TRIED):
        closed = [part for part in folded.parts if isinstance(part, Group) and part.detail not in tried]
        composite = [group for group in closed if group.kind == "module" and any(map(_is_layer, group.inner))]
        if not composite:
            break
        group = max(reversed(composite), key=folded.labels.node_count)
        tried.add(group.detail)
        wider = replace(folded, opened=folded.opened | {group})
        if wider.count <= MOST_BOXES and scale(wider) >= spare:
            folded = wider
    return folded


def _with_samples(folded: Folded, scale: Scale) -> Folded:
    """Spends the room that is left on the boxes that list none of their parameters."""
    if not any(map(folded.labels.lists_nothing, folded.parts)):
        return folded
    fuller = (replace(folded, labels=folded.labels.with_samples(count)) for count in SAMPLE_COUNTS)
    return next((each for each in fuller if scale(each) >= 1), folded)


def _is_layer(group: Group) -> bool:
    return group.kind in ("module", "repeat")
