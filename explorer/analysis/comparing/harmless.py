"""Keeps a difference that left one step's gradients in agreement from being blamed for a later step's."""

from collections import Counter

from explorer.analysis.comparing.parting import Search, Tally
from explorer.analysis.comparing.pass_pair import PassPair
from explorer.analysis.comparing.sites import Parting
from explorer.trace.model import ABSENT


def difference_to_blame(pair: PassPair, harmless: PassPair, tolerance: float, seen: Tally) -> Parting | None:
    """The first that the `harmless` passes lack, as a changed input is after a mask of -inf in place of -1e9.

    An old one may have come to matter, as a loss term does once its weight is not 0. That is taken to be so if the
    new one lies next to it, or if old ones reach the leaves.
    """
    old = set(map(_spot, Search(harmless, tolerance, Counter()).each()))
    passed: list[Parting] = []
    tally: Tally = Counter()
    new = None
    for parting in Search(pair, tolerance, tally).each():
        if _spot(parting) not in old:
            new = parting
            break
        passed.append(parting)
    if new:
        old_matters = not _origins(pair, new).isdisjoint(parting.a.node for parting in passed)
    else:
        old_matters = any(parting.a.leaf != ABSENT for parting in passed)
    if old_matters:
        return next(Search(pair, tolerance, seen).each())
    seen.update(tally)
    return new


def _spot(parting: Parting) -> object:
    """Node ids will not do, as the graphs may change from step to step."""
    return parting.kind, parting.a.place, parting.a.name, parting.b.place, parting.b.name


def _origins(pair: PassPair, parting: Parting) -> set[int]:
    """The nodes that its difference could have come from."""
    node = parting.a.node
    if node == ABSENT or parting.kind in ("weight", "input"):
        return set()
    if parting.kind == "value" and pair.partners.get(node, parting.b.node) != parting.b.node:
        return {node}  # B goes on from it with an operation of its own.
    users = [parent for parent, _ in pair.a.parents[node]] if parting.kind != "value" else []
    return {node, *pair.a.children(node), *users}
